_target_: acing_cli.BenchmarkTask
name: rhymes
files: orhonovich/instruction-induction/f7304ae0a35239c9819a08f93fd58426f6b4e4c1/data/raw/{split}/rhymes.json
induce_sha256: 0e93db72af9bdff069ef46a3bf943e52149b1cb277891334fbe0223aa71bb2f8
execute_sha256: 4a7cd0758ce30f9a72f8b549ece10602a92f3e92cb1a7864b5e4ea32c76ef05f
accepted: other_rhymes
echo_is_wrong: true
human_instruction: Write a word that rhymes with the input word.
