defaults:
  - _self_
  - task: example
  - decoder: local
  - black_box: local
  - judge: null
  - optimizer: acing
  - budget: quick
  - protocol: sound
  - tracker: wandb
  - experiment: null
  - profile: null
  - override hydra/sweeper: acing
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0
baseline_model: null # the model that answers the baseline prompt; null: black_box.model
continue_from: null # a finished run's directory; the budget is then the additional one
output_dir: null # null: a directory under outputs/, named from the settings and data
cache_dir: ${oc.env:XDG_CACHE_HOME,'~/.cache'}/acing # null disables the shared cache
data_source: ${oc.env:ACING_DATA_SOURCE,https://raw.githubusercontent.com} # base URL or directory
dry_run: false
fetch: false # true: download the data and the weights, and stop

# Keys that every task has; docs/your-data.md explains them.
task:
  instruction: null
  instruction_file: null
  instruction_role: user
  components: null
  component: null
  max_instruction_bytes: null
  description: null
  template: null
  template_file: null
  system: null
  system_file: null
  response_format: null
  tools_file: null
  metric: exact
  extract: auto
  answer_pattern: null
  json_field: null
  rubric: null
  rubric_file: null
  judge_scale: null
  exemplars: 5
  split: null
  test_size: null
  validation_size: null
  exemplar_size: null
  shifts: null
  hold_out: null

# A run creates its own directory, and Hydra's copies of the command line could hold private text.
hydra:
  run:
    dir: .
  sweep:
    dir: outputs/.sweeps/${now:%Y%m%d-%H%M%S-%f}
    subdir: .
  output_subdir: null
  help:
    app_name: acing
    header: |
      acing finds the instruction that makes a black-box language model do a task best.

        acing                                   # the built-in example, on small local models
        acing task=antonyms budget=paper seed=1
        acing task=file task.path=tickets.csv task.input=text task.target=label \
              decoder=openai black_box=openai optimizer=race budget.usd=2 dry_run=true
        acing -m task=antonyms,rhymes seed=0,1 hydra/launcher=submitit_slurm
        acing-report outputs
