"""The local decoder and black box on small real models."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from support import SMALL_BLACK_BOX, SMALL_DECODER, run_acing

from acing_cli import AcingError, LocalBlackBox, LocalDecoder, Result
from acing_cli.models.base import Request
from acing_cli.models.hub import ModelFiles
from acing_cli.models.local import chat_encoding, metadata, sharing
from acing_cli.models.local.decoder import MAX_ANSWER_TOKENS
from acing_cli.models.soft_decoder import SoftPrompts
from acing_cli.models.stop_rules import FirstSentence

pytestmark = pytest.mark.slow
DECODER = LocalDecoder(model=SMALL_DECODER, dtype="float32", device="cpu", max_new_tokens=24)
TEXT = "\nInput: hot\nOutput: cold\n\nInput: up\nOutput: down\n\nThe instruction was to"
PROMPTS = SoftPrompts(np.random.default_rng(0).random((6, 10)) * 3, TEXT, 0, 5)
STOP_RULE = FirstSentence()
TOOL = {"type": "function", "function": {"name": "get_weather", "parameters": {}}}


@pytest.fixture(scope="module")
def stock_decoder():
    return transformers.AutoModelForCausalLM.from_pretrained(
        ModelFiles(SMALL_DECODER).download(), dtype="float32"
    )


def test_batched_decoding_gives_the_text_of_one_generate_call_at_a_time(stock_decoder):
    texts = DECODER.decode(PROMPTS, range(6), STOP_RULE)
    tokenizer = metadata.load_tokenizer(SMALL_DECODER)
    assert DECODER.load_model().engine
    assert len({len(tokenizer(text).input_ids) for text in texts}) > 1  # rows left early
    embeddings = PROMPTS.embed(stock_decoder.get_input_embeddings(), tokenizer)
    for text, row in zip(texts, embeddings, strict=True):
        tokens = stock_decoder.generate(inputs_embeds=row[None], max_new_tokens=24)[0]
        expected = tokenizer.decode(tokens, skip_special_tokens=True)
        assert expected.startswith(text)
        assert STOP_RULE.extract_instruction(expected) == STOP_RULE.extract_instruction(text)


def test_a_prefetched_batch_is_decoded_once_to_the_same_text():
    engine = DECODER.load_model().engine
    initial_count = engine.token_count
    expected = DECODER.decode(PROMPTS, range(6), STOP_RULE)
    batch_count = engine.token_count - initial_count
    DECODER.prefetch(PROMPTS, range(6), STOP_RULE)
    assert DECODER.decode(PROMPTS, range(6), STOP_RULE) == expected
    assert engine.token_count - initial_count == 2 * batch_count


def test_a_sample_depends_on_its_seed_and_not_on_its_batch():
    together = DECODER.sample([TEXT, f"Some words first.{TEXT}", TEXT], [1, 2, 3], STOP_RULE)
    assert together[0] != together[2]
    assert DECODER.sample([TEXT], [3], STOP_RULE) == together[2:]


def test_a_likelihood_is_that_of_one_stock_pass_over_each_pair(stock_decoder):
    prefix = "Give the opposite of it, and add nothing more. " * 4
    long_answer = " it is a very long answer, which goes on well past the tokens that count"
    pairs = [(f"{prefix}hot:", " cold"), (f"{prefix}up, or high:", long_answer)]
    tokenizer = metadata.load_tokenizer(SMALL_DECODER)
    expected = 0
    for question, answer in pairs:
        start = len(tokenizer(question).input_ids)
        ids = tokenizer(question + answer, return_tensors="pt").input_ids
        ids = ids[:, : start + MAX_ANSWER_TOKENS]
        scores = stock_decoder(ids).logits[0, start - 1 : -1].log_softmax(dim=-1)
        expected += scores.gather(1, ids[0, start:, None]).sum().item()
    assert DECODER.compute_likelihood(pairs) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("name", [SMALL_BLACK_BOX, SMALL_DECODER])
def test_the_black_box_answers_a_batch_as_generate_answers_each(name):
    black_box = LocalBlackBox(model=name, device="cpu", max_tokens=12)
    texts = [
        "Translate to German: the house is small",
        "Is the sky blue?",
        "Write a long story about a dog.",
    ]
    requests = [black_box.build_request([{"role": "user", "content": text}]) for text in texts]
    replies = dict(black_box.generate_replies(requests))
    model = metadata.get_model_class(name).from_pretrained(
        ModelFiles(name).download(), dtype="float32"
    )
    tokenizer = metadata.load_tokenizer(name)
    for index, request in enumerate(requests):
        prompt = chat_encoding.encode_request(tokenizer, request)
        tokens = model.generate(torch.tensor([prompt]), max_new_tokens=12)[0]
        expected = tokens[1 if model.config.is_encoder_decoder else len(prompt) :]
        assert replies[index].text == tokenizer.decode(expected, skip_special_tokens=True)
        assert replies[index].output_tokens == len(expected)
    assert replies[2].finish == "truncated"


def test_a_chat_template_gets_a_fixed_date_and_a_proposer_no_reasoning():
    tokenizer = transformers.AutoTokenizer.from_pretrained(ModelFiles(SMALL_DECODER).download())
    tokenizer.chat_template = "{{ strftime_now('%d %b %Y') }} {{ enable_thinking is false }}"
    proposal = chat_encoding.encode_proposal_request(tokenizer, "")
    assert tokenizer.decode(proposal) == "01 Jan 2025 True"
    question = chat_encoding.encode_messages(tokenizer, [{"role": "user"}])
    assert tokenizer.decode(question) == "01 Jan 2025 False"


@pytest.mark.parametrize("name", [SMALL_BLACK_BOX, SMALL_DECODER])
def test_a_template_without_tools_still_shows_tools_and_earlier_calls(name):
    call = {"id": "1", "type": "function", "function": {"name": "find_city", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "Is it raining?"}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "Oslo"},
    ]
    tokenizer = metadata.load_tokenizer(name)
    text = tokenizer.decode(
        chat_encoding.encode_request(tokenizer, Request(messages, {"tools": [TOOL]}))
    )
    assert all(part in text for part in ("get_weather", "Is it raining?", "find_city", "Oslo"))


def test_another_process_decodes_through_the_server_without_importing_torch():
    program = f"""
import json, sys
from acing_cli import AcingError, LocalDecoder
from acing_cli.models.local.sharing import use_decoder_server
from acing_cli.models.stop_rules import FirstSentence

use_decoder_server(sys.argv[1])
decoder = LocalDecoder.model_validate_json(sys.argv[2])
texts = decoder.sample([{TEXT!r}], [3], FirstSentence())
try:
    LocalDecoder(model={SMALL_BLACK_BOX!r}).check_ready("decoder")
except AcingError as error:
    print(json.dumps([texts, str(error), "torch" in sys.modules]))
"""
    with sharing.serve_decoders() as address:
        command = [sys.executable, "-c", program, address, DECODER.model_dump_json()]
        output = subprocess.run(command, capture_output=True, timeout=300, check=True).stdout
    texts, message, has_torch = json.loads(output)
    assert texts == DECODER.sample([TEXT], [3], STOP_RULE)
    assert "must be a causal model" in message
    assert not has_torch


def test_a_cell_whose_sweep_has_stopped_says_so():
    with sharing.serve_decoders() as address:
        sharing.use_decoder_server(address)
    try:
        with pytest.raises(AcingError, match="Repeat the sweep's command"):
            DECODER.get_compute_config()
    finally:
        sharing.use_decoder_server(None)


def test_the_command_runs_on_real_models_without_warnings(tmp_path):
    process = run_acing(
        f"decoder.model={SMALL_DECODER}",
        f"black_box.model={SMALL_BLACK_BOX}",
        "budget.queries=4",
        "optimizer.batch_size=2",
        "task.test_size=20",
        "decoder.max_new_tokens=16",
        "output_dir=run",
    )
    assert process.returncode == 0, process.stderr
    assert Result.read(tmp_path / "run")["instruction"] in process.stdout
    assert "95% interval" in process.stdout
    assert "queries" in process.stderr
    assert "Warning" not in process.stderr
    assert "wandb" not in process.stdout + process.stderr
