import subprocess
import sys

import pytest
from cli.helpers import PRICES, run_in_process
from support import build_remote_arguments, run_acing, write_tickets


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["black-box=openai"], "Did you mean 'black_box'?"),
        (["+black-box=openai"], "Did you mean 'black_box'?"),
        (["optimizer.batchsize=3"], "Did you mean 'batch_size'?"),
        (["+optimizer.batchsize=3"], "Did you mean 'batch_size'?"),
        (["optimiser=random"], "Did you mean 'optimizer'?"),
        (["task=antonym"], "Did you mean 'antonyms'?"),
        (["task.metric=exakt"], "Did you mean 'exact'?"),
        (["decoder.dtype=float23"], "Did you mean 'float32'?"),
        (["budget.queries=0"], "budget.queries: should be greater than 0"),
        (["budget.usd=two"], "budget.usd: should be a valid number"),
        (["budget.usd=nan"], "budget.usd: should be a finite number"),
        (["task=file"], "Set task.path"),
        (["task.instruction=Say yes, or no"], "needs inner quotes"),
        (["task.instruction='Unclosed"], "Cannot parse the argument that sets 'task.instruction'"),
        (["task.instruction='Use ${name}'"], "belongs in a file"),
        (["decoder=openai"], "optimizer=ape"),
        (["black_box=openai"], "OPENAI_API_KEY is not set"),
        (["hydra/launcher=submitit_slurm"], "needs -m"),
    ],
)
def test_an_invalid_argument_gets_one_line_that_names_it(arguments, expected):
    process = run_in_process(*arguments)
    assert process.returncode == 1
    assert expected in process.stderr
    assert len(process.stderr.splitlines()) == 1


@pytest.mark.parametrize("arguments", [["--help"], ["dry_run=true"], ["optimizer.latent_dim=x"]])
def test_help_errors_and_dry_runs_import_no_model_library(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "acing_cli", *arguments]
    import_log = subprocess.run(command, capture_output=True, text=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in import_log.splitlines()}
    assert "hydra" in imported
    assert not imported & {"torch", "transformers", "wandb", "openai"}


def test_a_dry_run_sends_and_writes_nothing_and_prints_the_plan(server, tmp_path):
    arguments = build_remote_arguments(server, write_tickets(tmp_path / "t.csv", 300))
    output = run_in_process(*arguments, *PRICES, "budget.usd=2", "dry_run=true").stdout
    for expected in ("<the instruction>\n\n    Input: Please help", "To the decoder", "$2.00"):
        assert expected in output
    assert server.requests == 0
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


def test_a_users_optimizer_and_metric_load_from_their_directories(server, tmp_path):
    (tmp_path / "mine" / "optimizer").mkdir(parents=True)
    (tmp_path / "mine" / "optimizer" / "guess.yaml").write_text(
        "_target_: guess.Guess\nskill: 100\n"
    )
    (tmp_path / "mine" / "guess.py").write_text(
        "from acing_cli import Optimizer\n"
        "class Guess(Optimizer):\n"
        "    draws = 'text'\n"
        "    skill: int\n"
        "    def search(self, env):\n"
        "        env.score([f'Use skill {self.skill}.'])\n"
    )
    (tmp_path / "metrics.py").write_text(
        "def score_half(answer, target):\n    return (answer == target) / 2\n"
    )
    arguments = build_remote_arguments(server, write_tickets(tmp_path / "t.csv"))
    user_code = ["optimizer=guess", "task.metric=metrics:score_half", "--config-dir", "mine"]
    assert "Test score  0.50" in run_acing(*arguments, *user_code).stdout


@pytest.mark.parametrize("name", ["données.csv", "tickets (1).csv", "Sam's, final [2].csv"])
def test_file_and_column_names_need_no_inner_quotes(name, tmp_path):
    rows = "".join(f"texte {n},内容 {n},{n % 2}\n" for n in range(30))
    (tmp_path / name).write_text(f"Größe (cm),内容,target\n{rows}")
    arguments = ["task=file", f"task.path={name}", "dry_run=true"]
    assert "内容: 内容 " in run_in_process(*arguments, "task.input=[Größe (cm),内容]").stdout
    assert (
        "2 cells: 2 to run" in run_in_process("-m", *arguments, "task.input=Größe (cm),内容").stdout
    )
