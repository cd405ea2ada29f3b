"""OpenAI's Batch API: requests at half price, answered within 24 hours."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from acing_cli.models.base import RequestError
from acing_cli.models.openai.client_pool import ClientPool, RawResponse
from acing_cli.models.openai.errors import decode_json

ENDPOINT = "/v1/chat/completions"
TOKEN_KEY = "acing_token"
PAGE_SIZE = 100

_FINAL_STATUSES = {"completed", "failed", "expired", "cancelled"}
_RESULT_FILE_KEYS = ("output_file_id", "error_file_id")


class BatchApi:
    """The file and batch endpoints of one server. Every method can raise `RequestError`."""

    def __init__(self, clients: ClientPool, role: str) -> None:
        self._clients = clients
        self._role = role

    def submit_bodies(self, bodies: Mapping[str, dict[str, Any]], token: str) -> str:
        """Upload request bodies by `custom_id`, start a batch and return its ID."""
        lines = (
            json.dumps({"custom_id": key, "method": "POST", "url": ENDPOINT, "body": body}) + "\n"
            for key, body in bodies.items()
        )
        with self._clients.borrow_client(self._role) as client:
            upload = client.files.with_raw_response.create(
                file=("requests.jsonl", "".join(lines).encode()),
                purpose="batch",
                extra_headers=self._clients.headers,
            )
        batch = {
            "input_file_id": self._decode_object(upload.content, "id")["id"],
            "endpoint": ENDPOINT,
            "completion_window": "24h",
            "metadata": {TOKEN_KEY: token},
        }
        return self._decode_object(self._call_api("post", "/batches", body=batch), "id")["id"]

    def find_batch_id(self, token: str) -> str | None:
        """Return the ID of the batch that carries `token`, searching from the newest."""
        parameters: dict[str, Any] = {"limit": PAGE_SIZE}
        while True:
            page = self._decode_object(self._call_api("get", "/batches", parameters), "data")
            for batch in page["data"]:
                if (batch.get("metadata") or {}).get(TOKEN_KEY) == token:
                    return batch["id"]
            if not (page.get("has_more") and page["data"]):
                return None
            parameters["after"] = page["data"][-1]["id"]

    def download_responses(self, batch_id: str) -> dict[str, dict[str, Any]] | None:
        """Return `status_code` and `body` by `custom_id`, or None while the batch is running.

        A request that the batch did not run, for example because it expired, is absent.
        """
        batch = self._get_batch(batch_id)
        if batch["status"] not in _FINAL_STATUSES:
            return None
        responses = {}
        for file_id in filter(None, map(batch.get, _RESULT_FILE_KEYS)):
            content = self._call_api("get", f"/files/{file_id}/content")
            for line in filter(bytes.strip, content.splitlines()):
                result = self._decode_object(line, "custom_id")
                if result.get("response"):
                    responses[result["custom_id"]] = result["response"]
        return responses

    def delete_files(self, batch_id: str) -> None:
        """Delete a batch's input and result files, ignoring any that cannot be deleted."""
        batch = self._get_batch(batch_id)
        for file_id in filter(None, map(batch.get, ("input_file_id", *_RESULT_FILE_KEYS))):
            with suppress(RequestError):
                self._call_api("delete", f"/files/{file_id}")

    def _get_batch(self, batch_id: str) -> dict[str, Any]:
        return self._decode_object(self._call_api("get", f"/batches/{batch_id}"), "status")

    def _call_api(
        self, method: str, path: str, query: Mapping[str, Any] | None = None, **arguments: Any
    ) -> bytes:
        options = {"headers": self._clients.headers, "params": query or {}}
        with self._clients.borrow_client(self._role) as client:
            send = getattr(client, method)
            return send(path, cast_to=RawResponse, options=options, **arguments).content

    @staticmethod
    def _decode_object(content: bytes, required_key: str) -> dict[str, Any]:
        value = decode_json(content)
        if not (isinstance(value, dict) and required_key in value):
            message = f"the Batch API returned a response without '{required_key}'"
            raise RequestError(message, kind="transient", cost="unknown")
        return value
