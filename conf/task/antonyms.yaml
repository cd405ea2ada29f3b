_target_: acing_cli.BenchmarkTask
name: antonyms
files: orhonovich/instruction-induction/f7304ae0a35239c9819a08f93fd58426f6b4e4c1/data/raw/{split}/antonyms.json
induce_sha256: 974a2f48169543fdf730924bde18e1b38c14816499629aba38bc4955351f1dd9
execute_sha256: 7e5916421217ee9cc3464bbd5cb98f90dcf3c41b57291e615a5742409a07bfdf
human_instruction: Write a word that means the opposite of the input word.
