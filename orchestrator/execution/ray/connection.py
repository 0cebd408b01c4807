"""Starting a private Ray on loopback, or joining the cluster that the user named."""

import logging
import os
import secrets
import signal
import site
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from adaptation.errors import InputError, redact

_ALWAYS = {
    # Ray posts one usage report even when they are off, unless the address goes nowhere.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled:none",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    # The store is the record. Tune's own snapshots would cost more with every trial.
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
}
_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_QUIET = {"logging_level": logging.CRITICAL, "log_to_driver": False}


@contextmanager
def connected(address: str | None) -> Iterator[Path]:
    """Be connected to Ray, with a temporary folder for its files."""
    os.environ.update(_ALWAYS if address else _ALWAYS | _LOOPBACK)
    import ray

    with ExitStack() as stack:
        folder = tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True)
        home = Path(stack.enter_context(folder))
        stack.callback(ray.shutdown)
        if address:
            try:
                ray.init(address, **_QUIET)
            except (OSError, ValueError, RuntimeError) as error:
                raise InputError(redact(f"no Ray cluster answers at {address}: {error}")) from None
        else:
            # The head asks cloud metadata addresses who it is, unless HOME holds this file.
            (home / "ray_bootstrap_config.yaml").write_text("{}")
            # Ray would keep its token in that HOME, where the workers do not look.
            os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex()
            real = {"HOME": str(Path.home())}
            os.environ.update(HOME=str(home), PYTHONUSERBASE=site.getuserbase())
            try:
                ray.init(
                    "local",
                    include_dashboard=False,
                    runtime_env={"env_vars": dict(real)},
                    _temp_dir=str(home),
                    **_QUIET,
                )
            finally:
                os.environ.update(real)
        # Job schedulers stop a sweep with SIGTERM. Ray's own handler would print a C++ stack.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        yield home
