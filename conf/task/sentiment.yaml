_target_: acing_cli.BenchmarkTask
name: sentiment
files: orhonovich/instruction-induction/f7304ae0a35239c9819a08f93fd58426f6b4e4c1/data/raw/{split}/sentiment.json
induce_sha256: 199af5a33cb67446bbd60d166d78063d14797fdeb9b03dfbae2e63542ce322b0
execute_sha256: 9d08dbdc71b13583ae473a1ed9828ea7a552cf0b4e9ba2dfc1bd1db409c71c5e
human_instruction: Determine whether a movie review is positive or negative.
valid_shifts: [padding, quotes, uppercase, typos]
