"""Context managers that change the state of the calling process, and restore it."""

import faulthandler
import logging
import os
import signal
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager


@contextmanager
def environment(changes: Mapping[str, str], also_restore: Iterable[str] = ()) -> Iterator[None]:
    """Set environment variables for a while.

    Only those and `also_restore` are restored, as other threads may set others meanwhile.
    """
    before = {name: os.environ.get(name) for name in (*changes, *also_restore)}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def signal_handlers_kept() -> Iterator[None]:
    """Restore any signal handler that the block replaces, if this is the main thread."""
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    dumps_faults = faulthandler.is_enabled()
    try:
        yield
    finally:
        if not dumps_faults:
            faulthandler.disable()
        if threading.current_thread() is threading.main_thread():
            for number, handler in handlers.items():
                if handler is not None and signal.getsignal(number) is not handler:
                    signal.signal(number, handler)


@contextmanager
def logger_silenced(logger: logging.Logger) -> Iterator[None]:
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
