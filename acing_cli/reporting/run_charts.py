"""The two charts of a run's page, as geometry for inline SVG.

They do not use matplotlib, whose import would add a second to every run.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import ceil, floor, log10
from typing import Literal

from acing_cli.reporting.formatting import format_usd
from acing_cli.reporting.run_summary import get_production_usage
from acing_cli.storage.result_fields import Leader, ProductionUsage, ResultFields

MAX_LEADERS = 10
MAX_TICK_INTERVALS = 4


@dataclass(frozen=True)
class Point:
    """A marker at (x, score). `interval` is drawn as a vertical bar, and `label` beside it."""

    x: float
    score: float
    role: Literal["candidate", "winner", "baseline"] = "candidate"
    label: str = ""
    interval: Sequence[float] | None = None


@dataclass(frozen=True)
class Chart:
    """Scores in [0, 1] against an axis from 0 to `x_max`."""

    caption: str
    x_title: str
    ticks: list[tuple[float, str]]
    points: list[Point]
    segments: list[tuple[Point, Point]]  # of a line

    @property
    def x_max(self) -> float:
        """The right end of the axis."""
        return self.ticks[-1][0]


def get_leaders(fields: ResultFields) -> list[Leader]:
    """Return the best candidates, starting with the winner at its reported validation score."""
    validation = fields["validation"]
    if validation["score"] is None:
        return []
    if leaders := fields.get("leaders"):
        return leaders
    # Results that predate `leaders` have only the history, which does not record sizes.
    scores = {row["instruction"]: row["reward"] for row in fields["history"]}
    scores.pop(fields["instruction"], None)
    ranked = sorted(scores.items(), key=lambda item: -item[1])[: MAX_LEADERS - 1]
    return [
        Leader(
            instruction=fields["instruction"], score=validation["score"], size=validation["size"]
        ),
        *(Leader(instruction=text, score=score, size=0) for text, score in ranked),
    ]


def build_progress_chart(fields: ResultFields) -> Chart | None:
    """Chart validation scores by query, with a line that ends at the winner's score."""
    history = fields["history"]
    winner_score = fields["validation"]["score"]
    if not history or winner_score is None:
        return None
    last_query: int = history[-1]["query"]
    if _has_ambiguous_texts(fields):
        steps = [Point(row["query"], row["best_reward"]) for row in history]
        steps.append(Point(last_query, winner_score))
        line_caption = "The line is the leading prompt's score at the time."
    else:
        steps = _find_improvements(fields, winner_score)
        line_caption = (
            "The line is the best final score so far, without candidates that scored above the "
            "winner but were not selected."
        )
    segments = []
    for start, end in pairwise([*steps, Point(last_query, winner_score)]):
        corner = Point(end.x, start.score)
        segments += [(start, corner), (corner, end)]
    points = [
        Point(row["query"], row["challenger" if "challenger" in row else "reward"])
        for row in history
    ]
    points.append(Point(steps[-1].x, winner_score, "winner", f"Winner {winner_score:.2f}"))
    ticks = _build_ticks(max(last_query, MAX_TICK_INTERVALS), "{:,.0f}".format)
    caption = (
        f"Points are validation scores at each query. {line_caption} "
        "Validation chose the winner, so its score is optimistic."
    )
    return Chart(caption, "Queries", ticks, points, segments)


def _has_ambiguous_texts(fields: ResultFields) -> bool:
    """Whether candidates may share an `instruction`, the only name that history rows have."""
    prompt = fields.get("prompt", {})
    texts = [leader["instruction"] for leader in get_leaders(fields)]
    return (
        len(prompt.get("components", ())) > 1
        or prompt.get("demo_layout") == "turns"
        or len(set(texts)) < len(texts)
    )


def _find_improvements(fields: ResultFields, winner_score: float) -> list[Point]:
    """Return the candidates that raised the best score, ending with the winner.

    A candidate's score changes as it is given more examples, so each has its final score, at its
    first query. One that scored above the winner but lost, such as on too few examples, is omitted.
    """
    history = fields["history"]
    first_queries: dict[str, int] = {row["instruction"]: row["query"] for row in reversed(history)}
    final_scores = {row["instruction"]: row["reward"] for row in history}
    final_scores |= {leader["instruction"]: leader["score"] for leader in get_leaders(fields)}
    last_query: int = history[-1]["query"]
    winner_query = first_queries.get(fields["instruction"], last_query)
    improvements: list[Point] = []
    for text, query in sorted(first_queries.items(), key=lambda item: item[1]):
        score = final_scores[text]
        is_improvement = not improvements or score > improvements[-1].score
        if query < winner_query and score <= winner_score and is_improvement:
            improvements.append(Point(query, score))
    return [*improvements, Point(winner_query, winner_score)]


def build_cost_chart(fields: ResultFields) -> Chart | None:
    """Chart scores against the cost of 1,000 calls: in dollars if all are priced, else tokens.

    The winner and the baseline have their test scores, and other leaders their validation scores.
    """
    if not (production := get_production_usage(fields)):
        return None
    others = [
        leader
        for leader in get_leaders(fields)[1:]
        if "tokens" in leader and not leader.get("is_baseline")
    ]
    usages: list[ProductionUsage | Leader] = [production["baseline"], production["winner"], *others]
    is_priced = all(usage.get("usd") for usage in usages)
    costs = [(usage["usd"] if is_priced else usage["tokens"]) or 0 for usage in usages]
    if not any(costs):
        return None
    baseline = fields["baseline"]
    test = fields["test"]
    points = [
        *(Point(cost, leader["score"]) for cost, leader in zip(costs[2:], others, strict=True)),
        Point(costs[0], baseline["score"], "baseline", "Baseline", baseline["ci95"]),
        Point(costs[1], test["score"], "winner", "Winner", test["ci95"]),
    ]
    ticks = _build_ticks(max(costs), format_usd if is_priced else "{:,.0f}".format)
    title = f"{'Cost' if is_priced else 'Tokens'} of 1,000 calls"
    caption = "Test scores with their 95% intervals."
    if others:
        caption += " Grey points are other leading candidates, at their validation scores."
    return Chart(caption, title, ticks, points, [])


def _build_ticks(maximum: float, format_tick: Callable[[float], str]) -> list[tuple[float, str]]:
    """Return ticks from 0 to at least `maximum`, spaced by 1, 2 or 5 times a power of ten."""
    min_spacing = maximum / MAX_TICK_INTERVALS
    magnitude = 10 ** floor(log10(min_spacing))
    spacing = next(n * magnitude for n in (1, 2, 5, 10) if n * magnitude >= min_spacing)
    values = [index * spacing for index in range(ceil(maximum / spacing) + 1)]
    return [(value, format_tick(value)) for value in values]
