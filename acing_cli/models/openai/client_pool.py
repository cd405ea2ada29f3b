"""OpenAI clients for one endpoint. Importing this module imports the `openai` package."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

import httpx2
import openai
from pydantic_core import to_json

from acing_cli.models.base import RequestError
from acing_cli.models.openai.endpoint import Endpoint
from acing_cli.models.openai.errors import classify_error, decode_json

RawResponse = httpx2.Response

CONNECT_TIMEOUT = 10
_LOOPBACK_HOSTS = {"localhost", "127.0.0.1", "::1", "0.0.0.0"}


class ClientPool:
    """One HTTP client for each request in flight.

    A single shared client would scan all of its connections on every request.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._ssl_context = httpx2.create_ssl_context()  # the slow part of creating a client
        self._timeout = httpx2.Timeout(
            endpoint.timeout, connect=min(endpoint.timeout, CONNECT_TIMEOUT)
        )
        self._idle_clients: list[httpx2.Client] = []
        omitted_names = ["Authorization", *([] if endpoint.is_openai else _list_account_headers())]
        headers = endpoint.read_headers()
        omitted_headers = {
            name: openai.omit for name in omitted_names if name.lower() not in headers
        }
        self.headers: dict[str, Any] = omitted_headers | headers
        """The headers to pass with every call of a borrowed client."""

    def post_json(self, path: str, body: dict[str, Any], role: str) -> httpx2.Response:
        """Post once, and raise `RequestError` unless the status is 2xx.

        This calls the HTTP client directly: `openai`'s layer would add half as much CPU time again.
        """
        with self._borrow_http_client(role) as client:
            response = client.post(
                self._endpoint.base_url + path,
                params=self._endpoint.query or None,
                headers=self._resolved_headers,
                content=to_json(body),  # six times as fast as `json` on a soft prompt's megabyte
            )
        if not response.is_success:
            raise self._classify_response(response, role)
        return response

    @contextmanager
    def borrow_client(self, role: str) -> Iterator[openai.OpenAI]:
        """Yield an OpenAI client for one call, and translate its exceptions to `RequestError`."""
        with self._borrow_http_client(role) as http_client:
            try:
                yield self._create_openai_client(http_client)
            except openai.APIStatusError as error:
                raise self._classify_response(error.response, role) from None
            except openai.APIConnectionError as error:
                raise self._classify_connection_error(error.__cause__, role) from None

    @contextmanager
    def _borrow_http_client(self, role: str) -> Iterator[httpx2.Client]:
        client = self._acquire_http_client()
        try:
            yield client
        except (httpx2.RequestError, OSError) as error:
            raise self._classify_connection_error(error, role) from None
        finally:
            self._idle_clients.append(client)

    def _acquire_http_client(self) -> httpx2.Client:
        with suppress(IndexError):
            return self._idle_clients.pop()
        try:
            return httpx2.Client(
                timeout=self._timeout,
                follow_redirects=False,
                verify=self._ssl_context,
                trust_env=urlsplit(self._endpoint.base_url).hostname not in _LOOPBACK_HOSTS,
            )
        except ImportError as error:  # a SOCKS proxy needs another package
            raise RequestError(str(error).rstrip("."), kind="fatal", cost="nothing") from None

    def _create_openai_client(self, http_client: httpx2.Client) -> openai.OpenAI:
        return openai.OpenAI(
            base_url=self._endpoint.base_url,
            api_key="none",  # `headers` replaces it; None would read OPENAI_API_KEY
            default_query=self._endpoint.query,
            timeout=self._timeout,
            max_retries=0,  # every attempt must pass through the ledger
            http_client=http_client,
        )

    @cached_property
    def _resolved_headers(self) -> httpx2.Headers:
        """`headers` over the OpenAI client's own, without its X-Stainless telemetry."""
        with httpx2.Client(verify=self._ssl_context, trust_env=False) as http_client:
            default_headers = self._create_openai_client(http_client).default_headers
        items = (*default_headers.items(), *self.headers.items())
        merged = {name.lower(): value for name, value in items}
        return httpx2.Headers(
            {
                name: value
                for name, value in merged.items()
                if isinstance(value, str) and not name.startswith("x-stainless-")
            }
        )

    def _classify_response(self, response: httpx2.Response, role: str) -> RequestError:
        content = decode_json(response.content) or response.text
        return classify_error(response.status_code, content, response.headers, self._endpoint, role)

    def _classify_connection_error(self, error: BaseException | None, role: str) -> RequestError:
        url = self._endpoint.base_url
        if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
            cause = self._endpoint.sanitize_text(str(error))
            return RequestError(
                f"cannot connect to {url} ({cause})", kind="transient", cost="nothing"
            )
        if isinstance(error, httpx2.TimeoutException):
            return RequestError(
                f"{url} timed out (raise {role}.timeout)", kind="throttled", cost="unknown"
            )
        return RequestError(f"{url} dropped the connection", kind="transient", cost="unknown")


def _list_account_headers() -> list[str]:
    """Return the names of the headers that the client fills from OPENAI_* variables."""
    custom_headers = os.environ.get("OPENAI_CUSTOM_HEADERS", "")
    custom_names = re.findall(r"^\s*([^:\n]+?)\s*:", custom_headers, re.MULTILINE)
    return ["OpenAI-Organization", "OpenAI-Project", *custom_names]
