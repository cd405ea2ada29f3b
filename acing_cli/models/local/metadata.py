"""What is known of a model without its weights: config, tokenizer and context length."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import transformers

from acing_cli.core.errors import AcingError
from acing_cli.models.hub import ModelFiles, build_load_error


@cache
def load_config(name: str) -> Any:
    """The transformers config. A model that needs its own code is refused."""
    with translate_load_errors(name):
        directory = ModelFiles(name, "none").download()
        return transformers.AutoConfig.from_pretrained(directory, trust_remote_code=False)


@cache
def load_tokenizer(name: str) -> Any:
    """The tokenizer, set to pad on the side that generation requires."""
    with translate_load_errors(name):
        directory = ModelFiles(name, "none").download()
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(
            directory, trust_remote_code=False
        )
    tokenizer.padding_side = "right" if load_config(name).is_encoder_decoder else "left"
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer


def get_model_class(name: str) -> Any:
    """The auto class that loads `name` as a text generator."""
    if load_config(name).is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    return transformers.AutoModelForCausalLM


def check_context_length(name: str, prompt_length: int, reply_length: int = 0) -> None:
    """Raise if a prompt and its reply, in tokens, exceed the model's context."""
    config = load_config(name)
    text_config = config.get_text_config()
    limit = getattr(text_config, "max_position_embeddings", None)
    rope = getattr(text_config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":  # past this limit, cached keys would be stale
        limit = rope.get("original_max_position_embeddings", limit)
    lengths = prompt_length, reply_length
    token_count = max(lengths) if config.is_encoder_decoder else sum(lengths)
    if limit and token_count > limit:
        raise AcingError(
            f"A prompt and its reply need {token_count:,} tokens, but {name} reads at "
            f"most {limit:,}. Shorten the inputs or choose a model with a longer context."
        )


@contextmanager
def translate_load_errors(name: str) -> Iterator[None]:
    """Raise transformers' failures as `AcingError`, and hide its advice and progress bars."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    hook = transformers.logging.set_tqdm_hook(
        lambda factory, args, kwargs: factory(*args, **kwargs | {"disable": True})
    )
    try:
        yield
    except (AttributeError, ImportError, KeyError, OSError, ValueError) as error:
        raise build_load_error(name, error) from None
    finally:
        transformers.logging.set_tqdm_hook(hook)
        transformers.logging.set_verbosity(verbosity)
