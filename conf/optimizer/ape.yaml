_target_: acing_cli.Ape
batch_size: 15 # proposals in a round
