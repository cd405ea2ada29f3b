_target_: hydra_plugins.acing_sweeper.AcingSweeper
params: {} # swept as on the command line, such as {seed: "0,1,2"}
per_optimizer: {} # overrides for one optimiser's cells, such as {instinct: {decoder: local}}
max_batch_size: 1000 # cells launched at once; SLURM's arrays hold 1,001 by default
ask: auto # confirm a paid sweep if stdin is a terminal; or always, if_paid, never

# An experiment's table or figure:
#   title, remark       its text
#   optimizers, tasks, seeds   the cells; tasks default to those of the published figures
#   reference           the optimiser that the others are compared with; by default the last
#   published           the paper's figures, a file in acing_cli/reporting/comparison/published
#   tasks_of            another such file, to take the tasks from
#   published_models    the models that produced the published figures
#   measures            a row for each: test, shifted, a ROUGE or a readability score
#   best_seed           show the seed with the best validation score, and its instruction
#   test_repetitions    with best_seed, how many times that instruction is tested
#   averaged            one row for each measure, averaged over the tasks
#   figure              ranks, rewards or bars
#   joint               optimisers that search all the tasks as one suite
#   tuned               optimisers that search once with each of soft_tokens; validation chooses
#   soft_tokens         the values of decoder.soft_tokens for those; by default 3, 5 and 10
#   temperatures        values of decoder.temperature, each with its own section
#   stronger            search, or retest the winners, on stronger_model at stronger_price
#   most_tasks          the maximum number of tasks, for a smaller profile
#   preferred_tasks     the tasks that most_tasks keeps first
table: null
