"""A chat server that uses little CPU time. Usage: python loopback_server.py LATENCY_SECONDS"""

import asyncio
import json
import re
import sys
from contextlib import suppress
from itertools import count
from zlib import crc32

proposal_numbers = count()


def build_completion(body: bytes) -> bytes:
    """Return a new instruction for a proposal request, and a hashed label for any other."""
    is_proposal = b"I gave a friend" in body or b"<current>" in body
    text = "ab"[crc32(body) % 2]
    if is_proposal:
        text = f"Pick the label, in way {next(proposal_numbers)}."
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": text},
        "finish_reason": "stop",
    }
    if b"prompt_embeds" in body:  # a soft prompt; a small decoder often repeats an instruction
        text = f" pick the label, in way number {crc32(body) % 250} only."
        choice = {"text": text, "finish_reason": "stop"}
    usage = {"prompt_tokens": len(body) // 4, "completion_tokens": 2, "total_tokens": 0}
    return json.dumps({"model": "m", "choices": [choice], "usage": usage}).encode()


async def serve_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Answer the requests of one keep-alive connection."""
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while head := await reader.readuntil(b"\r\n\r\n"):
            body = await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
            await asyncio.sleep(float(sys.argv[1]))
            content = build_completion(body)
            headers = b"Content-Type: application/json\r\nContent-Length: %d" % len(content)
            writer.write(b"HTTP/1.1 200 OK\r\n%s\r\n\r\n%s" % (headers, content))


async def main() -> None:
    """Print the base URL, and serve until killed."""
    server = await asyncio.start_server(serve_connection, "127.0.0.1", 0, backlog=1024)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
