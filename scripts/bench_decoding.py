"""The local decoder against one `generate` call at a time, on the same latents."""

import argparse
from dataclasses import replace

import torch
from benchmark_support import measure_time, print_row
from stock_baselines import build_soft_prompts, decode_one_at_a_time, load_stock_model

from acing_cli.compose import compose_run
from acing_cli.models.stop_rules import FirstSentence

MAX_NGRAM_LENGTH = 3
DRAFT_LENGTH = 4


def count_speculative_steps(prompt: list[int], continuation: list[int]) -> int:
    """The steps that prompt-lookup speculation (Saxena, 2023) would take for `continuation`."""
    tokens = prompt + continuation
    position = len(prompt) + 1  # the prompt's own step gives the first token
    step_count = 1
    while position < len(tokens):
        starts = (
            start
            for length in range(MAX_NGRAM_LENGTH, 0, -1)
            for start in range(position - 1, length - 1, -1)
            if tokens[start - length : start] == tokens[position - length : position]
        )
        start = next(starts, position)
        draft = tokens[start : min(start + DRAFT_LENGTH, position)]
        matches = [a == b for a, b in zip(draft, tokens[position:], strict=False)]
        position += 1 + [*matches, False].index(False)
        step_count += 1
    return step_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="as for acing, such as task=antonyms")
    parser.add_argument("--draws", type=int, default=48)
    parser.add_argument("--baseline-draws", type=int, default=6)
    options = parser.parse_args()
    run = compose_run("task=antonyms", "decoder.device=cpu", *options.overrides)
    decoder = run.decoder
    stop_rule = FirstSentence()
    prompts = build_soft_prompts(run, options.draws)
    sample = replace(prompts, latents=prompts.latents[: options.baseline_draws])
    tokenizer = decoder.load_model().tokenizer
    decoder.compute_hidden_states(prompts.split_rows()[0])  # pages the weights in

    actual, seconds = measure_time(lambda: decoder.decode(prompts, range(options.draws), stop_rule))
    states, state_seconds = measure_time(lambda: decoder.compute_hidden_states(sample))
    model = load_stock_model(decoder.model)
    expected, stock_seconds = measure_time(lambda: decode_one_at_a_time(model, tokenizer, sample))
    with torch.inference_mode():
        rows = sample.embed(model.get_input_embeddings(), tokenizer)[:, None]
        stock_states, stock_state_seconds = measure_time(
            lambda: [model.base_model(inputs_embeds=row).last_hidden_state[0, -1] for row in rows]
        )

    seconds /= len(actual)
    stock_seconds /= len(expected)
    instructions = (map(stop_rule.extract_instruction, texts) for texts in (actual, expected))
    print_row(
        f"Decoding, {run.task.name}",
        f"{stock_seconds / seconds:.1f}x",
        "15x",
        f"{seconds:.2f} s against {stock_seconds:.2f} s a draw, {rows.shape[2]}-token prompt, "
        f"{decoder.get_compute_config()}; the same instruction in "
        f"{sum(map(str.__eq__, *instructions))} of {len(expected)}",
    )
    cosines = torch.cosine_similarity(torch.stack(stock_states).float(), torch.from_numpy(states))
    print_row(
        "Hidden states",
        f"{stock_state_seconds / state_seconds:.1f}x",
        "batched",
        f"{state_seconds / len(states):.2f} s each; minimum cosine {cosines.min():.3f}",
    )
    prompt = tokenizer(prompts.text).input_ids
    continuations = tokenizer(actual, add_special_tokens=False).input_ids
    step_count = sum(count_speculative_steps(prompt, tokens) for tokens in continuations)
    saving = 1 - step_count / sum(map(len, continuations))
    print_row("Prompt lookup, replayed", f"{saving:.0%}", "none", "fewer steps for these draws")


if __name__ == "__main__":
    main()
