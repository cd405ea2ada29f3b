_target_: acing_cli.BenchmarkTask
name: samsum
files: xqlin98/INSTINCT/10edbb3a9e02c150065756ba5ce357e038868cf8/Induction/experiments/data/nlptasks/{split}/samsum.json
induce_sha256: b21dc78767a54fc0c3cf51cd6bdb8fd9dae0b336c100b571fa1304080980aa7f
execute_sha256: 35ff03ad1be005a5151fba4d414547e9e903cfc775061d033b59ea609fc35c6a
metric: rougeL # or rouge1, or rouge2
licence: >-
  SAMSum (Gliwa, Mochol, Biesek and Wawer) is licensed under CC BY-NC-ND 4.0:
  no commercial use, and no sharing of adaptations.
