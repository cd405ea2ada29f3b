"""Every optimiser preset keeps the contract and runs on real models."""

import random

import numpy as np
import pytest
from support import ROOT, SMALL_BLACK_BOX, SMALL_DECODER

from acing_cli import Optimizer
from acing_cli.compose import compose_run
from acing_cli.testing.contract import check_optimizer

# These need a benchmark task, a finished run or a directory of prompts, and have their own tests.
EXCLUDED_PRESETS = {"human", "retest", "select"}
PRESETS = sorted({path.stem for path in ROOT.glob("conf/optimizer/*.yaml")} - EXCLUDED_PRESETS)
SHORTENING_OVERRIDES = {
    "instinct_paper": ["optimizer.training_steps=20", "optimizer.domain_size=30"]
}
TORCH_PRESET_PREFIXES = ("acing_", "dro_", "instructzero_")  # the ablations


def compose_preset(name, *overrides):
    return compose_run(f"optimizer={name}", *SHORTENING_OVERRIDES.get(name, []), *overrides)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * name.startswith(TORCH_PRESET_PREFIXES))
        for name in PRESETS
    ],
)
def test_preset_keeps_the_contract(name, tmp_path):
    check_optimizer(compose_preset(name).optimizer, tmp_path, queries=8)


class UnseededOptimizer(Optimizer):
    def search(self, env):
        while True:
            env.score(env.decode(np.full((1, 10), random.random()))[1])


def test_contract_rejects_an_unseeded_optimizer(tmp_path):
    with pytest.raises(AssertionError, match="not deterministic"):
        check_optimizer(UnseededOptimizer(), tmp_path)


@pytest.fixture(scope="module")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.mark.slow
@pytest.mark.parametrize("name", PRESETS)
def test_preset_finishes_a_short_run_on_real_models(name, shared_cache):
    overrides = [
        *(f"decoder.model={SMALL_DECODER}", "decoder.max_new_tokens=8"),
        *(f"black_box.model={SMALL_BLACK_BOX}", f"cache_dir={shared_cache}", "tracker=none"),
        *("task.exemplars=1", "task.validation_size=4", "task.test_size=4"),
        *("budget.queries=6", "budget.draws=6"),
    ]
    optimizer = compose_preset(name).optimizer
    if getattr(optimizer, "batch_size", 0) > 2:
        overrides.append("optimizer.batch_size=2")
    if hasattr(optimizer, "max_tokens"):
        overrides.append("optimizer.max_tokens=24")
    result = compose_preset(name, *overrides).execute()
    assert result["test"]["size"] == 4
    assert result["usage"]["queries"] >= (1 if name in ("fixed", "race") else 2)
