import numpy as np
import pytest
from runs.helpers import build_task, execute_with_winner
from server import simulate_ticket_model
from support import build_remote_run, make_tickets

from acing_cli import (
    AcingError,
    Ape,
    Ball,
    Budget,
    DroInstructzero,
    DroText,
    Example,
    Fixed,
    ListTask,
    RandomSearch,
    Retest,
    Suite,
)
from acing_cli.datasets.shifts import change_surface
from acing_cli.reporting.terminal import describe_result
from acing_cli.scoring.readability import compute_readability
from acing_cli.testing.synthetic import SyntheticDecoder, build_synthetic_run, build_synthetic_task

KINDS = ["kl", "wasserstein", "norm"]


def solve_with_cvxpy(kind, radius, values, reference):
    cp = pytest.importorskip("cvxpy", reason="cvxpy cannot be installed on Python 3.15")
    size = len(values)
    weights = cp.Variable(size, nonneg=True)
    plan = cp.Variable((size, size), nonneg=True)
    ball = {
        "kl": [cp.sum(cp.rel_entr(weights, reference)) <= radius],
        "norm": [cp.norm(weights - reference) <= radius],
        "wasserstein": [
            cp.sum(plan, axis=1) == reference,
            cp.sum(plan, axis=0) == weights,
            cp.sum(cp.multiply(plan, 1 - np.eye(size))) <= radius,
        ],
    }[kind]
    problem = cp.Problem(cp.Minimize(values @ weights), [cp.sum(weights) == 1, *ball])
    problem.solve(solver="SCS", eps=1e-10, max_iters=200_000)
    return weights.value


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_worst_case_weights_match_cvxpy(kind):
    rng = np.random.default_rng(0)
    for _ in range(40):
        size = rng.integers(2, 12)
        radius = rng.choice([0.01, 0.1, 0.5, 3])
        values = rng.random((3, size))
        reference = rng.dirichlet(np.full(size, 3))
        weights = Ball(kind=kind, radius=radius).compute_worst_weights(values, reference)
        assert weights[1] == pytest.approx(
            solve_with_cvxpy(kind, radius, values[1], reference), abs=1e-5
        )


@pytest.mark.parametrize(("kind", "weight"), [("kl", 0.72), ("wasserstein", 0.60), ("norm", 0.57)])
def test_known_weights(kind, weight):
    values = np.array([0.2, 0.9])
    reference = np.array([0.3, 0.7])
    assert Ball(kind=kind).compute_worst_weights(values, np.full(2, 0.5))[0] == pytest.approx(
        weight, abs=0.005
    )
    assert Ball(kind=kind, radius=0).compute_worst_weights(values, reference).tolist() == [0.3, 0.7]
    assert Ball(kind=kind).compute_worst_value(np.full(2, 0.4), reference) == pytest.approx(0.4)


class TwoCandidateDecoder(SyntheticDecoder):
    def sample(self, texts, seeds, ending):
        return [" pay 1000000ppm 300000ppm", " pay 550000ppm 550000ppm"][: len(seeds)]


def test_robust_selection_gives_up_some_mean_for_the_worst_group():
    def get_winner_scores(optimizer):
        run = build_synthetic_run(
            "trade_off",
            decoder=TwoCandidateDecoder(),
            optimizer=optimizer,
            budget=Budget(queries=2),
        )
        result = run.execute()
        return result["test"]["score"], result["shifts"]["worst_group"]["score"]

    assert get_winner_scores(Ape()) == pytest.approx((0.65, 0.3))
    assert get_winner_scores(DroText()) == pytest.approx((0.55, 0.55))


def build_suite(*names):
    return Suite(
        members=[
            build_synthetic_task(
                name=name,
                description=name,
                test_size=10,
                template=f"{name} {{instruction}} {{input}}",
            )
            for name in names
        ]
    )


@pytest.mark.slow
def test_a_joint_search_tries_the_same_latents_on_each_task_and_uses_every_allowance(tmp_path):
    overrides = {
        "optimizer": DroInstructzero(batch_size=4),
        "budget": Budget(queries=12),
        "output_dir": tmp_path,
    }
    result = build_synthetic_run(task=build_suite("a", "b", "c"), **overrides).execute()
    assert [(m.folder.name, m["usage"]["queries"]) for m in result.members] == [
        ("a", 12),
        ("b", 12),
        ("c", 12),
    ]
    a, b, c = ({row["instruction"] for row in member["history"]} for member in result.members)
    assert len(a & b & c) == 3 < max(len(a & b), len(b & c), len(a & c))
    assert result["usage"]["requests"] == result["usage"]["paid_requests"] == 3 * (12 * 20 + 20)

    for stored in tmp_path.rglob("result.json"):
        stored.unlink()
    again = build_synthetic_run(task=build_suite("a", "b", "c"), **overrides).execute()
    assert again["usage"]["paid_requests"] == result["usage"]["paid_requests"]
    assert {row["instruction"] for row in again.members[2]["history"]} == c


@pytest.mark.parametrize(
    "optimizer",
    [RandomSearch(), pytest.param(DroInstructzero(batch_size=2), marks=pytest.mark.slow)],
)
def test_a_suite_shares_its_cap_and_gives_each_task_a_share(optimizer):
    result = build_synthetic_run(
        task=build_suite("a", "b"), optimizer=optimizer, budget=Budget(requests=500)
    ).execute()
    assert result["usage"]["paid_requests"] <= 450
    for member in result.members:
        assert member["usage"]["queries"] >= 7
        assert member["stop_reason"].startswith("budget.requests")


def test_a_held_out_group_is_never_searched_and_is_tested_apart(server, tmp_path):
    rows = [
        Example(text + " really" * (i % 4 == 0), (label,), group="de" if i % 4 == 0 else "en")
        for i, (text, label) in enumerate(make_tickets(240))
    ]
    server.model = lambda body: "no idea" if "really" in str(body) else simulate_ticket_model(body)
    task = ListTask(examples=rows, instruction="Use skill 100.", hold_out="de", shifts=["quotes"])
    result = build_remote_run(server, tmp_path, task=task).execute()
    shifts = result["shifts"]
    assert (result["test"]["score"], shifts["quotes"]["score"], shifts["held_out"]["score"]) == (
        1,
        1,
        0,
    )
    assert sum("really" in str(body) for body in server.bodies) == shifts["held_out"]["size"] > 15
    assert "held out 0.00" in describe_result(result)


def test_default_groups_are_labels_or_else_lengths(server, tmp_path):
    def get_groups(rows):
        problem = (
            build_remote_run(server, tmp_path, task=ListTask(examples=rows)).make_plans()[0].problem
        )
        return {problem.get_group(example) for example in problem.splits.test}

    assert get_groups(make_tickets()) == {"billing", "shipping", "returns"}
    assert get_groups([("x" * i, str(i)) for i in range(1, 90)]) == {"short", "medium", "long"}


def test_shifted_tests_stay_within_a_cap(server, tmp_path):
    task = ListTask(examples=make_tickets(600), shifts="all")
    result = build_remote_run(server, tmp_path, task=task, budget=Budget(requests=200)).execute()
    assert server.requests <= 200
    assert result["test"]["size"] == result["shifts"]["padding"]["size"] == 25


def test_typos_move_only_inner_letters():
    text = "wonderful 12345 performance throughout, absolutely marvellous cinematography"
    [changed] = change_surface([Example(text, ("positive",))], "typos")
    assert (changed.input != text, changed.targets) == (True, ("positive",))
    for before, after in zip(text.split(), changed.input.split(), strict=True):
        assert (before[0], before[-1], sorted(before)) == (after[0], after[-1], sorted(after))


def test_a_winner_is_retested_on_another_black_box_with_the_same_splits(server, tmp_path):
    found = execute_with_winner(server, tmp_path / "found", "Use skill 90.")
    before = server.requests
    retest = Retest(run=found.folder)
    again = build_remote_run(
        server, tmp_path / "again", {"model": "other"}, task=build_task(), optimizer=retest
    ).execute()
    assert (again["instruction"], again["test"]) == (found["instruction"], found["test"])
    request_count = 20 + 2 * again["test"]["size"] + again["repeatability"]["compared"]
    assert again["instruction"] != again["baseline"]["instruction"]
    assert [body["model"] for body in server.bodies[before:]] == ["other"] * request_count
    with pytest.raises(AcingError, match="seed=0"):
        build_remote_run(
            server, tmp_path / "leaky", task=build_task(), optimizer=retest, seed=1
        ).execute()


def test_readability_follows_the_formulas():
    scores = compute_readability("The cat sat on the mat.")
    assert scores["flesch"] == pytest.approx(206.835 - 1.015 * 6 - 84.6, abs=0.1)
    assert scores["flesch_kincaid"] == pytest.approx(0.39 * 6 + 11.8 - 15.59, abs=0.1)
    assert compute_readability("東京") is None


@pytest.mark.slow
def test_a_joint_search_under_a_small_cap_queries_every_task():
    run = build_synthetic_run(
        task=build_suite(*"abcdefgh"), optimizer=DroInstructzero(), budget=Budget(requests=700)
    )
    assert all(member["usage"]["queries"] for member in run.execute().members)


def test_a_task_that_exhausts_its_draws_before_the_cap_reports_that_reason():
    budget = Budget(requests=400, draws=3)
    result = build_synthetic_run(
        task=build_suite("a", "b"), optimizer=RandomSearch(), budget=budget
    ).execute()
    assert all(member["stop_reason"].startswith("budget.draws") for member in result.members)


@pytest.mark.parametrize("seed", range(5))
def test_a_rare_group_is_in_the_first_query(seed):
    rows = [
        Example(f"item {i}", ("1",), group="rare" if i % 100 == 0 else "usual") for i in range(900)
    ]
    pool = (
        build_synthetic_run(seed=seed, task=build_synthetic_task(examples=rows))
        .make_plans()[0]
        .problem.splits.validation
    )
    assert "rare" in {example.group for example in pool[:20]}


def test_retests_of_two_winners_are_two_runs(server, tmp_path):
    for skill in (98, 99):
        task = ListTask(examples=make_tickets(), instruction=f"Use skill {skill}.")
        found = build_remote_run(server, None, task=task, optimizer=Fixed()).execute()
        again = build_remote_run(server, None, optimizer=Retest(run=found.folder)).execute()
        assert again["instruction"] == found["instruction"]
