"""One copy of each local decoder for all the cells of a sweep on one machine.

The sweep's own process serves the decoders, so the server cannot outlive it. Calls are pickled
over a Unix socket in a directory that only the user can enter.
"""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from multiprocessing.connection import Client, Connection, Listener
from typing import Any, cast

from acing_cli.core.errors import AcingError
from acing_cli.models import hub

_server_address: str | None = None
_active_calls: Counter[str] = Counter()  # by model
_active_calls_lock = threading.Lock()


@contextmanager
def serve_decoders() -> Iterator[str]:
    """Serve local decoders from this process, and yield the address for `use_decoder_server`."""
    is_stopping = threading.Event()
    with Listener(backlog=128) as listener:

        def accept_connections() -> None:
            while (connection := listener.accept()) and not is_stopping.is_set():
                threading.Thread(target=_serve_call, args=(connection,), daemon=True).start()
            connection.close()

        thread = threading.Thread(target=accept_connections, daemon=True)
        thread.start()
        try:
            yield cast(str, listener.address)
        finally:
            is_stopping.set()
            Client(listener.address).close()  # unblocks `accept`
            thread.join()


def use_decoder_server(address: str | None) -> None:
    """Send this process's decoder calls to another process or, with None, run them here."""
    global _server_address
    _server_address = address


def run_on_decoder_server[F: Callable[..., Any]](method: F) -> F:
    """Decorate a decoder's method so that it runs on the server, if this process has one."""

    @wraps(method)
    def call_method(decoder: Any, *arguments: Any, **keywords: Any) -> Any:
        if not _server_address:
            return method(decoder, *arguments, **keywords)
        try:
            with Client(_server_address) as connection:
                connection.send((call_method, decoder, arguments, keywords))
                result = connection.recv()
        except (EOFError, OSError):
            raise AcingError(
                f"The sweep's process, which serves {decoder.model}, has stopped. "
                "Repeat the sweep's command to resume."
            ) from None
        if isinstance(result, Exception):
            raise result
        return result

    return cast(F, call_method)


def _serve_call(connection: Connection) -> None:
    with connection, suppress(EOFError, OSError):  # the cell was killed
        method, decoder, arguments, keywords = connection.recv()
        _count_call(decoder.model, 1)
        try:
            result = method(decoder, *arguments, **keywords)
        except Exception as error:
            result = error
        _count_call(decoder.model, -1)
        connection.send(result)


def _count_call(model: str, change: int) -> None:
    """A model that is serving a call must not be unloaded."""
    with _active_calls_lock:
        _active_calls[model] += change
        hub.in_use = set(+_active_calls)
