"""One task's part of a run: the baseline's test, the search, and the winner's test."""

from pathlib import Path
from typing import Any

from acing_cli.core.budget import Allowance
from acing_cli.core.hashing import derive_seed
from acing_cli.evaluation.evaluator import Evaluator
from acing_cli.evaluation.requests import ScoringRequests
from acing_cli.inference.client import ModelClient
from acing_cli.models.base import ChatModel
from acing_cli.models.python_callable import PythonProgram
from acing_cli.models.soft_decoder import SoftDecoder
from acing_cli.optimizers.base import select_best_mean
from acing_cli.prompts.prompt import Prompt
from acing_cli.reporting.progress import Progress
from acing_cli.reporting.tracker import TrackerSession
from acing_cli.runs import result_builder
from acing_cli.runs.continuation import StoredSearch, write_search_state
from acing_cli.runs.export import conclude_test
from acing_cli.runs.final_test import FinalTest
from acing_cli.runs.plan import Plan
from acing_cli.runs.stored_replies import ReplyRecords, StoredReplyClient
from acing_cli.scoring.readability import compute_readability
from acing_cli.search.candidate import Candidate
from acing_cli.search.environment import Environment
from acing_cli.search.proposer import Proposer
from acing_cli.search.state import SearchState
from acing_cli.storage.result_fields import (
    HistoryRow,
    Leader,
    RepeatabilitySummary,
    ResultFields,
    SuspectedLabelError,
)
from acing_cli.tasks.base import Protocol

MAX_LEADERS = 10


class TaskRun:
    """Owns one task's search state and test. Call its public methods in their order here."""

    def __init__(
        self,
        plan: Plan,
        decoder: SoftDecoder | ChatModel,
        protocol: Protocol,
        seed: int,
        client: ModelClient,
        progress: Progress,
        tracker_session: TrackerSession,
        previous: StoredSearch | None,
    ) -> None:
        self._plan = plan
        self._problem = plan.problem
        self._optimizer = plan.optimizer
        self._is_published = protocol.is_published
        self._client = client
        self._progress = progress
        self._tracker_session = tracker_session
        self._previous = previous
        self._inherited_replies: ReplyRecords = {}
        self._notes: list[str] = []
        self._logged_row_count = 0
        self._batch_start = 0  # the history index of the latest batch's first row
        if previous:  # the same seed would repeat the earlier run's proposals
            seed = derive_seed(seed, "continuation", previous.compute_identity())
        self._evaluator = Evaluator(ScoringRequests(plan.problem, plan.models), client)
        self._final_test = FinalTest(plan, self._evaluator, client)
        self._proposer = Proposer(
            plan.problem, decoder, plan.optimizer.rewriting, client, protocol, seed
        )
        allowance = Allowance(plan.query_limit, plan.draw_limit)
        redraw_seed = seed if protocol.is_published else None
        self.state = SearchState(
            plan.problem, self._evaluator, client, allowance, redraw_seed, self._report_query
        )
        self.env = Environment(self.state, self._proposer, plan.problem, protocol, seed)

    def evaluate_baseline(self) -> None:
        """Probe every remote model, then test the baseline."""
        self._final_test.probe_models()
        if "decoder" in self._plan.models:
            self._proposer.probe_decoder()
        self._final_test.evaluate_baseline()

    def restore_search(self, client: StoredReplyClient) -> None:
        """Add the candidates and outcomes of the run that `continue_from` names."""
        assert self._previous
        outcomes = self._previous.restore_outcomes(self._plan, client)
        self._inherited_replies = client.used_records
        winner = self._previous.winner
        self.state.restore(outcomes, winner)
        self._notes.append(
            f"Carried over from {self._previous.directory}: {len(outcomes):,} candidates and "
            f"{sum(map(len, outcomes.values())):,} scores."
        )
        if winner not in outcomes and self._problem.apply_constraints(winner) == winner:
            self.state.run_queries([winner])  # its requests have changed
            self.state.incumbent = self.state.candidates.get(winner)
        if self._optimizer.scores_initial_prompt:  # `choose` ranks old and new candidates alike
            self.state.incumbent = None

    def score_initial_prompt(self) -> None:
        """Spend a query on the user's prompt, unless the optimiser chooses its examples."""
        prompt = self._plan.initial_prompt
        if self._optimizer.scores_initial_prompt and any(prompt.texts.values()):
            self.state.run_queries([prompt])

    def build_result(self, directory: Path, settings: dict[str, Any]) -> ResultFields:
        """Choose and test the winner, and write every file but `result.json` into `directory`."""
        self._log_history(len(self.state.history))
        winner = self._choose_winner()
        paired = self._final_test.evaluate_winner(winner.prompt)
        comparison, export = conclude_test(self._plan, paired, directory)
        write_search_state(
            directory,
            self._plan,
            self.state.candidates.values(),
            winner.prompt,
            self._previous,
            self._inherited_replies,
        )
        is_cost_objective = self._optimizer.cost_tolerance is not None
        fields: ResultFields = {
            "task": self._problem.name,
            "instruction": winner.instruction,
            "components": winner.prompt.texts,
            "prompt": winner.prompt.to_record(),
            **export,
            "objective": "cost" if is_cost_objective else self._optimizer.aggregate,
            "stop_reason": (self._plan.is_search and self.state.stop_reason)
            or "optimizer: it had nothing more to try",
            "validation": {
                "score": winner.score if winner.outcomes else None,
                "size": len(winner.scores),
            },
            "readability": compute_readability(winner.instruction),
            "usage": self._summarize_usage(),
            "models": result_builder.summarize_models(self._client),
            "decoded_in": self._proposer.compute_configs,
            "notes": [
                *self._plan.get_notes(len(paired.examples)),
                *self._build_search_notes(winner),
                *result_builder.build_reply_notes(self._client),
            ],
            "data": {
                "files": self._problem.files,
                "splits": self._problem.splits.compute_hashes(),
                "assured_test_size": len(self._problem.splits.test),
                "template": self._render_empty_template(),
            },
            "leaders": list(map(self._build_leader, self.state.get_leaders(winner, MAX_LEADERS))),
            "history": self.state.history,
            **comparison,
            "settings": settings,
        }
        self._add_optional_fields(fields, winner)
        return fields

    def _choose_winner(self) -> Candidate:
        """A tie goes to the earliest, and so to the user's prompt; as published, to the latest."""
        if self.state.incumbent:
            return self.state.incumbent
        initial_prompt = self._plan.initial_prompt
        candidates = list(self.state.candidates.values())
        if not (candidates and self._plan.is_search):
            unscored = Candidate(initial_prompt, self._problem.template.render_text(initial_prompt))
            return self.state.candidates.get(initial_prompt, unscored)
        if self._is_published:
            candidates.reverse()
        if self._plan.is_joint:  # its robustness was across the tasks
            return select_best_mean(candidates)
        return self._optimizer.choose(candidates)

    def _render_empty_template(self) -> list[str]:
        if isinstance(self._plan.models["black_box"], PythonProgram):
            return []
        empty_prompt = Prompt.from_components(dict.fromkeys(self._problem.initial_prompt.texts, ""))
        messages = self._problem.test_template.render_for_export(empty_prompt)
        return [message["content"] for message in messages]

    def _summarize_usage(self) -> dict[str, Any]:
        allowance = self.state.allowance
        return {
            "queries": allowance.queries,
            "draws": allowance.draws,
            "unusable_draws": self.state.unusable_draw_count,
            "likelihoods": self._proposer.likelihood_count,
            "epochs": allowance.epoch + 1,
            **result_builder.summarize_usage(self._client),
        }

    def _build_leader(self, candidate: Candidate) -> Leader:
        outcomes = [outcome for repeats in candidate.outcomes.values() for outcome in repeats]
        usage = result_builder.compute_production_usage(outcomes, self._plan.models["black_box"])
        leader = Leader(
            instruction=candidate.instruction,
            score=candidate.score,
            size=len(outcomes),
            tokens=usage["tokens"],
            usd=usage["usd"],
            is_baseline=candidate.prompt == self._problem.baseline_prompt,
        )
        if not candidate.prompt.is_single_instruction:
            leader["components"] = candidate.prompt.texts
            leader["demonstration_count"] = len(candidate.prompt.demonstrations)
        return leader

    def _add_optional_fields(self, fields: ResultFields, winner: Candidate) -> None:
        if rubric := self._problem.grader.rubric:
            fields["rubric"] = rubric
        if self._previous:
            fields["continued_from"] = str(self._previous.directory)
        if repeatability := self._final_test.repeatability:
            fields["repeatability"] = RepeatabilitySummary(
                compared=repeatability.compared_count,
                differing=repeatability.differing_count,
                model_changed=repeatability.has_model_changed,
            )
        if indices := self.state.suspected_label_errors:
            fields["suspected_label_errors"] = [self._build_label_error(i, winner) for i in indices]

    def _build_label_error(self, index: int, winner: Candidate) -> SuspectedLabelError:
        example = self._problem.splits.validation[index]
        candidates = [winner, *self.state.candidates.values()]
        replies = (each.outcomes[index][0].reply for each in candidates if index in each.outcomes)
        return SuspectedLabelError(
            input=example.input,
            targets=example.targets,
            origin=example.origin,
            reply=next(replies, ""),
        )

    def _build_search_notes(self, winner: Candidate) -> list[str]:
        notes = [*self._notes, *self.env.notes]
        repeatability = self._final_test.repeatability
        if repeatability and repeatability.has_model_changed:
            notes.append("The black box changed during the run, so both prompts were tested again.")
        if winner.prompt.demonstrations or any(
            map(self._problem.quotes_example, winner.prompt.texts.values())
        ):
            notes.append("The winner quotes some of the rows, though none of the test's.")
        if count := self.state.unusable_draw_count:
            notes.append(f"Draws that were empty, cut off, too long or unusable edits: {count}.")
        if count := self._evaluator.unparsed_verdict_count:
            notes.append(f"Verdicts of the judge that could not be read, and scored 0: {count}.")
        if winner.outcomes and not any(each.mean for each in self.state.candidates.values()):
            reply = next(iter(winner.outcomes.values()))[0].reply
            notes.append(
                f"Every candidate scored 0, with replies such as {reply[:80]!r}. "
                "Check task.metric and how the answer is extracted."
            )
        return notes

    def _report_query(self, row: HistoryRow) -> None:
        self._progress.advance(self._client.task_index, row, self.env.queries_left)
        # An optimiser may add a batch's metrics while the next is scored, so rows wait two batches.
        history = self.state.history
        if len(history) > 1 and history[-2]["draws"] != row["draws"]:
            self._log_history(self._batch_start)
            self._batch_start = len(history) - 1

    def _log_history(self, end: int) -> None:
        for row in self.state.history[self._logged_row_count : end]:
            self._tracker_session.log_query(row)
        self._logged_row_count = end
