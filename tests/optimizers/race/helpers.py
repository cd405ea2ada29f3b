"""Scripted in-process models, and a triage task whose prompt lacks rules."""

import re

from pydantic import PrivateAttr
from server import LABELS, hash_to_unit_interval

from acing_cli import Budget, ListTask, Race, Run
from acing_cli.models.base import InProcessModel, Reply

TOPICS = ["invoice", "parcel", "damage", "coupon", "courier", "size", "tax", "customs", "warranty"]
GUIDELINES = [f"Guideline {number}: be courteous in case {number}." for number in range(10)]
LONG_PROMPT = "\n".join([*GUIDELINES, f"Reply with one of: {', '.join(LABELS)}."])


class ScriptedModel(InProcessModel):
    """Replies with `function(text of all messages, request)`, and keeps the texts."""

    _function = PrivateAttr()
    _texts = PrivateAttr(default_factory=list)
    _batch_count = PrivateAttr(0)

    @property
    def address(self):
        return "scripted"

    @property
    def texts(self):
        return self._texts

    @property
    def batch_count(self):
        return self._batch_count

    def generate_replies(self, requests):
        self._batch_count += 1
        for index, request in enumerate(requests):
            text = "\n".join(message["content"] for message in request.messages)
            self._texts.append(text)
            reply = self._function(text, request)
            yield index, Reply(reply, "stop", len(text) // 4, len(reply) // 4 + 1, self.model)


def build_model(function):
    model = ScriptedModel(model=function.__name__.strip("<>"))
    model._function = function
    return model


def build_run(directory, black_box, decoder, task, queries=20, optimizer=None, **overrides):
    return Run(
        task=task,
        black_box=build_model(black_box),
        decoder=build_model(decoder),
        optimizer=optimizer or Race(),
        output_dir=directory,
        cache_dir=None,
        **{"budget": Budget(queries=queries)} | overrides,
    )


def get_topic_label(topic):
    return LABELS[TOPICS.index(topic) % 3]


def make_triage_rows(count=270):
    topics = [TOPICS[number % len(TOPICS)] for number in range(count)]
    return [(f"ticket {n} about {topic}", get_topic_label(topic)) for n, topic in enumerate(topics)]


def build_triage_task(rows=None, **settings):
    defaults = {"instruction": LONG_PROMPT, "split": "stratified", "test_size": 45}
    return ListTask(examples=rows or make_triage_rows(), **defaults | settings)


def find_last_ticket(text):
    number, topic = re.findall(r"ticket (\d+) about (\w+)", text)[-1]
    return int(number), topic


def classify_ticket(text, request=None):
    """Know the first three topics, and any other from the last rule about it."""
    _, topic = find_last_ticket(text)
    rules = dict(re.findall(r"Send (\w+) to (\w+)\.", text))
    return rules.get(topic, get_topic_label(topic) if topic in TOPICS[:3] else "unsure")


def find_failures(request_text):
    """Return (topic, right answer) of each failure that a request shows."""
    return re.findall(r"about (\w+)\nIts reply: .*\nRight answer: (\w+)", request_text)


def propose_rules(text, request=None):
    """Write a rule for each of the first two failures; one rule in four has a random label."""
    rules = []
    for topic, label in find_failures(text)[:2]:
        draw = hash_to_unit_interval(text, topic, request and request.repetition)
        rules.append(f"Send {topic} to {LABELS[int(draw * 12)] if draw < 0.25 else label}.")
    return "<old></old><new>{}</new>".format("\n".join(rules) or "Be careful.")
