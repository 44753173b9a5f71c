"""Let a command remove its partial files when it receives SIGTERM."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """Raise SystemExit on SIGTERM, which by default skips `finally` blocks. The exit status is 128 + the signal."""

    def handle_signal(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_IGN)  # `timeout` sends it twice.
        sys.exit(128 + number)

    previous_handler = signal.signal(signal.SIGTERM, handle_signal)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGTERM) is handle_signal:
            signal.signal(signal.SIGTERM, previous_handler)
