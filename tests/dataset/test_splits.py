import random
from collections import Counter

import pytest
from support import make_tickets
from tasks.helpers import get_all_examples, load_task

from acing_cli import AcingError, ListTask
from acing_cli.datasets.example import SPLIT_NAMES
from acing_cli.datasets.membership import get_membership
from acing_cli.datasets.near_duplicates import canonicalize_input, find_clusters

PUNCTUATION_FORMS = ["{}", "{}.", "{}!", "{}?", "{}..."]
WORDING_FORMS = ["{}", "{} today", "urgent {}", "{} asap", "sorry but {}"]


def make_sentences(count, seed=0, label_count=3):
    rng = random.Random(seed)
    vocabulary = ["".join(rng.choices("abcdefghijklmnop", k=6)) for _ in range(3000)]
    return [
        (" ".join(rng.sample(vocabulary, 12)), f"label {rng.randrange(label_count)}")
        for _ in range(count)
    ]


def make_forms(rows, forms):
    return [(form.format(text), label) for text, label in rows for form in forms]


def get_split_by_input(rows, seed=0, membership=None, **settings):
    splits = load_task(ListTask(examples=rows, **settings), seed, membership=membership).splits
    return {example.input: name for name in SPLIT_NAMES for example in getattr(splits, name)}


def get_sizes(splits):
    return tuple(len(getattr(splits, name)) for name in SPLIT_NAMES)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("test_size", [None, 0.25])
def test_splits_are_stable_under_appending_deleting_and_reordering(seed, test_size):
    rng = random.Random(seed)
    rows = make_sentences(rng.randint(100, 250), seed)
    new_rows = make_sentences(rng.randint(1, 100), seed + 1000)
    before = get_split_by_input(rows, seed, test_size=test_size)
    assert len(before) == len(rows)
    assert get_split_by_input(rng.sample(rows, len(rows)), seed, test_size=test_size) == before
    kept_rows = rng.sample(rows, rng.randint(60, len(rows)))
    for edited in (rows + new_rows, kept_rows, new_rows + kept_rows):
        after = get_split_by_input(edited, seed, test_size=test_size)
        moves = {(before[t], after[t]) for t in before.keys() & after if before[t] != after[t]}
        # A row leaves the validation split only to represent its label among the exemplars.
        assert moves <= {("validation", "exemplars"), ("exemplars", "validation")}


@pytest.mark.parametrize("settings", [{"test_size": 40}, {}], ids=["count", "default limit"])
def test_a_limit_on_the_test_never_exchanges_rows_with_the_search(settings):
    rows = make_tickets(4000)
    small, large = (get_split_by_input(part, **settings) for part in (rows[:3300], rows))
    assert Counter(large.values())["test"] == settings.get("test_size", 1000)
    assert all((small[t] == "test") == (large[t] == "test") for t in small.keys() & large)


def test_reordering_gives_the_same_run_and_another_seed_does_not():
    rows = make_sentences(200)
    first = load_task(ListTask(examples=rows)).get_identity()
    assert load_task(ListTask(examples=rows[::-1])).get_identity() == first
    assert load_task(ListTask(examples=rows), seed=1).get_identity() != first


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("forms", [PUNCTUATION_FORMS, WORDING_FORMS])
def test_near_duplicates_share_a_split_and_a_cluster(forms, seed):
    rows = make_sentences(60, seed)
    problem = load_task(ListTask(examples=make_forms(rows, forms)), seed)
    split_counts = Counter()
    for text, _ in rows:
        found = {
            (name, example.cluster_id)
            for name in SPLIT_NAMES
            for example in getattr(problem.splits, name)
            if text in example.input
        }
        [(name, _)] = found
        split_counts[name] += 1
    assert len({example.cluster_id for example in get_all_examples(problem)}) == 60
    assert 10 <= split_counts["test"] <= 30
    first_query = problem.splits.validation[:20]
    assert len({e.cluster_id for e in first_query}) == min(20, split_counts["validation"])


def test_a_near_duplicate_of_a_given_test_row_leaves_the_search():
    rows = make_sentences(100)
    task = ListTask(examples=rows, test_examples=make_forms(rows[:20], ["Hi, {}!", "{} asap"]))
    problem = load_task(task)
    assert len(problem.splits.test) == 40
    assert len(problem.splits.exemplars) + len(problem.splits.validation) == 80
    assert problem.notes == [
        "Rows left out as near-duplicates of a row in another split: 20.",
        "The 40 test rows are 20 distinct cases; near-duplicates count once in the intervals.",
    ]


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ("My card doesn't work", "Re: hi,  my CARD doesn’t work!! Thank you 🙏", True),
        ("请退款。", "请退款！", True),
        ("पैसे वापस दें।", "पैसे वापस दें!", True),
        ("Close: ( [", "Close: [ (", False),
        ("What is 5-3?", "What is 5+3?", False),
        ("ticket 17", "ticket 18", False),
        (". . -", "- . .", False),
    ],
)
def test_the_canonical_form_ignores_only_surface_differences(first, second, is_same):
    assert (canonicalize_input(first) == canonicalize_input(second)) is is_same


def test_a_typo_joins_a_cluster_but_a_shared_template_or_another_answer_does_not():
    text = "my parcel never arrived although the tracking page says delivered"
    template = "you are given the following customer record and must say which team handles case"
    texts = [text, text.replace("parcel", "parcle"), f"{text} not"]
    texts += [f"{template} {n}" for n in range(100)]
    clusters = find_clusters(texts, ["a", "a", "b", *["a"] * 100])
    assert clusters[0] == clusters[1]
    assert len(set(clusters)) == len(texts) - 1


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    "settings", [{}, {"exemplar_size": 40}, {"test_examples": make_sentences(20, 99)}]
)
def test_the_exemplars_cover_every_label(settings, seed):
    rng = random.Random(seed)
    labels = [*range(40), *rng.choices(range(40), [1 / (n + 1) for n in range(40)], k=400)]
    rows = [(f"ticket {n}", f"label {label}") for n, label in enumerate(labels)]
    splits = load_task(ListTask(examples=rows, **settings), seed).splits
    assert {example.targets[0] for example in splits.exemplars} == set(splits.labels)
    assert len(splits.exemplars) == settings.get("exemplar_size", len(splits.exemplars))


def test_a_label_beyond_the_validation_size_reaches_the_exemplars():
    rows = make_tickets(600) + [(f"rare {n}", "rare") for n in range(4)]
    splits = load_task(ListTask(examples=rows, validation_size=5, exemplar_size=5)).splits
    assert get_sizes(splits)[:2] == (5, 5)
    assert "rare" in {example.targets[0] for example in splits.exemplars}


@pytest.mark.parametrize("seed", range(10))
def test_stratified_splits_are_disjoint_and_proportional(seed):
    rng = random.Random(seed)
    rows = [(f"text {i}", rng.choices("abc", [7, 2, 1])[0]) for i in range(rng.randint(60, 900))]
    repeats = [(f" {text.upper()}", label) for text, label in rng.choices(rows, k=len(rows) // 2)]
    problem = load_task(ListTask(examples=[*rows, *repeats], split="stratified"), seed)
    assert sorted(e.input for e in get_all_examples(problem)) == sorted(text for text, _ in rows)
    splits = problem.splits
    for part in (splits.test, splits.test[:10], splits.validation[:20]):
        for label, count in Counter(label for _, label in rows).items():
            assert abs(sum(e.targets[0] == label for e in part) - len(part) * count / len(rows)) < 2


@pytest.mark.parametrize(
    ("row_count", "settings", "sizes"),
    [
        (60, {"split": "stratified"}, (10, 30, 20)),
        (20_000, {}, (100, 10_000, 1000)),
        (200, {"test_size": 100, "exemplar_size": 10, "validation_size": 40}, (10, 40, 100)),
        (200, {"test_size": 5, "exemplar_size": 10, "validation_size": 185}, (10, 185, 5)),
        (60, {"test_size": 1.0, "test_examples": make_sentences(30)}, (15, 45, 30)),
    ],
)
def test_sizes_have_defaults_and_can_be_set(row_count, settings, sizes):
    splits = load_task(ListTask(examples=make_tickets(row_count), **settings)).splits
    assert get_sizes(splits) == sizes


@pytest.mark.parametrize("seed", range(30))
def test_six_rows_can_always_be_split(seed):
    exemplar_count, *other_sizes = get_sizes(
        load_task(ListTask(examples=make_tickets(6)), seed).splits
    )
    assert exemplar_count >= 1
    assert min(other_sizes) >= 2


def test_a_count_that_moves_the_boundary_or_leaves_rows_unused_is_noted():
    rows = make_tickets(120)
    assert "can change" in load_task(ListTask(examples=rows, test_size=90)).notes[0]
    assert "not used" in load_task(ListTask(examples=rows, test_size=5)).notes[0]


@pytest.mark.parametrize(
    ("row_count", "settings", "expected"),
    [
        (5, {}, "Too few rows"),
        (120, {"test_size": 1.0}, r"task\.test_size=1\.0 is every row"),
        (120, {"test_size": 500}, r"task\.test_size asks for 500"),
        (120, {"test_size": 119}, "Too few rows"),
        (120, {"validation_size": 1.0}, r"task\.validation_size asks for 120"),
    ],
)
def test_impossible_sizes_are_rejected(row_count, settings, expected):
    with pytest.raises(AcingError, match=expected):
        load_task(ListTask(examples=make_tickets(row_count), **settings))


@pytest.mark.parametrize("size", [0, -1, 1.5, "20%"])
def test_a_size_is_a_count_or_a_fraction(size):
    with pytest.raises(ValueError, match="a number of rows, such as 100, or a fraction"):
        ListTask(examples=[], test_size=size)


def test_a_continued_run_keeps_the_earlier_splits_under_any_seed():
    rows = make_sentences(150)
    membership = get_membership(load_task(ListTask(examples=rows, split="stratified")).splits)
    before = get_split_by_input(rows, split="stratified")
    near_duplicates = make_forms(rows[:30], ["{}!"])
    after = get_split_by_input(rows + near_duplicates + make_sentences(50, 1), 7, membership)
    assert {text: after[text] for text in before} == before
    assert all(after[text] == before[text[:-1]] for text, _ in near_duplicates)


def test_membership_accumulates_over_runs():
    first, second = (load_task(ListTask(examples=make_sentences(60, s))).splits for s in (0, 1))
    membership = get_membership(second, get_membership(first))
    assert len(membership["test"]) == len(first.test) + len(second.test)
