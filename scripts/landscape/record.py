"""Decode each design's latents, and score each distinct instruction once. It resumes.

Only the winners of replays are scored on the test rows, so run it again after replay.py.
"""

import argparse
from collections.abc import Iterable, Sequence
from pathlib import Path

from design import DESIGNS, MODEL_OVERRIDES, Design
from recording import RECORDING_DIRECTORY, REPLAY_PATH, Recording, read_replays

from acing_cli import Run
from acing_cli.compose import compose_run
from acing_cli.core.hashing import derive_seed
from acing_cli.datasets.example import Example
from acing_cli.evaluation.requests import Case, ScoringRequests
from acing_cli.models.soft_decoder import SoftDecoder, SoftPrompts
from acing_cli.models.stop_rules import FirstSentence
from acing_cli.search.proposal_prompts import build_completion_prompt, choose_exemplars

BATCH_SIZE = 24


class Recorder:
    """Adds to the recording at `path` what it lacks, with the models and the task of `run`."""

    def __init__(self, run: Run, design: Design, path: Path) -> None:
        self._run = run
        self._design = design
        self._path = path
        self._problem = run.make_plans()[0].problem
        self.recording = Recording.read(path) if path.exists() else Recording()

    def record_draws(self) -> None:
        """Decode the design's latents as the first epoch of a search with its seed would."""
        design, problem, recording = self._design, self._problem, self.recording
        decoder = self._run.decoder
        assert isinstance(decoder, SoftDecoder), "run.decoder must accept soft prompts"
        latents = design.generate_latents()
        if recording.latents != latents[: len(recording.latents)].tolist():
            raise SystemExit(f"{self._path} holds the latents of another design. Delete it first.")
        text = build_completion_prompt(problem, choose_exemplars(problem, design.seed, "epoch", 0))
        layout = text, derive_seed(design.seed, "projection", 0), decoder.soft_tokens
        stop_rule = FirstSentence()
        for start in range(len(recording.latents), len(latents), BATCH_SIZE):
            batch = latents[start : start + BATCH_SIZE]
            prompts = SoftPrompts(batch, *layout)
            replies = decoder.decode(prompts, range(start, start + len(batch)), stop_rule)
            recording.latents += batch.tolist()
            recording.instructions += [
                problem.constraints.apply(stop_rule.extract_instruction(reply)) for reply in replies
            ]
            recording.write(self._path)
            print(f"{self._path.stem}: {len(recording.latents)} of {len(latents)}", flush=True)

    def record_outcomes(self, split: str, row_count: int, instructions: Iterable[str]) -> None:
        """Score `instructions`, and the empty one, on the first `row_count` rows of `split`."""
        rows = getattr(self._problem.splits, split)[:row_count]
        get_group = self._design.get_group or self._problem.get_group
        self.recording.groups[split] = list(map(get_group, rows))
        outcomes = self.recording.outcomes.setdefault(split, {})
        for instruction in ["", *instructions]:
            if instruction not in outcomes:
                outcomes[instruction] = self._score_instruction(instruction, rows)
                self.recording.write(self._path)

    def _score_instruction(self, instruction: str, rows: Sequence[Example]) -> str:
        black_box, grader = self._run.black_box, self._problem.grader
        builder = ScoringRequests(self._problem, {"black_box": black_box})
        requests = [builder.build_black_box_request(Case(instruction, row)) for row in rows]
        replies = dict(black_box.generate_replies(requests))
        answers = [grader.extract_answer(replies[index].text) for index in range(len(rows))]
        return "".join(str(int(score == 1)) for score in map(grader.score_answer, answers, rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=list(DESIGNS), help="by default all designs")
    parser.add_argument("--recordings", type=Path, default=RECORDING_DIRECTORY)
    parser.add_argument("--replays", type=Path, default=REPLAY_PATH)
    options = parser.parse_args()
    options.recordings.mkdir(parents=True, exist_ok=True)
    replays = read_replays(options.replays)
    for name in options.names or DESIGNS:
        design = DESIGNS[name]
        run = compose_run(f"task={design.task}", f"seed={design.seed}", *MODEL_OVERRIDES)
        recorder = Recorder(run, design, options.recordings / f"{name}.json")
        recorder.record_draws()
        instructions = recorder.recording.instructions
        recorder.record_outcomes("validation", design.validation_size, instructions)
        if winners := [instructions[each.winner_index] for each in replays if each.name == name]:
            recorder.record_outcomes("test", design.test_size, winners)


if __name__ == "__main__":
    main()
