# The config of acing-eval; docs/eval.md explains the keys.
defaults:
  - config
  - _self_

baseline: null # a prompt's file or directory; null: only score the candidate
candidate: null # null: the task's own prompt
max_regression: null # also exit with 3 if the candidate is lower by more than this, such as 0.02
objective: mean # the statistic to compare; or macro_f1, balanced_accuracy

hydra:
  help:
    app_name: acing-eval
    header: |
      acing-eval compares a candidate prompt or model with a baseline, on all rows of a file.
      It exits with status 3 if the candidate is detectably worse, or lower by over max_regression.

        acing-eval task=file task.path=tickets.csv task.input=text task.target=label \
                   black_box=openai baseline=old.txt candidate=new.txt max_regression=0.02
