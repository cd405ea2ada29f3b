# The rows are model-written and model-labelled.
defaults:
  - file
  - _self_

name: plurals
path: plurals.csv
input: noun
target: plural
metric: near_miss:score
