"""The baseline of the benchmarks: stock transformers, used as the papers' code uses it."""

from collections.abc import Sequence
from itertools import batched
from typing import Any

import torch

from acing_cli import Run
from acing_cli.core.hashing import derive_rng
from acing_cli.models.hub import ModelFiles
from acing_cli.models.local import metadata
from acing_cli.models.soft_decoder import SoftPrompts
from acing_cli.search import proposal_prompts


def build_soft_prompts(run: Run, count: int) -> SoftPrompts:
    """Uniform latents before the exemplars of the run's task."""
    problem = run.make_plans()[0].problem
    exemplars = proposal_prompts.choose_exemplars(problem, run.seed)
    text = proposal_prompts.build_completion_prompt(problem, exemplars)
    return SoftPrompts(derive_rng(run.seed).random((count, 10)), text, run.seed, 5)


def load_stock_model(name: str, dtype: torch.dtype | None = None) -> Any:
    """By default in the fastest dtype that stock transformers has on this processor."""
    capabilities = torch.cpu.get_capabilities()
    has_bfloat16 = capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")
    dtype = dtype or (torch.bfloat16 if has_bfloat16 else torch.float32)
    with metadata.translate_load_errors(name):
        directory = ModelFiles(name).download()
        model = metadata.get_model_class(name).from_pretrained(directory, dtype=dtype)
    model.generate(torch.ones(1, 2).long(), attention_mask=torch.ones(1, 2), max_new_tokens=1)
    return model


@torch.inference_mode()
def decode_one_at_a_time(model: Any, tokenizer: Any, prompts: SoftPrompts) -> list[str]:
    """One `generate` call of up to 64 tokens for each latent."""
    texts = []
    for rows in prompts.embed(model.get_input_embeddings(), tokenizer)[:, None]:
        mask = torch.ones(rows.shape[:2], device=rows.device)
        tokens = model.generate(
            inputs_embeds=rows, attention_mask=mask, max_new_tokens=64, do_sample=False
        )
        texts.append(tokenizer.decode(tokens[0], skip_special_tokens=True))
    return texts


def generate_in_batches(
    model: Any, tokenizer: Any, prompts: Sequence[list[int]], batch_size: int, max_tokens: int
) -> list[str]:
    """Greedy replies, from one `generate` call for each batch."""
    texts = []
    for rows in batched(prompts, batch_size):
        batch = tokenizer.pad({"input_ids": list(rows)}, return_tensors="pt")
        tokens = model.generate(**batch, max_new_tokens=max_tokens, do_sample=False)
        prompt_length = 0 if model.config.is_encoder_decoder else batch.input_ids.shape[1]
        texts += tokenizer.batch_decode(tokens[:, prompt_length:], skip_special_tokens=True)
    return texts
