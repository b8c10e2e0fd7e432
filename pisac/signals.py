"""Turns SIGINT and SIGTERM into a request that the work answers at its next safe point."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from types import FrameType


@contextlib.contextmanager
def requests_to_stop(second_interrupt_exits: bool = True) -> Iterator[list[int]]:
    """Yields a list, to which each SIGINT or SIGTERM is appended."""
    received: list[int] = []

    def note(number: int, frame: FrameType | None) -> None:
        if second_interrupt_exits and received and number == signal.SIGINT:
            if os.isatty(1):
                os.write(1, b"\x1b[?25h\n")  # The progress bar has hidden the cursor.
            os._exit(128 + number)  # Every file is written atomically, so there is nothing to clean up.
        received.append(number)

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
