import pytest
from tasks.helpers import load_task

from acing_cli import ListTask
from acing_cli.search.proposal_prompts import build_chat_prompt, build_completion_prompt


@pytest.mark.parametrize("build_prompt", [build_chat_prompt, build_completion_prompt])
def test_decoder_gets_inputs_and_rubric_without_empty_outputs(build_prompt):
    rows = [{"input": f"question {index}"} for index in range(30)]
    problem = load_task(ListTask(examples=rows, target=None, metric="judge", rubric="Be polite."))
    text = build_prompt(problem, problem.splits.exemplars[:2])
    assert f"Input: {problem.splits.exemplars[0].input}" in text
    assert "Be polite." in text
    assert "Output:" not in text
