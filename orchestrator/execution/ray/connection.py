"""Using the caller's Ray, joining the cluster that the user named, or starting a private Ray."""

import logging
import os
import secrets
import site
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from adaptation.errors import InputError, redact
from adaptation.machine import granted_gpus, usable_cpus
from adaptation.process import environment, logger_silenced, signal_handlers_kept
from orchestrator.execution.ray import internals
from orchestrator.execution.resources import memory_for_trials
from orchestrator.worker.scratch import Scratch

_RAY = {
    # Ray posts one usage report even when they are off, unless the address goes nowhere.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled:none",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # Ray sets these handlers in C++, and the caller's could not be restored from a thread.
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
_LONGEST_ROOT = 19  # Bytes. A socket's path has 103 on macOS, of which Ray and we add 84.
_OBJECT_STORE_BYTES = 2**27  # Steps pass nothing through it.
_SET_BY_RAY = ("PYTHONBREAKPOINT", "TUNE_RESULT_BUFFER_LENGTH")
_QUIET = {"logging_level": logging.CRITICAL, "log_to_driver": False}
_ONE_AT_A_TIME = threading.Lock()  # A process has one connection to Ray, whatever its threads.


class Connection(NamedTuple):
    """A connection to Ray for one run of a sweep.

    `run` is a random id that names the scratch folder on each node, and `folder` is the one on this
    machine. If `private`, we started this Ray, and it has only this machine.
    """

    run: str
    folder: Path
    private: bool


def cluster_address(given: str | None) -> str | None:
    """Return the address to join, which is "auto" inside a Ray job, or None to join no cluster.

    Raises InputError for Ray Client.
    """
    if given is None and "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ:
        return "auto"
    # Under Ray Client, Tune runs in an actor, where it cannot reach the driver's schedule.
    meant = os.environ.get("RAY_ADDRESS", "") if given == "auto" else given or ""
    client = sys.modules.get("ray.util.client")
    if "://" in meant or (client and client.ray.is_connected()):
        raise InputError(
            f"a sweep cannot run through {redact(meant) or 'Ray Client'}, as its driver must be on "
            "the cluster. Use: ray job submit --address http://HEAD:8265 --working-dir . -- "
            "adaptsweep run SWEEP --out URI"
        )
    return None if given == "local" else given


@contextmanager
def connected(address: str | None) -> Iterator[Connection]:
    """Connect to Ray for the length of the block, and leave the process as it was."""
    with _ONE_AT_A_TIME, ExitStack() as stack:
        stack.enter_context(signal_handlers_kept())
        stack.enter_context(environment(_TUNE, also_restore=_SET_BY_RAY))
        for name in ("ray.tune", "ray.widgets"):
            stack.enter_context(logger_silenced(logging.getLogger(name)))
        import ray

        run, borrowed = secrets.token_hex(), ray.is_initialized()
        folder = stack.enter_context(_scratch(run))
        # On Ctrl-C, Tune must stop its trials if the caller's Ray lives on. Otherwise, shutting
        # Ray down stops them sooner.
        stack.enter_context(environment({"TUNE_DISABLE_SIGINT_HANDLER": "0" if borrowed else "1"}))
        if not borrowed:
            stack.enter_context(_own_connection(address, run))
        elif address not in (None, "auto"):
            raise InputError(
                f"this process is already connected to Ray, so it cannot join {redact(address)}. "
                "Leave out the address, or call ray.shutdown() first."
            )
        yield Connection(run, folder, private=not (borrowed or address))


@contextmanager
def _scratch(run: str, root: Path | None = None) -> Iterator[Path]:
    scratch = Scratch(run, root)
    try:
        scratch.hold()
        yield scratch.folder
    finally:
        scratch.remove()


def _short_root() -> Path:
    """Return a temporary folder whose path is short enough for Ray's sockets.

    Batch systems set a TMPDIR that is too long.
    """
    root = tempfile.gettempdir()
    return Path(root if len(os.fsencode(root)) <= _LONGEST_ROOT or os.name == "nt" else "/tmp")


@contextmanager
def _own_connection(address: str | None, run: str) -> Iterator[None]:
    import ray

    with ExitStack() as stack:
        stack.callback(internals.reread_environment)
        stack.enter_context(environment(_RAY))
        if not address:
            # Ray would keep its token in the HOME that it starts with, where workers do not look.
            stack.enter_context(environment(_LOOPBACK | {"RAY_AUTH_TOKEN": secrets.token_hex()}))
            folder = stack.enter_context(_scratch(f"Ray of {run}", _short_root()))
        internals.reread_environment()
        stack.callback(ray.shutdown)
        with signal_handlers_kept():
            if address:
                _join(address)
            else:
                _start(folder)
        yield


def _for_workers(**variables: str) -> dict[str, Any]:
    """Return the workers' runtime environment, with these variables and normal priority.

    At Ray's default niceness of 15, any other work on a node would starve them.
    """
    if "RAY_worker_niceness" not in os.environ:
        variables["RAY_worker_niceness"] = "0"
    return {"env_vars": variables}


def _join(address: str) -> None:
    import ray

    try:
        ray.init(address, job_config=internals.job_config(), runtime_env=_for_workers(), **_QUIET)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(redact(f"no Ray cluster answers at {address}: {error}")) from None


@contextmanager
def _start_explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Ray raises a bare Exception when it times out.
        cause = " ".join(str(error).split()).partition(". ")[0][:200] or type(error).__name__
        raise OSError(
            f"Ray did not start ({cause}). The machine may be overloaded, or short of memory or of "
            "space in TMPDIR. Nothing was lost: run the same command again."
        ) from None


def _start(folder: Path) -> None:
    import ray

    # The head asks cloud metadata addresses who it is, unless HOME holds this file.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    for_workers = _for_workers(HOME=str(Path.home()))
    with (
        environment({"HOME": str(folder), "PYTHONUSERBASE": site.getuserbase()}),
        _start_explained(),
    ):
        ray.init(
            "local",
            # Ray knows a container's quota of CPUs, but not which of them a process is bound to.
            num_cpus=max(min(usable_cpus(), internals.cpu_quota()), 1),
            num_gpus=0 if sys.platform == "darwin" else granted_gpus(),  # Only CUDA is used.
            object_store_memory=_OBJECT_STORE_BYTES,
            job_config=internals.job_config(),
            include_dashboard=False,
            runtime_env=for_workers,
            **internals.init_options(memory_for_trials(), folder),
            **_QUIET,
        )
