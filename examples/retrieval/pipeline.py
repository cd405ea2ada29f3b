"""A retrieval pipeline with two prompts, and a metric that says which stage failed."""

import re
from functools import cache

from catalog import PASSAGES
from openai import OpenAI

from acing_cli import Prediction

MODEL = "gpt-6-luna"
PASSAGE_COUNT = 2


@cache
def get_client():
    """The server and key come from OPENAI_BASE_URL and OPENAI_API_KEY."""
    return OpenAI()


def call_model(system_prompt, text):
    messages = [{"role": "system", "content": system_prompt}, {"role": "user", "content": text}]
    response = get_client().chat.completions.create(
        model=MODEL, messages=messages, reasoning_effort="none", max_completion_tokens=32
    )
    return response.choices[0].message.content or "", response.usage


def split_words(text):
    return set(re.findall(r"\w+(?:\.\d+)?", text.casefold()))


def search_titles(query):
    """Return the titles that share the most words with `query`."""
    words = split_words(query)
    return sorted(PASSAGES, key=lambda title: -len(words & split_words(title)))[:PASSAGE_COUNT]


def run_pipeline(prompts, row):
    query, rewrite_usage = call_model(prompts["rewrite"], row["question"])
    titles = search_titles(query)
    context = "\n".join(f"{title}: {PASSAGES[title]}" for title in titles)
    answer, answer_usage = call_model(prompts["answer"], f"{context}\n\n{row['question']}")
    return Prediction(
        answer, trace={"query": query, "retrieved": titles}, usage=[rewrite_usage, answer_usage]
    )


def score_answer(answer, target, row, trace):
    """Score 1 for the value alone, and 0.5 for a longer answer that contains it."""
    if split_words(answer) == split_words(target):
        return 1.0, "Correct."
    if split_words(answer) > split_words(target):
        return 0.5, f"The answer stage should reply with only the value: {target}"
    if trace and row["passage"] not in trace["retrieved"]:
        return 0.0, f"The rewritten query did not retrieve the passage titled '{row['passage']}'."
    return 0.0, f"The right passage was retrieved, but the answer should be: {target}"
