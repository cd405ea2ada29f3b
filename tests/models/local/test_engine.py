"""The decode engine against stock transformers, on tiny models with random weights."""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

from acing_cli.models.local.engine import cuda_graphs, factory, self_check, step_runner
from acing_cli.models.local.engine.cache_allocator import CacheAllocator
from acing_cli.models.local.engine.decode_engine import DecodeEngine
from acing_cli.models.local.engine.step_runner import StepRunner
from acing_cli.models.local.engine.transformer import SUPPORTED_MODEL_TYPES, PackedTransformer
from acing_cli.models.local.kernels import int8_linear, packed_linear
from acing_cli.models.local.sequences import Detokenizer, GenerationRequest

pytestmark = pytest.mark.slow
VOCABULARY_SIZE = 96
HIDDEN_SIZE = 128
END_TOKEN = 2
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]


class NumberTokenizer:
    eos_token_id = END_TOKEN

    def decode(self, tokens, skip_special_tokens):
        return " ".join(map(str, tokens))


def build_model(model_type="llama", device="cpu", dtype=torch.float32, **settings):
    torch.manual_seed(0)
    defaults = {
        "vocab_size": VOCABULARY_SIZE,
        "hidden_size": HIDDEN_SIZE,
        "intermediate_size": 256,
        "num_hidden_layers": 4,  # SmolLM3's fourth layer has no rotary embedding
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 32,
        "initializer_range": 0.1,
        "max_position_embeddings": 1024,
        "sliding_window": None,
        "bos_token_id": 1,
        "eos_token_id": END_TOKEN,
        "pad_token_id": 0,
    }
    config = transformers.AutoConfig.for_model(model_type, **defaults | settings)
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for parameter in model.parameters():
        if parameter.ndim == 1:  # norms start at one and biases at zero, which would hide errors
            parameter += 0.2 * torch.randn_like(parameter)
    return model.to(device, dtype)


def build_requests(count, seed=0, **settings):
    """Prompts with shared prefixes, repeats, soft tokens, and lengths across several steps."""
    rng = random.Random(seed)
    prefixes = [rng.choices(range(3, VOCABULARY_SIZE), k=length) for length in (0, 21, 70, 600)]
    requests = []
    for index in range(count):
        suffix = rng.choices(range(3, VOCABULARY_SIZE), k=rng.randint(1, 20))
        soft_tokens = None
        if index % 4 == 3:
            soft_tokens = np.random.default_rng(index).normal(size=(5, HIDDEN_SIZE))
        token_ids = rng.choice(prefixes) + suffix
        requests.append(
            GenerationRequest(
                token_ids, rng.randint(1, 12), soft_tokens=soft_tokens, seed=index, **settings
            )
        )
    return [*requests, requests[0]]


def generate_with_stock(model, request):
    embeddings = model.get_input_embeddings()(torch.tensor(request.token_ids, device=model.device))
    if request.soft_tokens is not None:
        embeddings = torch.cat([torch.from_numpy(request.soft_tokens).to(embeddings), embeddings])
    mask = torch.ones(1, len(embeddings), device=model.device)
    return model.generate(
        inputs_embeds=embeddings[None], attention_mask=mask, max_new_tokens=request.max_new_tokens
    )[0].tolist()


def generate_tokens(engine, requests, batch_size=5):
    return [future.result(120).tokens for future in engine.submit_requests(requests, batch_size)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("model_type", sorted(SUPPORTED_MODEL_TYPES))
def test_the_engine_generates_what_stock_transformers_does(model_type, device):
    model = build_model(model_type, device)
    requests = build_requests(12)
    expected = [generate_with_stock(model, request) for request in requests]
    engine = factory.create_engine(model, NumberTokenizer())
    assert generate_tokens(engine, requests) == expected
    assert generate_with_stock(model, requests[0]) == expected[0]  # with the fused weights


@pytest.mark.parametrize(
    "rope",
    [
        {"rope_type": "linear", "factor": 2.0},
        {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256},
        {
            "rope_type": "llama3",
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 128,
        },
    ],
)
def test_scaled_rotary_embeddings_match_stock_transformers(rope):
    model = build_model(rope_parameters=rope | {"rope_theta": 10_000.0})
    requests = build_requests(3)
    expected = [generate_with_stock(model, request) for request in requests]
    assert generate_tokens(factory.create_engine(model, NumberTokenizer()), requests) == expected


@pytest.mark.parametrize(
    "settings",
    [
        {"model_type": "gemma"},
        {"model_type": "mistral", "sliding_window": 16},
        {"hidden_act": "gelu"},
        {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 10_000.0}},
    ],
)
def test_other_architectures_are_left_to_the_general_path(settings):
    assert factory.create_engine(build_model(**settings), NumberTokenizer()) is None


@pytest.mark.parametrize(
    ("device", "dtype"),
    [
        ("cpu", "float32"),
        ("cpu", "bfloat16"),
        ("cpu", "int8"),
        pytest.param("cuda", "float16", marks=needs_cuda),
        pytest.param("cuda", "bfloat16", marks=needs_cuda),
    ],
)
@pytest.mark.parametrize("temperature", [0.0, 0.9])
def test_concurrent_calls_do_not_change_each_others_tokens(device, dtype, temperature):
    if dtype == "int8" and not int8_linear.is_available():
        pytest.skip("this processor has no int8 kernels")
    model = build_model(device=device, dtype=getattr(torch, dtype.replace("int8", "float32")))
    if dtype == "int8":
        int8_linear.quantize_linear_layers(model)
    elif dtype == "float32":
        packed_linear.pack_linear_layers(model)
    calls = [build_requests(8, seed, temperature=temperature, top_p=0.9) for seed in range(4)]
    engine = factory.create_engine(model, NumberTokenizer())
    expected = [generate_tokens(engine, requests) for requests in calls]
    with ThreadPoolExecutor(len(calls)) as pool:
        assert list(pool.map(lambda requests: generate_tokens(engine, requests), calls)) == expected


@pytest.mark.parametrize("is_invariant", [True, False])
def test_calls_share_steps_only_on_batch_invariant_kernels(is_invariant, monkeypatch):
    monkeypatch.setattr(PackedTransformer, "is_batch_invariant", lambda *_: is_invariant)
    engine = factory.create_engine(build_model(), NumberTokenizer())
    request = GenerationRequest([5, 6, 7], max_new_tokens=200, temperature=1e-3)
    [tokens] = generate_tokens(engine, [request])
    step_count = engine.step_count
    assert step_count == len(tokens) > 20
    futures = [future for _ in range(4) for future in engine.submit_requests([request], 1)]
    assert [future.result(120).tokens for future in futures] == [tokens] * 4
    assert (engine.step_count < 5 * step_count) == is_invariant


def test_padded_steps_that_are_read_one_step_late_match_stock_transformers():
    model = build_model()
    requests = build_requests(24)
    expected = [generate_with_stock(model, request) for request in requests]
    stopping = [replace(r, is_finished=lambda text: text.count(" ") == 2) for r in requests]
    transformer = PackedTransformer(model, capacity=900, slot_count=4)
    static = cuda_graphs.StaticShapeRunner(transformer, capture=lambda function: function)
    transformer.compute_logits = static.compute_logits
    engine = DecodeEngine(StepRunner(transformer), Detokenizer(NumberTokenizer()), read_lag=1)
    assert generate_tokens(engine, requests) == expected
    assert generate_tokens(engine, stopping) == [tokens[:3] for tokens in expected]


def test_the_split_k_settings_are_restored():
    matmul = torch.backends.cuda.matmul
    with cuda_graphs.disable_split_k():
        assert not matmul.allow_fp16_reduced_precision_reduction_split_k
        assert not matmul.allow_bf16_reduced_precision_reduction_split_k
    assert matmul.allow_fp16_reduced_precision_reduction
    assert matmul.allow_bf16_reduced_precision_reduction_split_k


def test_a_prefix_is_encoded_once_across_calls():
    engine = factory.create_engine(build_model(), NumberTokenizer())
    prefix = list(range(3, 83))
    for first_token in (10, 20):
        requests = [GenerationRequest([*prefix, first_token + i, 5], 1) for i in range(6)]
        for future in engine.submit_requests(requests, 4, keeps_prefixes=True):
            future.result(120)
    assert engine.token_count == len(prefix) + 12 * 2


@pytest.mark.parametrize("device", DEVICES)
def test_a_small_cache_changes_no_token(device, monkeypatch):
    model = build_model(device=device)
    requests = build_requests(24)
    expected = generate_tokens(factory.create_engine(model, NumberTokenizer()), requests)
    monkeypatch.setattr(factory, "MAX_CACHE_TOKENS", max(r.max_length for r in requests))
    assert generate_tokens(factory.create_engine(model, NumberTokenizer()), requests) == expected


def test_a_failed_step_fails_its_calls_and_later_calls_succeed():
    engine = factory.create_engine(build_model(), NumberTokenizer())
    requests = build_requests(4)
    expected = generate_tokens(engine, requests)
    with pytest.raises(IndexError):
        generate_tokens(engine, [*requests, GenerationRequest([VOCABULARY_SIZE], 3)])
    assert generate_tokens(engine, requests) == expected


def test_cancelled_requests_free_the_engine():
    engine = factory.create_engine(build_model(), NumberTokenizer())
    requests = build_requests(2)
    for future in engine.submit_requests([GenerationRequest([5, 6, 7], 200)] * 50, 1):
        future.cancel()
    assert all(generate_tokens(engine, requests))
    assert engine.step_count < 200


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_self_check_passes_a_correct_engine_and_fails_a_wrong_one(dtype, monkeypatch):
    def check_engine(reference):
        runner = StepRunner(PackedTransformer(build_model(dtype=dtype), 1000, slot_count=4))
        engine = DecodeEngine(runner, Detokenizer(NumberTokenizer()), read_lag=1)
        self_check.check_engine(reference, runner, engine)

    check_engine(build_model(dtype=dtype))
    with pytest.raises(ArithmeticError, match="logits differ"):
        check_engine(build_model(dtype=dtype, num_hidden_layers=3))
    monkeypatch.setattr(step_runner, "select_tokens", lambda logits, _: logits.argmin(dim=-1))
    with pytest.raises(ArithmeticError, match="tokens differ"):
        check_engine(build_model(dtype=dtype))


@needs_cuda
def test_a_gpu_engine_that_disagrees_with_transformers_is_not_used(monkeypatch, caplog):
    model = build_model(device="cuda")
    monkeypatch.setattr(self_check, "MAX_LOGIT_ERROR", -1)
    assert factory.create_engine(model, NumberTokenizer()) is None
    assert "runs without CUDA graphs" in caplog.text


@pytest.mark.parametrize("seed", range(20))
def test_allocated_rows_hold_the_right_prefix_and_are_never_shared_otherwise(seed):
    rng = random.Random(seed)
    allocator = CacheAllocator(capacity=40)
    contents = {}
    running = []
    for _ in range(200):
        prompt = tuple(rng.choices(range(2), k=rng.randint(1, 12)))
        sequence = (*prompt, *[object() for _ in range(rng.randint(0, 4))])
        allocation = allocator.allocate_rows(len(sequence), prompt)
        assert allocation or running
        if allocation:
            for position in range(allocation.reused_count, len(sequence)):
                contents[allocation.cache_indices[position]] = sequence[: position + 1]
            running.append((sequence, allocation.cache_indices))
        for tokens, cache_indices in running:
            prefixes = [tokens[: position + 1] for position in range(len(tokens))]
            assert [contents[index] for index in cache_indices] == prefixes
        if not allocation or rng.random() < 0.4:
            allocator.release_rows(running.pop(rng.randrange(len(running)))[1])
