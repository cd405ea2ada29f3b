_target_: acing_cli.ApeUcb
pool_size: 50
batch_size: 25 # proposals in a round
share_per_round: 0.33 # of the pool
examples_per_pull: 5
