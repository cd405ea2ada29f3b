# Several tasks in one run, each with its own queries and subdirectory.
_target_: acing_cli.Suite
name: suite
members: [antonyms, larger_animal]
# A task key that is set here goes to every member; null leaves each its own.
instruction_role: null
metric: null
extract: null
exemplars: null
