import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from statistics import fmean

import pytest
from support import ROOT, SHARED_DATA, build_remote_run, needs_benchmark_files

from acing_cli import AcingError, Budget, Human, Protocol, RandomSearch, Run
from acing_cli.compose import compose_run
from acing_cli.datasets.download import DataSource
from acing_cli.models.base import InProcessModel, Reply
from acing_cli.testing.synthetic import SyntheticDecoder

pytestmark = needs_benchmark_files
SOURCE = DataSource(str(SHARED_DATA))
NAMES = sorted(p.stem for p in ROOT.glob("conf/task/*.yaml") if "induce_sha256" in p.read_text())
LOCAL = {"data_source": str(SHARED_DATA), "cache_dir": None}


class EchoModel(InProcessModel):
    model: str = "echo"

    @property
    def address(self):
        return "echo"

    def generate_replies(self, requests):
        for index, request in enumerate(requests):
            yield index, Reply(request.messages[-1]["content"][-40:], "stop", 1, 1, "echo")


def load_problem(name, protocol="sound", seed=0):
    return compose_run(f"task={name}").task.load(seed, Protocol(name=protocol), SOURCE)


def compute_mean_score(loaded, reply):
    grader = loaded.grader
    return fmean(
        grader.score_answer(grader.extract_answer(reply(e)), e) for e in loaded.splits.test
    )


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] if n == "samsum" else []) for n in NAMES]
)
def test_every_task_loads_whole_and_a_right_answer_scores_one(name):
    rows = {
        (fields[0], fields[1]): fields[5]
        for fields in (
            line.split("\t") for line in (SHARED_DATA / "MANIFEST.tsv").read_text().splitlines()
        )
    }
    task = compose_run(f"task={name}").task
    for part in ("induce", "execute"):
        if (name, part) in rows:
            assert len(task.read_examples(part, Protocol(), SOURCE)) == int(rows[name, part])
    sound = task.load(0, Protocol(), SOURCE)
    searched = {e.input for e in [*sound.splits.exemplars, *sound.splits.validation]}
    assert not searched & {e.input for e in sound.splits.test}
    for loaded in (sound, task.load(0, Protocol(name="published"), SOURCE)):
        assert compute_mean_score(loaded, lambda example: example.targets[0]) >= 0.98


def test_echoing_wins_rhymes_only_as_published():
    assert (
        compute_mean_score(load_problem("rhymes", "published"), lambda example: example.input) == 1
    )
    assert compute_mean_score(load_problem("rhymes"), lambda example: example.input) == 0
    assert compute_mean_score(load_problem("common_concept"), lambda example: example.input) == 0


def test_sentence_similarity_needs_the_whole_label_only_as_published():
    published = load_problem("sentence_similarity", "published")
    assert compute_mean_score(published, lambda example: "3 - probably") == pytest.approx(0.21)
    assert compute_mean_score(published, lambda example: example.targets[0][0]) == 0
    assert (
        compute_mean_score(
            load_problem("sentence_similarity"), lambda example: example.targets[0][0]
        )
        == 1
    )


def test_only_the_sound_split_follows_the_seed():
    assert (
        load_problem("antonyms", "published", 0).splits
        == load_problem("antonyms", "published", 1).splits
    )
    assert (
        load_problem("antonyms", seed=0).splits.validation
        != load_problem("antonyms", seed=1).splits.validation
    )


def test_the_human_instruction_is_a_baseline_that_no_decoder_sees():
    run = compose_run(
        "task=antonyms", "decoder=openai", "optimizer=ape", f"data_source={SHARED_DATA}"
    )
    assert "opposite" in run.make_plans()[0].problem.baseline[0]
    assert "opposite of" not in run.preview()


def test_files_are_fetched_once_over_http_and_checked(tmp_path):
    task = compose_run("task=antonyms").task
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=SHARED_DATA)
    ) as http:
        threading.Thread(target=http.serve_forever, daemon=True).start()
        source = DataSource(f"http://127.0.0.1:{http.server_port}", tmp_path)
        fetched = task.load(0, Protocol(), source)
        with pytest.raises(AcingError, match="not the pinned file"):
            source.fetch_file(task.files.format(split=task.parts[0]), "0" * 64)
        http.shutdown()
    assert (
        task.load(0, Protocol(), source).splits == fetched.splits == load_problem("antonyms").splits
    )
    with pytest.raises(AcingError, match="ACING_DATA_SOURCE"):
        task.load(0, Protocol(), DataSource(str(tmp_path)))


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["sound", "published"])
@pytest.mark.parametrize("name", NAMES)
def test_every_task_runs_under_both_protocols(name, protocol, tmp_path):
    task = compose_run(f"task={name}", "task.test_size=4", "task.shifts=all").task
    parts = {
        "decoder": SyntheticDecoder(),
        "black_box": EchoModel(),
        "optimizer": RandomSearch(batch_size=1),
    }
    run = Run(
        task=task, protocol=Protocol(name=protocol), budget=Budget(queries=1), **parts, **LOCAL
    )
    result = run.execute()
    assert (result["usage"]["queries"], result["test"]["size"]) == (1, 4)
    assert result["shifts"]["padding"]["size"] == 4


def test_the_released_parser_cannot_reach_sixteen_gsm8k_targets():
    assert compute_mean_score(
        load_problem("gsm8k", "published"), lambda e: e.targets[0]
    ) == pytest.approx(1 - 16 / 1319)
    assert compute_mean_score(load_problem("gsm8k"), lambda example: example.targets[0]) == 1


def test_both_stages_of_a_chain_of_thought_are_sent_and_charged(server, tmp_path):
    def answer_in_two_stages(body):
        return (
            "It is 18." if "Therefore" in body["messages"][0]["content"] else "16 - 7 = 9, twice."
        )

    server.model = answer_in_two_stages
    task = compose_run("task=gsm8k").task
    parts = {"optimizer": Human(), "budget": Budget(requests=400), "data_source": str(SHARED_DATA)}
    result = build_remote_run(server, tmp_path, task=task, **parts).execute()
    assert result["test"]["size"] == 100
    assert result["usage"]["requests"] == 2 * (100 + 20)
    assert server.requests == 2 * (100 + 20) + result["repeatability"]["compared"]
    example = result["test_examples"][0]
    second = (
        f"Q: {example['input']}\nA: Let's think step by step.\n\n16 - 7 = 9, twice.\n"
        "Therefore, the answer (arabic numerals) is"
    )
    assert [{"role": "user", "content": second}] in [body["messages"] for body in server.bodies]
    assert all(row["score"] == (row["targets"] == ["18"]) for row in result["test_examples"])


def test_samsums_licence_is_shown_before_a_run():
    assert "CC BY-NC-ND" in compose_run("task=samsum", f"data_source={SHARED_DATA}").preview()


def test_a_shift_that_would_change_the_answers_is_rejected():
    with pytest.raises(AcingError, match="typos would change the answers"):
        compose_run(
            "task=letters_list", "task.shifts=[typos]", f"data_source={SHARED_DATA}"
        ).make_plans()


def test_a_suite_is_composed_from_task_names_and_shares_its_settings():
    run = compose_run("task=suite", "task.members=[rhymes,synonyms]", "task.test_size=7")
    assert [(t.name, t.metric, t.test_size) for t in run.task.members] == [
        ("rhymes", "exact", 7),
        ("synonyms", "contains", 7),
    ]


@pytest.mark.parametrize("protocol", ["sound", "published"])
def test_labels_are_the_groups_under_both_protocols(protocol):
    loaded = load_problem("sentiment", protocol)
    assert set(map(loaded.get_group, loaded.splits.test)) == {"positive", "negative"}


def test_a_suite_passes_on_a_value_that_is_also_the_default():
    def get_metrics(*overrides):
        run = compose_run("task=suite", "task.members=[synonyms,informal_to_formal]", *overrides)
        return [member.metric for member in run.task.members]

    assert (get_metrics(), get_metrics("task.metric=exact")) == (
        ["contains", "f1"],
        ["exact", "exact"],
    )


def test_a_small_share_of_a_published_test_is_at_least_one_row():
    settings = "task=auto_debugging", "protocol=published", "task.test_size=0.05"
    [plan] = compose_run(*settings, f"data_source={SHARED_DATA}").make_plans()
    assert len(plan.problem.splits.test) == 1
