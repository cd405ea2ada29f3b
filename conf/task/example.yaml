# Where does the traveller want to go? Model-written, model-labelled booking messages.
_target_: acing_cli.ExampleTask
instruction: Which city is mentioned? # deliberately weak: most messages name two cities
