"""The general path: padded batches through transformers' own forward pass, for any architecture."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from acing_cli.models.local.padded_batches import CausalBatch, EncoderDecoderBatch
from acing_cli.models.local.sampling import create_sampler, select_tokens
from acing_cli.models.local.sequences import Detokenizer, Generation, GenerationRequest


@torch.inference_mode()
def generate_batch(
    model: Any, tokenizer: Any, requests: Sequence[GenerationRequest]
) -> list[Generation]:
    """A finished row leaves the batch. Requests with soft tokens must be of equal length."""
    inputs = _pad_tokens(model, tokenizer, [request.token_ids for request in requests])
    if soft_tokens := [r.soft_tokens for r in requests if r.soft_tokens is not None]:
        text = model.get_input_embeddings()(inputs["input_ids"])
        soft = torch.from_numpy(np.stack(soft_tokens)).to(text.dtype).to(text.device)
        embeddings = torch.cat([soft, text], dim=1)
        mask = inputs["attention_mask"].new_ones(embeddings.shape[:2])
        inputs = {"inputs_embeds": embeddings, "attention_mask": mask}
    batch: EncoderDecoderBatch | CausalBatch
    if model.config.is_encoder_decoder:
        batch = EncoderDecoderBatch(model, inputs)
    else:
        batch = CausalBatch(model, inputs, max(request.max_new_tokens for request in requests))
    detokenizer = Detokenizer(tokenizer, model)
    samplers = [create_sampler(request, model.device) for request in requests]
    generations = [Generation() for _ in requests]
    rows = list(range(len(requests)))
    while True:
        tokens = select_tokens(batch.compute_logits(), [samplers[row] for row in rows])
        are_running = [
            not detokenizer.append_token(generations[row], token, requests[row])
            for row, token in zip(rows, tokens.tolist(), strict=True)
        ]
        if not (slots := _compact_slots(are_running)):
            return generations
        if len(slots) < len(rows):
            batch.select_rows(torch.tensor(slots, device=tokens.device))
            rows = [rows[slot] for slot in slots]
        batch.append_tokens(tokens[slots, None])


@torch.inference_mode()
def compute_log_probability(
    model: Any, tokenizer: Any, prompts: Sequence[list[int]], continuations: Sequence[list[int]]
) -> float:
    """The summed log probability that a causal model follows each prompt with its continuation."""
    step_count = max(map(len, continuations))
    batch = CausalBatch(model, _pad_tokens(model, tokenizer, prompts), step_count)
    total = 0.0
    for step in range(step_count):
        scores = batch.compute_logits().float().log_softmax(dim=-1)
        total += sum(scores[i, row[step]].item() for i, row in enumerate(continuations) if row)
        if slots := _compact_slots([len(row) > step + 1 for row in continuations]):
            batch.select_rows(torch.tensor(slots, device=scores.device))
            continuations = [continuations[slot] for slot in slots]
            tokens = [[row[step]] for row in continuations]
            batch.append_tokens(torch.tensor(tokens, device=scores.device))
    return total


def _pad_tokens(model: Any, tokenizer: Any, rows: Sequence[Sequence[int]]) -> dict[str, Tensor]:
    side = "right" if model.config.is_encoder_decoder else "left"
    padded = tokenizer.pad({"input_ids": list(rows)}, return_tensors="pt", padding_side=side)
    return dict(padded.to(model.device))


def _compact_slots(are_running: list[bool]) -> list[int]:
    """The running slots, with the last ones moved into the gaps so that few rows are copied."""
    count = sum(are_running)
    tail = [slot for slot in range(count, len(are_running)) if are_running[slot]]
    return [slot if are_running[slot] else tail.pop() for slot in range(count)]
