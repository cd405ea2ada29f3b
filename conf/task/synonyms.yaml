_target_: acing_cli.BenchmarkTask
name: synonyms
files: orhonovich/instruction-induction/f7304ae0a35239c9819a08f93fd58426f6b4e4c1/data/raw/{split}/synonyms.json
induce_sha256: 2e13c11bfaa2e2ec9e73e971721d6f5b415cd0835099460c4eca34d772481a10
execute_sha256: d6d586448ab51a9ccb513d5797cf91aeeb9fb9a2dfd206200ededac48f013fc9
metric: contains
extract: first_line
human_instruction: Write a word with a similar meaning to the input word.
