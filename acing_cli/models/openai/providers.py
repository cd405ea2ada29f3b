"""The providers whose chat-completion APIs need special handling, and how they are recognised."""

from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

from acing_cli.models.prices import Tier

ProviderName = Literal["openai", "azure", "anthropic", "gemini", "openrouter", "ollama"]

OPENAI_HOST = "api.openai.com"
OPENAI_URL = f"https://{OPENAI_HOST}/v1"


@dataclass(frozen=True)
class Provider:
    """What a provider's API supports."""

    default_url: str | None = None
    domains: tuple[str, ...] = ()  # each also matches its subdomains
    price_id: str | None = None  # its identifier in genai-prices
    tiers: tuple[Tier, ...] = ("default",)
    # OpenAI's reasoning models reject max_tokens, and Ollama ignores max_completion_tokens.
    length_parameter: str = "max_tokens"
    has_breakpoints: bool = False  # accepts OpenAI's explicit cache breakpoints
    has_prompt_cache: bool = True


OTHER_PROVIDER = Provider(tiers=("default", "flex", "batch"))
PROVIDERS: dict[ProviderName, Provider] = {
    "openai": Provider(
        default_url=OPENAI_URL,
        domains=(OPENAI_HOST,),
        price_id="openai",
        tiers=("default", "flex", "batch"),
        length_parameter="max_completion_tokens",
        has_breakpoints=True,
    ),
    # Azure serves batches only from a separate deployment, which cannot serve the search.
    "azure": Provider(
        domains=("openai.azure.com", "cognitiveservices.azure.com", "ai.azure.com"),
        price_id="azure",
        tiers=("default", "flex"),
        length_parameter="max_completion_tokens",
        has_breakpoints=True,
    ),
    # Only Anthropic's native API has a prompt cache and batches.
    "anthropic": Provider(
        default_url="https://api.anthropic.com/v1",
        domains=("api.anthropic.com",),
        price_id="anthropic",
        has_prompt_cache=False,
    ),
    # Gemini's compatible API cannot upload the input file of a batch.
    "gemini": Provider(
        default_url="https://generativelanguage.googleapis.com/v1beta/openai",
        domains=("generativelanguage.googleapis.com",),
        price_id="google",
        tiers=("default", "flex"),
    ),
    "openrouter": Provider(
        default_url="https://openrouter.ai/api/v1",
        domains=("openrouter.ai",),
        price_id="openrouter",
        tiers=("default", "flex"),
        has_breakpoints=True,
    ),
    "ollama": Provider(default_url="http://127.0.0.1:11434/v1"),
}


def detect_provider(base_url: str) -> ProviderName | None:
    """Return the provider that owns the host of an HTTPS URL, or None."""
    parts = urlsplit(base_url)
    if parts.scheme != "https":
        return None
    for name, provider in PROVIDERS.items():
        if any(f".{parts.hostname}".endswith(f".{domain}") for domain in provider.domains):
            return name
    return None
