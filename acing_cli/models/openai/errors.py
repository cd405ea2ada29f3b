"""Classification of error responses: which to retry, which belong to a row, and which are fatal."""

import json
import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from acing_cli.core.text import clip_text
from acing_cli.models.base import RequestError
from acing_cli.models.openai.endpoint import Endpoint

MAX_QUOTED_BYTES = 240

_THROTTLED_STATUSES = {402, 429, 503, 529}  # 402 only with a retry delay
_TRANSIENT_STATUSES = {408, 409, 425}
_GATEWAY_STATUSES = {408, 502, 504, 520, 524}  # the upstream model may have replied and charged
_STATUS_BY_CODE = {"invalid_api_key": 401, "model_not_found": 404, "invalid_request_error": 400}
_FILTER_CODES = {
    "content_filter",
    "content_policy_violation",
    "invalid_prompt",
    "cyber_policy",
    "bio_policy",
    "misalignment_policy_violation",
}
_NO_QUOTA_CODE = re.compile(
    "insufficient_quota|credit_balance_exhausted|(spend|usage)_limit_exceeded"
)
_NO_QUOTA_MESSAGE = re.compile("credit balance is too low|key limit exceeded", re.IGNORECASE)
_INVALID_KEY_MESSAGE = re.compile("API key not valid|pass a valid API key|API key expired")
_OUTPUT_LIMIT_MESSAGE = "output limit was reached"
_DECIMAL = r"\d+(?:\.\d+)?"

_SETTING_REMEDIES = {
    "enable-prompt-embeds": "start vllm serve with that flag",
    "temperature": "set {role}.temperature=null",
    "reasoning_effort": "set +{role}.parameters.reasoning_effort to a value that it supports",
    "service_tier": "set {role}.tier=default",
    "prompt_cache": "unset {role}.provider and {role}.price.cache_write",
    "max_completion_tokens": "set {role}.length_parameter to the name that it accepts",
}
# A setting is the same in every request, so an error about it cannot belong to one row.
_SETTING_ERROR_CODES = {"unsupported_parameter", "unsupported_value", "unknown_parameter"}
_SETTING_ERROR_MESSAGE = re.compile(
    "Unsupported (parameter|value)|Unexpected fields|enable-prompt-embeds|max_completion_tokens"
)


def decode_json(content: bytes | str) -> Any:
    """Return the JSON value of a response body, or None if it is not JSON."""
    try:
        return json.loads(content)
    except ValueError:
        return None


def classify_invalid_completion(
    content: Any, headers: Mapping[str, str], endpoint: Endpoint, role: str
) -> RequestError:
    """Classify a successful response that is no completion, such as a gateway's error or a page."""
    content = _unwrap_array(content)
    error = content.get("error") if isinstance(content, dict) else None
    if not error:
        message = f"{endpoint.base_url} returned a response that is not a chat completion"
        return RequestError(message, kind="transient", cost="unknown")
    code = _get_field(error, "code")
    status = int(code) if code.isdecimal() else _STATUS_BY_CODE.get(code)
    status = status or _STATUS_BY_CODE.get(_get_field(error, "type"), 500)
    return classify_error(status, content, headers, endpoint, role)


def classify_error(
    status: int, content: Any, headers: Mapping[str, str], endpoint: Endpoint, role: str
) -> RequestError:
    """Classify an error from its HTTP status, decoded body and headers.

    The error's message has no secrets, and names the `role` setting that can fix it.
    """
    url = endpoint.base_url
    content = _unwrap_array(content)
    error = content.get("error", content) if isinstance(content, dict) else content
    code = _get_field(error, "code")
    text = _get_field(error, "message") or _get_field(error, "detail") or str(error or "")
    text = " ".join(endpoint.sanitize_text(text).split())
    summary = f"HTTP {status}"
    if text and not text.startswith("<"):  # an HTML page says nothing useful
        summary += f": {clip_text(text, MAX_QUOTED_BYTES).rstrip('.')}"
    retry_after = _get_retry_delay(headers, error)

    if code in _FILTER_CODES or (status == 403 and "reasons" in _get_metadata(error)):
        return RequestError(f"{url} filtered the request ({summary})", kind="filtered")
    if (
        (status == 402 and retry_after is None)
        or _NO_QUOTA_CODE.search(f"{_get_field(error, 'type')} {code}")
        or _NO_QUOTA_MESSAGE.search(text)
    ):
        return RequestError(f"the account at {url} has no quota left ({summary})", kind="fatal")
    if status == 429 and text.startswith("Request too large"):  # above the whole per-minute limit
        return RequestError(f"{url} refused the request ({summary})", kind="rejected")
    if status in _THROTTLED_STATUSES | _TRANSIENT_STATUSES or (status >= 500 and status != 501):
        return RequestError(
            f"{url} failed ({summary})",
            kind="throttled" if status in _THROTTLED_STATUSES else "transient",
            cost="unknown" if status in _GATEWAY_STATUSES else "a request",
            retry_after=retry_after,
        )
    if status == 401 or _INVALID_KEY_MESSAGE.search(text):
        return RequestError(_explain_authentication_error(status, endpoint, role), kind="fatal")
    if status in (404, 405, 410, 501) or status < 400:
        message = f"{url} has no such model or path ({summary}); "
        return RequestError(f"{message}check {role}.model and {role}.base_url", kind="fatal")
    return _classify_rejection(status, code, text, summary, endpoint, role)


def _classify_rejection(
    status: int, code: str, text: str, summary: str, endpoint: Endpoint, role: str
) -> RequestError:
    message = f"{endpoint.base_url} refused the request ({summary})"
    if _OUTPUT_LIMIT_MESSAGE in text:  # the output was generated, so it may have been charged
        return RequestError(f"{message}; raise {role}.max_tokens", kind="rejected", cost="unknown")
    if "context" in text.lower():
        remedy = f"give the model a longer context, or lower {role}.max_tokens"
        return RequestError(f"{message}; {remedy}", kind="rejected")
    if status == 403 and not endpoint.has_credentials:
        remedy = f"if it requires a key, name its variable in {role}.api_key_env"
        return RequestError(f"{message}; {remedy}", kind="rejected")
    for name, remedy in _SETTING_REMEDIES.items():
        if name in text:
            message += f"; {remedy.format(role=role)}"
            break
    is_setting_error = code in _SETTING_ERROR_CODES or _SETTING_ERROR_MESSAGE.search(text)
    return RequestError(message, kind="fatal" if is_setting_error else "rejected")


def _explain_authentication_error(status: int, endpoint: Endpoint, role: str) -> str:
    """The server's message is omitted, because it often quotes part of the key."""
    if not endpoint.has_credentials:
        return f"{endpoint.base_url} requires a key; name its variable in {role}.api_key_env"
    variables = endpoint.key_variable or ", ".join(endpoint.header_variables.values())
    return f"{endpoint.base_url} refused the key in {variables} (HTTP {status})"


def _unwrap_array(content: Any) -> Any:
    """Gemini returns an error as the only element of an array."""
    return content[0] if isinstance(content, list) and content else content


def _get_field(error: Any, name: str) -> str:
    return str(error.get(name) or "") if isinstance(error, dict) else ""


def _get_metadata(error: Any) -> dict[str, Any]:
    """OpenRouter's moderation errors list their `reasons` here."""
    metadata = error.get("metadata") if isinstance(error, dict) else None
    return metadata if isinstance(metadata, dict) else {}


def _get_retry_delay(headers: Mapping[str, str], error: Any) -> float | None:
    """Return the requested delay in seconds, from the headers or Gemini's `RetryInfo` detail."""
    for name, unit_seconds in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        value = headers.get(name, "").strip()
        if re.fullmatch(_DECIMAL, value):
            return float(value) * unit_seconds
    if date := parsedate_tz(headers.get("retry-after")):
        return max(mktime_tz(date) - time.time(), 0)
    details = error.get("details") if isinstance(error, dict) else None
    for detail in details if isinstance(details, list) else ():
        if match := re.fullmatch(f"({_DECIMAL})s", _get_field(detail, "retryDelay")):
            return float(match[1])
    return None
