import numpy as np
import pytest
import torch
from support import SMALL_DECODER

from acing_cli import LocalBlackBox
from acing_cli.models.local import loading
from acing_cli.models.local.kernels import int8_linear

pytestmark = pytest.mark.slow
needs_int8 = pytest.mark.skipif(not int8_linear.is_available(), reason="no FBGEMM here")
TEXT = "\nInput: hot\nOutput: cold\n\nInput: up\nOutput: down\n\nThe instruction was to"
CITIES = ["Oslo", "Rio de Janeiro", "Rome", "Kuala Lumpur", "Lima", "Addis Ababa"]


def get_replies(black_box, texts):
    requests = [black_box.build_request([{"role": "user", "content": text}]) for text in texts]
    return [reply for _, reply in sorted(black_box.generate_replies(requests))]


@needs_int8
def test_int8_keeps_the_decoders_predictions_close():
    def compute_log_probabilities(dtype):
        loaded = loading.load_model(SMALL_DECODER, "cpu", dtype)
        logits = loaded.model(**loaded.tokenizer(TEXT, return_tensors="pt")).logits
        return logits.log_softmax(dim=-1)

    exact = compute_log_probabilities("float32")
    quantized = compute_log_probabilities("int8")
    assert 0 < (exact.exp() * (exact - quantized)).sum(dim=-1).mean() < 0.1


@needs_int8
def test_int8_handles_an_outlier_channel():
    torch.manual_seed(0)
    layers = torch.nn.Sequential(torch.nn.Linear(256, 64))
    rows = torch.randn(8, 256)
    rows[:, 3] = 100
    layers[0].weight.data[:, 3] = 0
    expected = layers(rows)
    int8_linear.quantize_linear_layers(layers)
    assert (layers(rows) - expected).norm() < 0.1 * expected.norm()


def test_an_int8_black_box_mostly_agrees_and_has_its_own_keys():
    exact = LocalBlackBox(dtype="float32", max_tokens=8)
    quantized = LocalBlackBox(dtype="int8", max_tokens=8)
    texts = [
        f"Name the destination city.\n\nInput: From Paris to {city}\nOutput:" for city in CITIES
    ] * 6 + ["Write a story."]
    thread_count = torch.get_num_threads()
    actual = get_replies(quantized, texts)
    assert np.mean([a == b for a, b in zip(actual, get_replies(exact, texts), strict=True)]) > 0.8
    assert (actual[-1].finish, actual[-1].output_tokens) == ("truncated", 8)
    assert quantized.address != exact.address
    assert torch.get_num_threads() == thread_count


@pytest.mark.skipif(not int8_linear.has_vnni(), reason="only FBGEMM runs here")
@pytest.mark.filterwarnings("ignore:torch.quantize_per_tensor")
def test_both_int8_kernels_give_the_same_numbers(monkeypatch):
    torch.manual_seed(0)
    layer = torch.nn.Linear(2048, 96)
    rows = torch.randn(4, 64, 2048)
    expected = int8_linear.Int8Linear(layer, int8_linear.ActivationQuantizer())(rows)
    monkeypatch.setattr(int8_linear, "has_vnni", lambda: False)
    actual = int8_linear.Int8Linear(layer, int8_linear.ActivationQuantizer())(rows)
    assert torch.equal(actual, expected)
