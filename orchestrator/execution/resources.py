"""Each trial's share of a machine or a cluster."""

import math
from dataclasses import dataclass

from adaptation.errors import InputError
from orchestrator.spec.sweep import Resources

Size = tuple[float, float]  # A node's CPUs and GPUs.
_AUTOSCALE_SLOTS = 64


@dataclass(frozen=True)
class Share:
    cpu: float
    gpu: float
    autoscale: bool

    def trials_on(self, cpus: float, gpus: float) -> int:
        by_cpu = int(cpus / self.cpu + 1e-6)
        return min(by_cpu, int(gpus) * int(1 / self.gpu + 1e-6)) if self.gpu else by_cpu

    def fitting(self, sizes: list[Size]) -> int:
        return sum(self.trials_on(*size) for size in sizes)

    def slots(self, sizes: list[Size]) -> int:
        """How many trials to hand to Ray at once. Those that wait make a cluster grow."""
        return max(self.fitting(sizes), _AUTOSCALE_SLOTS if self.autoscale else 1)

    def __str__(self) -> str:
        return f"{self.cpu:g} CPU" + (f" and {self.gpu:g} GPU" if self.gpu else "")


def choose_share(asked: Resources, sizes: list[Size]) -> Share:
    """What was asked. Otherwise up to four trials to a GPU, which share its node's CPUs."""
    cpus_per_gpu = min((cpus / gpus for cpus, gpus in sizes if cpus and gpus), default=0)
    gpu = asked.gpu
    if gpu is None:
        trials = min(max(int(cpus_per_gpu / (asked.cpu or 1)), 1), 4)
        gpu = math.floor(100 / trials) / 100 if cpus_per_gpu else 0
    share = Share(asked.cpu or min(max(int(cpus_per_gpu * gpu), 1), 4), gpu, asked.autoscale)
    if not (asked.autoscale or any(share.trials_on(*size) for size in sizes)):
        nodes = "; ".join(sorted({f"{cpus:g} CPU and {gpus:g} GPU" for cpus, gpus in sizes}))
        raise InputError(
            f"resources: a trial asks for {share}, which fits no node ({nodes}). Ask for less, "
            "or set resources.autoscale: true if the cluster will add such nodes."
        )
    return share
