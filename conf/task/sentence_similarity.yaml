_target_: acing_cli.BenchmarkTask
name: sentence_similarity
files: orhonovich/instruction-induction/f7304ae0a35239c9819a08f93fd58426f6b4e4c1/data/raw/{split}/sentence_similarity.json
induce_sha256: 1f7bea955a0468b6e34e059a1a8bccc81f2817416f048c823d5ab5ec36d578fe
execute_sha256: e310e5effd29a5a8f0b05a4ec0ec03f1a002b7dcf1c7ed23e9b42ef4541e749c
layout: rated
human_instruction: Rate the semantic similarity of two input sentences on a scale of 0 - definitely not to 5 - perfectly.
valid_shifts: [padding, quotes, uppercase, typos]
