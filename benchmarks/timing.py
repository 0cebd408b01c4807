"""Timing for the benchmarks."""

import time

import torch


def best_seconds(jobs, rounds):
    """Each job's least time. They take turns, so that a slow spell of the machine hits all."""
    best = dict.fromkeys(jobs, float("inf"))
    for _ in range(rounds):
        for name, job in jobs.items():
            began = time.perf_counter()
            job()
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            best[name] = min(best[name], time.perf_counter() - began)
    return best
