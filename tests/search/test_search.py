import numpy as np
import pytest

from acing_cli import Acing, Budget, Optimizer, Protocol, RandomSearch
from acing_cli.models.soft_decoder import SoftPrompts
from acing_cli.testing.synthetic import SyntheticDecoder, build_synthetic_run


class CollapsedDecoder(SyntheticDecoder):
    """Returns one instruction for each projection."""

    def decode(self, prompts, seeds, stop_rule):
        return [f" pay {prompts.projection_seed % 10**6}ppm"] * len(seeds)


class EmptyDecoder(SyntheticDecoder):
    def decode(self, prompts, seeds, stop_rule):
        return ["\n"] * len(seeds)


class IdleOptimizer(Optimizer):
    def search(self, env):
        while True:
            env.score(["pay 5ppm"])


@pytest.mark.parametrize(
    "optimizer", [pytest.param(Acing(updates_per_draw=1), marks=pytest.mark.slow), RandomSearch()]
)
def test_collapse_starts_new_epoch_and_keeps_best_candidate(optimizer, tmp_path):
    parts = {"decoder": CollapsedDecoder(), "optimizer": optimizer, "budget": Budget(queries=20)}
    result = build_synthetic_run(output_dir=tmp_path, **parts).execute()
    usage = result["usage"]
    assert (usage["draws"], usage["epochs"]) == (160, 5)
    assert usage["queries"] == 5 + 5  # one for each epoch, and the final selection's quarter
    assert result["stop_reason"].startswith("budget.draws")
    assert result["test"]["score"] == pytest.approx(max(row["reward"] for row in result["history"]))


def test_there_are_no_epochs_as_published(tmp_path):
    parts = {
        "decoder": CollapsedDecoder(),
        "optimizer": RandomSearch(),
        "budget": Budget(queries=20),
    }
    result = build_synthetic_run(
        output_dir=tmp_path, protocol=Protocol(name="published"), **parts
    ).execute()
    assert (result["usage"]["epochs"], result["usage"]["queries"]) == (1, 1)


def test_search_ends_when_all_draws_are_empty(tmp_path):
    result = build_synthetic_run(
        decoder=EmptyDecoder(), optimizer=RandomSearch(), output_dir=tmp_path
    ).execute()
    assert (result["instruction"], result["usage"]["unusable_draws"]) == ("", 48)
    assert result["validation"]["score"] is None


def test_search_ends_when_optimizer_is_idle(tmp_path):
    result = build_synthetic_run(optimizer=IdleOptimizer(), output_dir=tmp_path).execute()
    assert "already had" in result["stop_reason"]
    assert result["usage"]["queries"] == 1


def test_the_projection_depends_only_on_its_seed_and_shape():
    def project(latents, seed):
        return SoftPrompts(latents, "", seed, soft_tokens=5, centred=False).project(64)

    projection = project(np.eye(10), 0)
    assert projection.shape == (10, 5, 64)
    assert -1 <= projection.min() < -0.99 < 0.99 < projection.max() <= 1
    assert np.allclose(project(np.ones((1, 10)), 0)[0], projection.sum(axis=0))
    assert not np.allclose(project(np.eye(10), 1), projection)
