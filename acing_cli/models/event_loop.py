"""One background event loop for all async callables."""

import asyncio
import threading
from functools import cache

_event_loop_lock = threading.Lock()


def get_shared_event_loop() -> asyncio.AbstractEventLoop:
    """Return the loop of all async callables. Async HTTP clients work only within one loop."""
    with _event_loop_lock:
        return _start_event_loop()


@cache
def _start_event_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="acing-event-loop", daemon=True).start()
    return loop
