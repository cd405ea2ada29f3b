_target_: acing_cli.Evoprompt
variant: ga
batch_size: 10 # the population
temperature: 0.5
max_tokens: 1000 # for an operator's steps and its result
