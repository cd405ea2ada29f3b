# Your own examples; see docs/your-data.md.
_target_: acing_cli.FileTask
name: file # starts the name of the run's directory
path: ???
test_path: null
input: input # a column, or a list of them
target: target # a column, a list of columns that each hold an accepted answer, or null for none
messages: null # a column of conversations; one named `messages` is found without this
target_separator: null # splits one cell into several accepted answers
group: null
skip_incomplete: false # leave out rows with an empty input or answer, instead of refusing the file
sheet: null
separator: null
encoding: utf-8-sig
