import hydra
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT

import acing_cli
from acing_cli import AcingError, Run, WandbTracker
from acing_cli.compose import compose_run
from acing_cli.compose.overrides import format_value, quote_override

OPTIONS = sorted(
    f"{path.parent.name}={path.stem}"
    for path in ROOT.glob("conf/*/*.yaml")
    if path.parent.name not in ("experiment", "profile")
)
REQUIRED_OVERRIDES = {
    "optimizer=retest": ["optimizer.run=found"],
    "optimizer=select": ["optimizer.candidates=."],
    "task=file": ["task.path=t.csv"],
    "black_box=python": ["black_box.function=operator:getitem"],
    **{f"{role}=python": [f"{role}.function=builtins:str"] for role in ("decoder", "judge")},
    **{
        f"{role}=azure": [f"{role}.base_url=http://127.0.0.1/openai/v1"]
        for role in ("black_box", "decoder", "judge")
    },
}


@pytest.fixture(scope="module")
def default_run():
    return compose_run()


def parse_value(argument):
    [override] = OverridesParser.create().parse_overrides([argument])
    value = override.value()
    return getattr(value, "text", value)


@pytest.mark.parametrize("option", OPTIONS)
def test_every_option_composes_and_changes_its_group(option, default_run):
    group = option.partition("=")[0]
    run = compose_run(option, *REQUIRED_OVERRIDES.get(option, []))
    is_default = f"- {option.replace('=', ': ')}\n" in (ROOT / "conf/config.yaml").read_text()
    assert (getattr(run, group) == getattr(default_run, group)) == is_default


@pytest.mark.parametrize(
    "option",
    [
        *(f"optimizer={name}" for name in ("ape", "ape_ucb", "dro_text", "random", "race")),
        *(f"optimizer={name}" for name in ("instructzero", "dro_instructzero", "instinct")),
        *("optimizer=evoprompt", "black_box=openai", "black_box=vllm"),
        *("decoder=openai", "decoder=vllm", "decoder=vllm_server"),
    ],
)
def test_the_yaml_and_the_classes_have_the_same_defaults(option):
    part = getattr(compose_run(option), option.partition("=")[0])
    assert part == type(part)()


def test_the_default_run_is_the_same_from_python():
    assert compose_run().preview() == Run().preview()
    assert compose_run().tracker == WandbTracker()


def test_every_export_can_be_imported():
    assert {"Run", "Budget", "Race"} < set(acing_cli.__all__)
    assert [getattr(acing_cli, name).__name__ for name in acing_cli.__all__] == acing_cli.__all__


def test_compose_run_works_inside_another_hydra_application(tmp_path):
    (tmp_path / "app.yaml").write_text("colour: red\n")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        assert compose_run("seed=3").seed == 3
        assert hydra.compose("app").colour == "red"


def test_compose_run_refuses_a_dry_run_since_the_caller_would_execute_it():
    with pytest.raises(AcingError, match=r"preview\(\)"):
        compose_run("dry_run=true")


@pytest.mark.parametrize(
    "text",
    [
        "tickets (1).csv",
        "tickets(1)",
        "Sam's données [final].csv",
        "[old] tickets.csv",
        "http://127.0.0.1/v1?api-version=1",
        'Say "yes" (or not)!',
        "{input} is what?",
    ],
)
def test_text_outside_the_grammar_is_taken_literally(text):
    assert parse_value(quote_override(f"key={text}")) == text


@pytest.mark.parametrize(
    "value", ["1", "null", "a,b", "[a, b]", "{a: 1}", "'a, b'", "range(3)", "range(3", "${seed}"]
)
def test_values_that_use_the_grammar_are_unchanged(value):
    assert quote_override(f"key={value}") == f"key={value}"


def test_commas_separate_items_unless_the_value_names_a_file(tmp_path):
    assert quote_override("key=a (1).csv,é.csv") == 'key="a (1).csv","é.csv"'
    assert parse_value(quote_override("key=[Größe, price ($)]")) == ["Größe", "price ($)"]
    (tmp_path / "a, b.csv").touch()
    assert parse_value(quote_override("key=a, b.csv")) == "a, b.csv"


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.text("a é\\'\"(),=[]\n", min_size=1))
def test_a_formatted_value_parses_back(text):
    assert parse_value(f"key={format_value(text)}") == text
