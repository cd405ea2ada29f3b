"""A comparison of a new engine with transformers' forward pass, on the same weights."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from acing_cli.models.local.engine.decode_engine import DecodeEngine
from acing_cli.models.local.engine.scheduler import Job, Scheduler, SequenceState
from acing_cli.models.local.engine.step_runner import StepRunner
from acing_cli.models.local.sequences import GenerationRequest

PROMPT_LENGTH = 80
GENERATED_TOKEN_COUNT = 6
MAX_LOGIT_ERROR = 0.1  # relative; half precision rounds far less
MAX_TOKEN_SHORTFALL = 0.5  # below the largest logit, in standard deviations of the logits


@torch.no_grad()
def check_engine(model: Any, runner: StepRunner, engine: DecodeEngine) -> None:
    """Raise unless the idle `engine` agrees with `model`, up to rounding."""
    prompt = [index % model.config.vocab_size for index in range(PROMPT_LENGTH)]
    _check_logits(model, runner, prompt)
    _check_generation(model, engine, prompt)


def _check_logits(model: Any, runner: StepRunner, prompt: list[int]) -> None:
    """The prompt takes two steps, so the second reads the cache."""
    scheduler = Scheduler(runner.transformer.capacity, 1, len(prompt) - 1)
    scheduler.jobs.append(job := Job(batch_size=1, keeps_prefixes=False))
    job.waiting.append(SequenceState(GenerationRequest(prompt, max_new_tokens=1), job))
    [sequence] = scheduler.admit_sequences(can_mix_jobs=False)
    runner.start_sequence(sequence)
    runner.compute_logits(scheduler.schedule_step())
    actual = runner.compute_logits(scheduler.schedule_step())[0].float()
    expected = _compute_reference_logits(model, prompt)[-1]
    error = ((actual - expected).norm() / expected.norm()).item()
    if not error <= MAX_LOGIT_ERROR:
        raise ArithmeticError(f"the engine's logits differ from transformers' by {error:.0%}.")


def _check_generation(model: Any, engine: DecodeEngine, prompt: list[int]) -> None:
    """Two greedy rows that share a prefix run beside a sampled row with soft tokens."""
    requests = [GenerationRequest(row, GENERATED_TOKEN_COUNT) for row in (prompt, prompt[:-20])]
    soft_tokens = np.ones((1, model.config.hidden_size))
    sampled = GenerationRequest(prompt, 2, soft_tokens=soft_tokens, temperature=1.0, top_p=0.9)
    generations = [future.result() for future in engine.submit_requests([*requests, sampled], 3)]
    for request, generation in zip(requests, generations, strict=False):
        logits = _compute_reference_logits(model, [*request.token_ids, *generation.tokens[:-1]])
        for row, token in zip(logits[request.prompt_length - 1 :], generation.tokens, strict=True):
            if not row.max() - row[token] <= MAX_TOKEN_SHORTFALL * row.std():
                raise ArithmeticError("the engine's tokens differ from transformers'.")


def _compute_reference_logits(model: Any, token_ids: list[int]) -> Tensor:
    return model(torch.tensor([token_ids], device=model.device)).logits[0].float()
