"""Any server with OpenAI's chat-completion API, as a black box, a judge or a decoder."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, get_args
from urllib.parse import urlencode, urlsplit

from pydantic import Field, JsonValue, PositiveFloat, field_validator, model_validator

from acing_cli.core.budget import Usage
from acing_cli.models.base import ZERO_PRICE, RemoteModel, Reply, Request, RequestError
from acing_cli.models.messages import Messages
from acing_cli.models.openai import model_families, prompt_cache
from acing_cli.models.openai.completions import parse_completion
from acing_cli.models.openai.endpoint import Endpoint
from acing_cli.models.openai.errors import classify_error, decode_json
from acing_cli.models.openai.providers import (
    OPENAI_HOST,
    OTHER_PROVIDER,
    PROVIDERS,
    Provider,
    ProviderName,
    detect_provider,
)
from acing_cli.models.openai.server import (
    ServerSettings,
    normalize_base_url,
    validate_variable_name,
)
from acing_cli.models.prices import Price, Tier, find_listed_price

if TYPE_CHECKING:
    from acing_cli.models.openai.batch import BatchApi
    from acing_cli.models.openai.client_pool import ClientPool

FLEX_TIMEOUT = 900  # seconds, as OpenAI recommends
BATCH_PRICE_MULTIPLIER = 0.5
REGIONAL_PRICE_MULTIPLIER = 1.1  # OpenAI's data-residency hosts, from gpt-5.4

# These would invalidate the usage bound or the parsing of a reply, or have their own setting.
_RESERVED_PARAMETERS = {
    *("model", "messages", "n", "best_of", "stream", "temperature", "response_format"),
    *("max_tokens", "max_completion_tokens", "api_key", "headers", "extra_headers"),
}
_HEADER_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")
_SECRET_QUERY_NAME = re.compile(r"(.*(key|token|secret|password))|code|sig", re.IGNORECASE)


class OpenAIChat(ServerSettings, RemoteModel):
    """A model behind `/chat/completions`. docs/configuration.md describes each setting."""

    identity_excluded_fields = ServerSettings.identity_excluded_fields | {"headers_env", "tier"}
    checks_input_tokens: ClassVar[bool] = True

    model: str = "gpt-6-luna"
    provider: ProviderName | None = None  # None: detected from the host of `base_url`
    headers_env: dict[str, str] | None = None  # header name -> environment variable
    query: dict[str, str] | None = None
    temperature: float | None = Field(default=0, ge=0, le=2)
    parameters: dict[str, JsonValue] = Field(default_factory=dict)
    length_parameter: Literal["auto", "max_tokens", "max_completion_tokens"] = "auto"
    tier: Tier = "default"
    price: Price = Price()

    @model_validator(mode="before")
    @classmethod
    def _apply_provider_url(cls, values: Any) -> Any:
        """A provider's key must never go to the default URL, which is OpenAI's."""
        name = values.get("provider") if isinstance(values, dict) else None
        if not (isinstance(name, str) and name in PROVIDERS):
            return values
        url = values.get("base_url") or PROVIDERS[name].default_url
        if not url:
            raise ValueError(
                "set base_url or AZURE_OPENAI_ENDPOINT to the resource's endpoint, such as "
                "https://RESOURCE.openai.azure.com"
            )
        if name == "azure" and not urlsplit(normalize_base_url(url)).path:
            url = f"{normalize_base_url(url)}/openai/v1"
        return values | {"base_url": url}

    @field_validator("parameters")
    @classmethod
    def _validate_parameters(cls, parameters: dict[str, Any]) -> dict[str, Any]:
        if reserved_names := sorted(_RESERVED_PARAMETERS & set(parameters)):
            raise ValueError(f"'{reserved_names[0]}' cannot be set here; see docs/configuration.md")
        return parameters

    @field_validator("headers_env")
    @classmethod
    def _validate_headers_env(cls, variables: dict[str, str] | None) -> dict[str, str] | None:
        for header_name, variable_name in (variables or {}).items():
            if not _HEADER_NAME.fullmatch(header_name):
                raise ValueError("a header name may hold only letters, digits, '-', '_' and '.'")
            validate_variable_name(variable_name)
        return variables or None

    @field_validator("query")
    @classmethod
    def _validate_query(cls, query: dict[str, str] | None) -> dict[str, str] | None:
        for name in query or ():
            if _SECRET_QUERY_NAME.fullmatch(name):
                raise ValueError(
                    f"'{name}' looks like a credential, and the query is stored with the run; "
                    "use api_key_env or headers_env"
                )
        return query or None

    @model_validator(mode="after")
    def _validate_tier(self) -> Self:
        if self.tier not in self._provider.tiers:
            raise ValueError(
                f"tier={self.tier} is not available through the OpenAI-compatible API of "
                f"{self.provider_name}; choose from: {', '.join(self._provider.tiers)}"
            )
        if self.tier != "default" and "service_tier" in self.parameters:
            raise ValueError(f"tier={self.tier} conflicts with parameters.service_tier; set one")
        return self

    @property
    def address(self) -> str:
        """The base URL with its query."""
        if not self.query:
            return self.base_url
        return f"{self.base_url}?{urlencode(sorted(self.query.items()))}"

    @cached_property
    def provider_name(self) -> ProviderName | None:
        """The provider whose API rules apply, or None for any other server."""
        return self.provider or detect_provider(self.base_url)

    @property
    def is_openai(self) -> bool:
        """Whether OpenAI itself operates the host, in any region."""
        return detect_provider(self.base_url) == "openai"

    @property
    def key_variable(self) -> str | None:
        """The key's variable. OPENAI_API_KEY goes to another host only if the user names it."""
        return self.api_key_env or ("OPENAI_API_KEY" if self.is_openai else None)

    @property
    def known_price(self) -> Price | None:
        """The price of a synchronous request: the user's, or else the listed one."""
        return self._prices_by_tier["flex" if self.tier == "flex" else "default"]

    @cached_property
    def charges_cache_writes(self) -> bool:
        """True from gpt-5.6, and for any model whose price has a rate for cache writes."""
        has_write_rate = self.known_price and self.known_price.cache_write is not None
        return bool(has_write_rate) or model_families.has_paid_cache_writes(self._family_name)

    @property
    def uses_batches(self) -> bool:
        """Whether `tier` is `batch`."""
        return self.tier == "batch"

    def check_ready(self, role: str) -> None:
        """Check the environment variables that hold the key and the headers."""
        self._endpoint.check_variables(role)

    def build_request(self, messages: Messages, repetition: int = 0, **parameters: Any) -> Request:
        """Return a request with the configured parameters, adapted to the model's family."""
        merged: dict[str, Any] = {"max_tokens": self.max_tokens, "temperature": self.temperature}
        merged |= self.parameters | parameters
        configured = {name: value for name, value in merged.items() if value is not None}
        adapted = model_families.adapt_parameters(self._family_name, configured)
        return Request(messages, adapted, repetition)

    def build_body(self, request: Request) -> dict[str, Any]:
        """Return the part of the body that determines the reply, as exported for production."""
        body = super().build_body(request)
        length_parameter: str = self.length_parameter
        if length_parameter == "auto":
            length_parameter = self._provider.length_parameter
        body[length_parameter] = body.pop("max_tokens")
        return body

    def build_http_body(self, request: Request) -> dict[str, Any]:
        """Return the body as sent: `build_body` plus tier, storage, cache and routing options."""
        options: dict[str, Any] = {}
        if self.provider_name == "openai":  # project settings could select logs or a costlier tier
            options = {"service_tier": "default", "store": False}
        if self.tier == "flex":
            options["service_tier"] = "flex"
        body = options | self.build_body(request)
        if self._breakpoint_marker and "prompt_cache_options" not in body:
            body = self._add_cache_options(body, request, self._breakpoint_marker)
        if request.provider:
            preferences = body.get("provider") or {}
            if len(preferences.get("only") or ()) != 1:  # the user's entry can name a variant
                preferences = preferences | {"only": [request.provider]}
            body["provider"] = preferences | {"allow_fallbacks": False}
        return body

    def send_request(self, request: Request, role: str) -> Reply:
        """Post one chat completion."""
        return self._post_completion(
            "/chat/completions", self.build_http_body(request), request, role
        )

    def get_prefix_key(self, request: Request) -> str | None:
        """Return the prefix's hash if the provider's cache makes reading it cheaper."""
        price = self.known_price
        is_discounted = (
            price and price.cached_input is not None and price.cached_input != price.input
        )
        if self._breakpoint_marker or (is_discounted and self._provider.has_prompt_cache):
            return prompt_cache.compute_prefix_key(request)
        return None

    def compute_paid_usage(self, reply: Reply) -> Usage:
        """Return the charge at the price of the tier that served the reply."""
        price = self._prices_by_tier.get(reply.tier or "", self.known_price)
        return self._compute_usage_at(price, reply)

    def submit_batch(self, requests: Mapping[str, Request], role: str, token: str) -> str:
        """Upload the requests and start a batch."""
        bodies = {key: self.build_http_body(request) for key, request in requests.items()}
        for body in bodies.values():
            body.pop("service_tier", None)
        return self._create_batch_api(role).submit_bodies(bodies, token)

    def find_batch(self, token: str, role: str) -> str | None:
        """Search the account's batches for `token`."""
        return self._create_batch_api(role).find_batch_id(token)

    def collect_batch(
        self, batch_id: str, requests: Mapping[str, Request], role: str
    ) -> dict[str, Reply | RequestError] | None:
        """Download a finished batch. A request that it did not run has a free, transient error."""
        responses = self._create_batch_api(role).download_responses(batch_id)
        if responses is None:
            return None
        return {
            key: self._parse_batch_response(responses.get(key), request, role)
            for key, request in requests.items()
        }

    def delete_batch_files(self, batch_id: str, role: str) -> None:
        """Delete the batch's input, output and error files."""
        with suppress(RequestError):
            self._create_batch_api(role).delete_files(batch_id)

    def _post_completion(
        self, path: str, body: dict[str, Any], request: Request, role: str
    ) -> Reply:
        response = self._clients.post_json(path, body, role)
        content = decode_json(response.content)
        token_bounds = self.get_token_bounds(request)
        reply = parse_completion(
            content, response.headers, self.model, token_bounds, self._endpoint, role
        )
        if request.provider and reply.provider not in (None, request.provider):
            raise RequestError(
                f"{self.base_url} routed the request to {reply.provider}, although this run is "
                f"pinned to {request.provider}",
                kind="transient",
                cost="unknown",
            )
        if self.tier == "flex" and content.get("service_tier") == "default":
            return replace(reply, tier="default")
        return reply

    def _parse_batch_response(
        self, response: dict[str, Any] | None, request: Request, role: str
    ) -> Reply | RequestError:
        if response is None:
            message = f"{self.base_url} ended a batch without running the request"
            return RequestError(message, kind="transient", cost="nothing")
        status = response.get("status_code") or 200
        content = response.get("body")
        if status != 200:
            return classify_error(status, content, {}, self._endpoint, role)
        token_bounds = self.get_token_bounds(request)
        try:
            reply = parse_completion(content, {}, self.model, token_bounds, self._endpoint, role)
        except RequestError as error:
            return error
        return replace(reply, tier="batch")

    def _add_cache_options(
        self, body: dict[str, Any], request: Request, marker: dict[str, Any]
    ) -> dict[str, Any]:
        prefix_key = prompt_cache.compute_prefix_key(request)
        if prefix_key:
            body = body | {"messages": prompt_cache.insert_breakpoint(request, marker)}
        if marker is not prompt_cache.OPENAI_BREAKPOINT:
            return body
        # The implicit breakpoint follows the row, so its write would be paid and never read.
        options: dict[str, Any] = {"prompt_cache_options": {"mode": "explicit"}}
        if prefix_key:
            options["prompt_cache_key"] = prefix_key
        return options | body

    def _find_price(self, tier: Tier) -> Price | None:
        if self.price.is_set:
            return self.price.scale_rates(BATCH_PRICE_MULTIPLIER) if tier == "batch" else self.price
        if self.provider_name == "ollama":
            return ZERO_PRICE
        price_id = self._provider.price_id
        # Every listed provider uses HTTPS, and a service tier in `parameters` may cost more.
        if "service_tier" in self.parameters or not (price_id or self.base_url.startswith("https")):
            return None
        price = find_listed_price(self.model, price_id, self.base_url, tier)
        is_regional = self.is_openai and urlsplit(self.base_url).hostname != OPENAI_HOST
        if price and is_regional and model_families.get_gpt_version(self.model) >= (5, 4):
            return price.scale_rates(REGIONAL_PRICE_MULTIPLIER)
        return price

    def _create_batch_api(self, role: str) -> "BatchApi":
        from acing_cli.models.openai.batch import BatchApi

        return BatchApi(self._clients, role)

    @cached_property
    def _prices_by_tier(self) -> dict[str, Price | None]:
        """Resolved once, so that a price does not change during a run."""
        return {tier: self._find_price(tier) for tier in get_args(Tier)}

    @property
    def _provider(self) -> Provider:
        return PROVIDERS[self.provider_name] if self.provider_name else OTHER_PROVIDER

    @property
    def _family_name(self) -> str:
        """The model's name as its vendor spells it."""
        return self.model.rpartition("/")[2] if self.provider == "openrouter" else self.model

    @cached_property
    def _breakpoint_marker(self) -> dict[str, Any] | None:
        """How to mark the end of a cacheable prefix, or None if the server needs no marker."""
        if self.provider_name == "openrouter" and self.model.startswith("anthropic/"):
            return prompt_cache.ANTHROPIC_BREAKPOINT
        is_known_model = model_families.has_paid_cache_writes(self.model.removeprefix("openai/"))
        if is_known_model and self._provider.has_breakpoints:
            return prompt_cache.OPENAI_BREAKPOINT
        # A gateway or an Azure deployment can rename the model; then only its price reveals it.
        has_write_surcharge = (self.price.cache_write or 0) > (self.price.input or 0)
        if has_write_surcharge and self.provider_name in (None, "azure"):
            return prompt_cache.OPENAI_BREAKPOINT
        return None

    @cached_property
    def _endpoint(self) -> Endpoint:
        return Endpoint(
            base_url=self.base_url,
            key_variable=self.key_variable,
            header_variables=self.headers_env or {},
            query=self.query or {},
            timeout=max(self.timeout, FLEX_TIMEOUT) if self.tier == "flex" else self.timeout,
            is_openai=self.is_openai,
            is_router=self.provider_name == "openrouter",
        )

    @cached_property
    def _clients(self) -> "ClientPool":
        from acing_cli.models.openai.client_pool import ClientPool  # a dry run never imports openai

        return ClientPool(self._endpoint)


class OpenAIDecoder(OpenAIChat):
    """Proposes prompts as text, so it serves the optimisers that need no soft prompts."""

    temperature: float | None = Field(default=0.9, ge=0, le=2)
    timeout: PositiveFloat = 600
