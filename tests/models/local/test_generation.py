"""The general path and the sampler, against stock transformers."""

import numpy as np
import pytest
import torch
import transformers
from support import SMALL_DECODER

from acing_cli import AcingError
from acing_cli.models.local import batch_sizing, metadata, sampling
from acing_cli.models.local.generation import generate_batch
from acing_cli.models.local.sequences import GenerationRequest

pytestmark = pytest.mark.slow
COMMON = {"vocab_size": 49152, "max_position_embeddings": 64, "bos_token_id": 1, "eos_token_id": 2}
SETTINGS = {
    "bart": {
        "d_model": 16,
        "encoder_layers": 1,
        "decoder_layers": 1,
        "init_std": 1.0,
        "forced_eos_token_id": None,
    },
    "gpt_neo": {
        "hidden_size": 16,
        "num_layers": 1,
        "window_size": 8,
        "initializer_range": 1.0,
        "attention_types": [[["local"], 1]],
    },
    "gpt2": {"n_embd": 16, "n_layer": 1, "n_head": 2, "initializer_range": 1.0},
}
PROMPTS = [[*range(9, 49), *[7] * count] for count in (2, 9)]


def build_model(model_type):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **COMMON, **SETTINGS[model_type])
    if model_type != "bart":
        return transformers.AutoModelForCausalLM.from_config(config).eval()
    model = transformers.BartForConditionalGeneration(config).eval()
    model.generation_config.forced_bos_token_id = 1
    return model


@pytest.mark.parametrize("model_type", SETTINGS)
def test_the_general_path_generates_what_stock_transformers_does(model_type):
    model = build_model(model_type)
    requests = [GenerationRequest(prompt, 4) for prompt in PROMPTS]
    generations = generate_batch(model, metadata.load_tokenizer(SMALL_DECODER), requests)
    for prompt, generation in zip(PROMPTS, generations, strict=True):
        expected = model.generate(torch.tensor([prompt]), max_new_tokens=4 + (model_type == "bart"))
        assert generation.tokens == expected[0, -4:].tolist()


def test_the_general_path_takes_soft_tokens():
    model = build_model("gpt2")
    soft_tokens = np.random.default_rng(0).normal(size=(3, 5, 16)).astype(np.float32)
    requests = [
        GenerationRequest([7, 8], 2 + row, soft_tokens=soft_tokens[row]) for row in range(3)
    ]
    generations = generate_batch(model, metadata.load_tokenizer(SMALL_DECODER), requests)
    text = model.get_input_embeddings()(torch.tensor([7, 8]))
    for request, generation in zip(requests, generations, strict=True):
        embeddings = torch.cat([torch.from_numpy(request.soft_tokens), text])[None]
        expected = model.generate(inputs_embeds=embeddings, max_new_tokens=request.max_new_tokens)
        assert generation.tokens == expected[0].tolist()


def test_the_general_path_encodes_a_shared_prefix_once():
    model = build_model("gpt2")
    token_counts = []
    model.get_input_embeddings().register_forward_hook(
        lambda module, inputs, output: token_counts.append(inputs[0].numel())
    )
    requests = [GenerationRequest([*range(9, 49), token], 1) for token in range(50, 56)]
    generate_batch(model, metadata.load_tokenizer(SMALL_DECODER), requests)
    assert sum(token_counts) == 40 + 6


def test_a_batch_that_runs_out_of_memory_is_halved():
    def process(rows, max_rows):
        if rows.stop - rows.start > max_rows:
            raise torch.OutOfMemoryError
        return list(range(rows.start, rows.stop))

    model = build_model("gpt2")
    batches = batch_sizing.map_batches(model, [10] * 5, 8, lambda rows: process(rows, 2))
    assert list(batches) == [[0, 1], [2, 3], [4]]
    with pytest.raises(AcingError, match="one prompt of 10 tokens"):
        list(batch_sizing.map_batches(model, [10] * 5, 8, lambda rows: process(rows, 0)))


@pytest.mark.parametrize("scale", [0.5, 8], ids=["wide nucleus", "narrow nucleus"])
def test_sampling_draws_from_the_stock_nucleus(scale):
    logits = scale * torch.randn(4, 9000, generator=torch.Generator().manual_seed(0))
    stock = transformers.TopPLogitsWarper(0.95)(None, logits / 0.9).softmax(dim=-1)
    assert ((stock > 0).sum(dim=1).min() > sampling.TYPICAL_NUCLEUS_SIZE) == (scale < 1)
    probabilities, tokens = stock.sort(descending=True)
    for first_seed in range(0, 80, 4):
        seeds = range(first_seed, first_seed + 4)
        ranks = [
            row.multinomial(1, generator=torch.Generator().manual_seed(seed))
            for row, seed in zip(probabilities, seeds, strict=True)
        ]
        samplers = [sampling.Sampler(0.9, 0.95, torch.Generator().manual_seed(s)) for s in seeds]
        expected = tokens.gather(1, torch.stack(ranks))[:, 0]
        assert sampling.select_tokens(logits, samplers).equal(expected)
