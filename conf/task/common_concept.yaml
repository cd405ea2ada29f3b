_target_: acing_cli.BenchmarkTask
name: common_concept
files: orhonovich/instruction-induction/f7304ae0a35239c9819a08f93fd58426f6b4e4c1/data/raw/{split}/common_concept.json
induce_sha256: 1d3e762e14e4600542beb2767778a7cd233373453f65f73f63b3170bbdc14889
execute_sha256: dd2f633595a5739da0547b280708048c1b3323f2290720330c2682434eb0fb28
layout: common_concept
metric: f1
extract: first_line
echo_is_wrong: true
human_instruction: Find a common characteristic for the given objects.
