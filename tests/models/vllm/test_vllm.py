"""The server here checks requests as vLLM 0.36 does, and really decodes them with transformers.

The tests of the engine itself run where vLLM is installed, and those of a real server where
ACING_VLLM_URL names one that serves the small decoder in float32.
"""

import base64
import io
import os
from importlib.util import find_spec

import numpy as np
import pytest
import torch
import transformers
from server import Server, build_error
from support import SMALL_DECODER, build_remote_run, get_deterministic_fields, read_journal

from acing_cli import (
    AcingError,
    Budget,
    Instinct,
    LocalBlackBox,
    LocalDecoder,
    RandomSearch,
    VllmBlackBox,
    VllmDecoder,
    VllmServerDecoder,
)
from acing_cli.models.local import loading
from acing_cli.models.soft_decoder import SoftPrompts
from acing_cli.models.stop_rules import FirstSentence
from acing_cli.models.vllm.embeddings import load_embedding_table

pytestmark = pytest.mark.slow
SETTINGS = {"model": SMALL_DECODER, "max_new_tokens": 6}
LOCAL = LocalDecoder(**SETTINGS, dtype="float32", device="cpu")
FIELDS = {
    *("model", "prompt", "prompt_embeds", "max_tokens", "temperature", "top_p", "top_k", "min_p"),
    *("repetition_penalty", "seed", "stop", "include_stop_str_in_output"),
}
TEXT = "\nInput: hot\nOutput: cold\n\nThe instruction was to"
PROMPTS = SoftPrompts(np.random.default_rng(0).random((3, 10)) * 3, TEXT, 0, 5)
ENGINE = {
    "dtype": "float32",
    "max_model_len": 1024,
    "gpu_memory_utilization": 0.2,
    "engine_arguments": {"enforce_eager": True, "max_num_seqs": 16, "kv_cache_memory_bytes": 10**9},
}


class Completions(Server):
    def __init__(self, **options):
        super().__init__(model=self.complete, **options)
        self.real = LOCAL.load_model().model
        self.tokenizer = LOCAL.load_model().tokenizer

    def complete(self, body):
        assert set(body) <= FIELDS
        assert len(body["stop"]) <= 4
        assert -(2**63) <= body["seed"] < 2**63
        if "prompt" in body:
            rows = self.real.get_input_embeddings()(torch.tensor(body["prompt"]))
        else:
            content = base64.b64decode(body["prompt_embeds"], validate=True)
            rows = torch.load(io.BytesIO(content), weights_only=True)
        assert rows.shape[1:] == (self.real.config.hidden_size,)
        with self.lock:
            tokens = self.real.generate(
                inputs_embeds=rows[None], max_new_tokens=body["max_tokens"]
            )[0]
        text = self.tokenizer.decode(tokens, skip_special_tokens=True)
        usage = {"prompt_tokens": len(rows), "completion_tokens": len(tokens)}
        return 200, {"choices": [{"text": text, "finish_reason": "length"}], "usage": usage}, {}


def build_decoder(url):
    return VllmServerDecoder(**SETTINGS, base_url=url, retry_wait=0)


def run_search(server, output_directory, decoder, **parts):
    defaults = {"optimizer": RandomSearch(batch_size=2), "budget": Budget(queries=9, draws=4)}
    return build_remote_run(server, output_directory, decoder=decoder, **defaults | parts).execute()


def read_decodes(output_directory):
    return [
        record["instructions"]
        for record in read_journal(output_directory)
        if record["kind"] == "decode"
    ]


def test_a_server_writes_what_the_local_decoder_does_through_faults_and_a_resume(server, tmp_path):
    local = run_search(server, tmp_path / "local", LOCAL)
    with Completions(failure_rate=0.3, seed=1) as vllm:
        result = run_search(server, tmp_path / "served", build_decoder(vllm.url))
        assert read_decodes(tmp_path / "served") == read_decodes(tmp_path / "local")
        assert result["usage"]["requests"] == local["usage"]["requests"] + 4 + 1  # and the probe
        assert result["usage"]["failed_requests"] > 0
        (tmp_path / "served" / "result.json").unlink()
        sent = vllm.requests
        assert get_deterministic_fields(
            run_search(server, tmp_path / "served", build_decoder(vllm.url))
        ) == get_deterministic_fields(result)
        assert vllm.requests == sent


def test_a_cap_covers_the_servers_draws(server, tmp_path):
    same = (200, {"choices": [{"text": " repeat it.", "finish_reason": "stop"}]}, {})
    with Server(model=lambda body: same) as vllm:
        parts = {"optimizer": RandomSearch(batch_size=50), "budget": Budget(requests=160)}
        result = run_search(server, tmp_path, build_decoder(vllm.url), **parts)
        assert result["usage"]["draws"] > 10
        assert vllm.requests + server.requests <= 160
    assert result["stop_reason"].startswith("budget.requests")


def test_a_server_without_prompt_embeddings_stops_the_run_at_its_probe(server, tmp_path):
    refusal = build_error(400, "You must set `--enable-prompt-embeds` to input `prompt_embeds`.")
    with Server(model=lambda body: refusal) as vllm, pytest.raises(AcingError, match="that flag"):
        run_search(server, tmp_path, build_decoder(vllm.url))
    assert server.requests == 1


def test_a_method_that_needs_hidden_states_is_refused_before_anything_is_sent(server, tmp_path):
    with pytest.raises(AcingError, match="hidden states"):
        run_search(server, tmp_path, build_decoder(server.url), optimizer=Instinct())
    assert server.requests == 0


@pytest.mark.parametrize("kind", ["safetensors", "bin"])
def test_the_client_reads_only_the_embeddings_and_scales_them_as_the_model_does(kind, tmp_path):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "vocab_size": 50}
    model = transformers.Gemma2ForCausalLM(transformers.Gemma2Config(**sizes))
    model.save_pretrained(tmp_path)
    if kind == "bin":
        (tmp_path / "model.safetensors").unlink()
        torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    tokens = torch.arange(5)
    assert torch.equal(
        load_embedding_table(str(tmp_path))(tokens), model.get_input_embeddings()(tokens)
    )
    assert not loading.find_loaded_model(str(tmp_path), "auto", "auto")


@pytest.mark.skipif(bool(find_spec("vllm")), reason="vLLM is installed")
def test_without_the_extra_the_error_names_it():
    with pytest.raises(AcingError, match=r"\[vllm\]"):
        VllmDecoder(**SETTINGS).check_ready("decoder")


@pytest.mark.skipif(not find_spec("vllm"), reason="vLLM is not installed")
def test_the_real_engine_writes_what_transformers_does():
    decoder = VllmDecoder(**SETTINGS, **ENGINE)
    stop_rule = FirstSentence()
    actual, expected = (each.decode(PROMPTS, range(3), stop_rule) for each in (decoder, LOCAL))
    assert list(map(stop_rule.extract_instruction, actual)) == list(
        map(stop_rule.extract_instruction, expected)
    )
    first, second, again = decoder.sample([TEXT] * 3, [1, 2, 1], stop_rule)
    assert first == again != second
    assert decoder.generate_chat_replies(["Write a long story."], [0], 4, 0) == [""]
    boxes = (
        VllmBlackBox(model=SMALL_DECODER, max_tokens=12, **ENGINE),
        LocalBlackBox(model=SMALL_DECODER, max_tokens=12),
    )
    texts = ["What is 2+2? Be brief.", "Write a long story."]
    requests = [boxes[0].build_request([{"role": "user", "content": text}]) for text in texts]
    assert dict(boxes[0].generate_replies(requests)) == dict(boxes[1].generate_replies(requests))


@pytest.mark.skipif("ACING_VLLM_URL" not in os.environ, reason="ACING_VLLM_URL is not set")
def test_a_real_server_writes_what_the_local_decoder_does(server, tmp_path):
    run_search(server, tmp_path / "local", LOCAL)
    run_search(server, tmp_path / "served", build_decoder(os.environ["ACING_VLLM_URL"]))
    assert read_decodes(tmp_path / "served") == read_decodes(tmp_path / "local")
