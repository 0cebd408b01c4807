"""Waiting for an object store that has stopped answering."""

import re
import time
from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec, Protocol, TypeVar

_LONGEST_OUTAGE = 600  # Seconds.
_LONGEST_PAUSE = 8
_TRANSIENT_ERROR = re.compile(
    r"AWS Error (NETWORK_CONNECTION|REQUEST_TIMEOUT|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|SLOW_DOWN"
    r"|THROTTLING|NO_SUCH_UPLOAD|UNKNOWN \(HTTP status 5)"
)
_answering: set[str] = set()  # Only these addresses are waited for, as another may be mistyped.


class _Addressed(Protocol):
    address: str


Owner = TypeVar("Owner", bound=_Addressed)
Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")


def expect_answers(address: str) -> None:
    """Note that another process has reached this address, so that this one waits for it too."""
    _answering.add(address)


def patiently(address: str, request: Callable[[], Result]) -> Result:
    """Return the result of a request, which is repeated with back-off while the store is down.

    After ten minutes or Ctrl-C, requests to that address fail at once, until one succeeds.
    """
    deadline, pause = time.monotonic() + _LONGEST_OUTAGE, 0.5
    try:
        while True:
            try:
                result = request()
            except OSError as error:
                if time.monotonic() > deadline:
                    _answering.discard(address)
                if address not in _answering or not _TRANSIENT_ERROR.search(str(error)):
                    raise
                time.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
            else:
                _answering.add(address)
                return result
    except KeyboardInterrupt:
        _answering.discard(address)
        raise


def waiting_out_outages(
    method: Callable[Concatenate[Owner, Arguments], Result],
) -> Callable[Concatenate[Owner, Arguments], Result]:
    """Decorate a method that does the same however often it is called, to be called `patiently`."""

    @wraps(method)
    def waiting(owner: Owner, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return patiently(owner.address, lambda: method(owner, *args, **kwargs))

    return waiting
