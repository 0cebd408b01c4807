"""Using the caller's Ray, joining the cluster that the user named, or starting a private Ray."""

import importlib
import logging
import secrets
import site
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from adaptation.errors import InputError, redact
from orchestrator.execution.process import environment, logger_silenced, signal_handlers_kept

_RAY = {
    # Ray posts one usage report even when they are off, unless the address goes nowhere.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled:none",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # Its handlers are set below Python, where a thread could not put the caller's back.
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",
}
_TUNE = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    # The store is the record. Tune's own snapshots would cost more with every trial.
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    # A trial that is stopped in the middle of its step would be waited for, for ten minutes.
    "TUNE_FORCE_TRIAL_CLEANUP_S": "10",
}
_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_SET_BY_RAY = ("PYTHONBREAKPOINT", "TUNE_RESULT_BUFFER_LENGTH")
_QUIET = {"logging_level": logging.CRITICAL, "log_to_driver": False}
_ONE_AT_A_TIME = threading.Lock()  # A process has one connection to Ray, whatever its threads.


class Connection(NamedTuple):
    """`folder` is for Ray's temporary files. A `private` Ray is ours alone, on this machine."""

    folder: Path
    private: bool


@contextmanager
def connected(address: str | None) -> Iterator[Connection]:
    """Be connected to Ray, and afterwards leave this process as it was."""
    with _ONE_AT_A_TIME, ExitStack() as stack:
        stack.enter_context(signal_handlers_kept())
        stack.enter_context(environment(_TUNE, also_restore=_SET_BY_RAY))
        for name in ("ray.tune", "ray.widgets"):
            stack.enter_context(logger_silenced(name))
        import ray

        temporary = tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True)
        folder, borrowed = Path(stack.enter_context(temporary)), ray.is_initialized()
        # On Ctrl-C, Tune must itself end its trials on a Ray that lives on. Ours ends them sooner.
        stack.enter_context(environment({"TUNE_DISABLE_SIGINT_HANDLER": "0" if borrowed else "1"}))
        if not borrowed:
            stack.enter_context(_own_connection(address, folder))
        elif address not in (None, "auto"):
            raise InputError(
                f"this process is already connected to Ray, so it cannot join {redact(address)}. "
                "Leave out the address, or call ray.shutdown() first."
            )
        yield Connection(folder, private=not (borrowed or address))


@contextmanager
def _own_connection(address: str | None, folder: Path) -> Iterator[None]:
    import ray

    with ExitStack() as stack:
        stack.callback(_reread_environment)
        stack.enter_context(environment(_RAY))
        if not address:
            # Ray would keep its token in the HOME that it starts with, where workers do not look.
            stack.enter_context(environment(_LOOPBACK | {"RAY_AUTH_TOKEN": secrets.token_hex()}))
        _reread_environment()
        stack.callback(ray.shutdown)
        with signal_handlers_kept():
            if address:
                _join(address)
            else:
                _start(folder)
        yield


def _reread_environment() -> None:
    """Ray reads its switches on import and its token on first use, and either may be long past."""
    importlib.reload(importlib.import_module("ray._private.ray_constants"))
    importlib.import_module("ray._raylet").AuthenticationTokenLoader.instance().reset_cache()


def _join(address: str) -> None:
    import ray

    try:
        ray.init(address, **_QUIET)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(redact(f"no Ray cluster answers at {address}: {error}")) from None


def _start(folder: Path) -> None:
    import ray

    # The head asks cloud metadata addresses who it is, unless HOME holds this file.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    for_workers = {"env_vars": {"HOME": str(Path.home())}}
    with environment({"HOME": str(folder), "PYTHONUSERBASE": site.getuserbase()}):
        ray.init(
            "local",
            include_dashboard=False,
            runtime_env=for_workers,
            _temp_dir=str(folder),
            **_QUIET,
        )
