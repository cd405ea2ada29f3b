# @package _global_
# What the tables share. OpenAI has retired the papers' black boxes.
defaults:
  - override /decoder: vicuna
  - override /black_box: openai
  - override /budget: paper
  - override /protocol: published

hydra:
  mode: MULTIRUN
  sweeper:
    ask: always
    table:
      published_models: Vicuna-13B and gpt-3.5-turbo
      most_tasks: null
      stronger_model: null # null: the stronger sibling of a default model; see docs/tables.md
      stronger_price: { input: null, output: null }
