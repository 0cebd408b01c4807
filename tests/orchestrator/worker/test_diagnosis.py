import traceback

import pandas as pd
import pytest
import torch

from orchestrator.results.failures import failures
from orchestrator.worker.diagnosis import LOST, NO_MEMORY, diagnose

HINT = "\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1\n"


def raised(error):
    try:
        raise error from KeyError("out of memory")
    except Exception:
        return traceback.format_exc()


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"), "gpu memory"),
        (torch.AcceleratorError(f"CUDA error: out of memory{HINT}"), "gpu memory"),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `x`"), "gpu memory"),
        (RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR"), "gpu memory"),
        (RuntimeError("FIND was unable to find an engine to execute this"), "gpu memory"),
        (torch.AcceleratorError(f"CUDA error: device-side assert triggered{HINT}"), "device"),
        (RuntimeError("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"), "device"),
        (MemoryError(), "memory"),
        (ValueError("shapes differ"), "error"),
    ],
)
def test_an_error_is_classified_by_its_last_exception(error, kind):
    assert diagnose(raised(error)).kind == kind


def test_torch_running_out_of_host_memory_is_no_fault_of_the_gpu():
    with pytest.raises(RuntimeError) as error:
        torch.empty(2**58)
    assert diagnose(raised(error.value)).kind == "memory"


def test_each_cause_is_given_once_with_what_to_do():
    errors = [raised(OSError(28, "No space left on device", f"/out/probe-{n}")) for n in (1, 2)]
    errors += [raised(torch.OutOfMemoryError(f"Tried to allocate {n} MiB{HINT}")) for n in (8, 64)]
    errors += [f"{LOST}\nFailure # 1", f"{NO_MEMORY}\nFailure # 1", None]
    status = ["failed"] * 6 + ["blocked"]
    table = pd.DataFrame({"key": [*"abcdefg"], "status": status, "error": errors})
    *texts, closing = failures(table)
    steps, causes, advice = zip(*map(str.splitlines, texts), strict=True)
    assert steps == ("Failed: a, b", "Failed: c, d", "Failed: e", "Failed: f")
    assert causes[1:] == ("torch.OutOfMemoryError: Tried to allocate 8 MiB", LOST, NO_MEMORY)
    assert "Free some space" in advice[0]
    assert "lower the batch_size" in advice[1]
    assert "held up 1 other step" in closing
