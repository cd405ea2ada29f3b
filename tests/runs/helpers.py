"""Scripted optimisers and models for the tests of runs."""

from server import LABELS
from support import build_remote_run, make_tickets

from acing_cli import ListTask, Optimizer

USER_INSTRUCTION = "Route it, with skill 30."


class Nominate(Optimizer):
    """Scores one instruction and declares it the winner, whatever its score."""

    draws = "nothing"
    instruction: str

    def search(self, env):
        env.score([self.instruction])
        env.nominate(self.instruction)


def build_task(rows=None, **settings):
    defaults = {"instruction": USER_INSTRUCTION, "split": "stratified"}
    return ListTask(examples=rows or make_tickets(), **defaults | settings)


def execute_with_winner(server, directory, winner, task=None, **overrides):
    optimizer = Nominate(instruction=winner)
    run = build_remote_run(
        server, directory, task=task or build_task(), optimizer=optimizer, **overrides
    )
    return run.execute()


def get_ticket_label(text):
    return LABELS[int(text.rpartition("ticket ")[2].split()[0]) % 3]
