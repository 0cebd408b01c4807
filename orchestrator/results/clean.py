"""Freeing a store of the models that are not kept, and of what earlier sweeps left."""

from collections import Counter
from contextlib import nullcontext
from itertools import chain

import pandas as pd

from adaptation.errors import InputError, some
from adaptation.keys import Step, closure
from adaptation.methods.model_step import Model
from adaptation.steps import Weights
from evaluation.wording import disk
from orchestrator.planning.runs import Run
from orchestrator.planning.steps import Reference
from orchestrator.results.judgement import judge_output
from orchestrator.results.reader import Output
from orchestrator.results.stored_sweep import StoredSweep
from orchestrator.results.text import aligned, paragraph
from orchestrator.store.lease import holder, leased
from orchestrator.store.removal import Removal

_LOSERS, _MODELS = "search candidates that lost", "models that are not kept"
_WEIGHTS, _OLD = "pretrained weights that no kept model needs", "steps of earlier sweeps"
_STRAYS = "files of abandoned attempts"


def clean_output(output: Output, keep: str, dry_run: bool) -> str:
    """`keep` is "front" or "recommended". Returns what was freed, or would be, in words."""
    location = output.location
    if lease := holder(location):
        raise InputError(
            f"a sweep is running in {location} (process {lease.pid} on {lease.host}). "
            "Clean it once that has ended."
        )
    with nullcontext() if dry_run else leased(location, list):
        sweep = StoredSweep(output)
        kept, unfinished = _kept_runs(sweep, keep), _unfinished_runs(sweep)
        removal, reasons = _removal(sweep, kept, unfinished)
        sizes = Counter[str]()
        for key, size in removal.sizes().items():
            sizes[reasons.get(key, _STRAYS)] += size
        total = sum(info.size for info in location.files("store").values())
        if not dry_run:
            removal.carry_out()

    held = [run for run in kept if not sweep.schedule.is_removed(run.model.key)]
    notes = [f"Kept: {some(_names(sweep, held), 12)}."] if held else []
    if unfinished:
        notes.append("The sweep is unfinished, so all that it may still use is kept too.")
    if not sizes:
        return "\n".join(map(paragraph, ["There is nothing to free.", *notes]))
    table = pd.DataFrame(
        [(why, disk(size)) for why, size in sizes.most_common()], columns=["", "size"]
    )
    freed = f"{'Would free' if dry_run else 'Freed'} {disk(sizes.total())} of {disk(total)}"
    lines = [f"{freed} ({sizes.total() / total:.0%}).", *notes]
    return "\n".join([aligned(table), "", *map(paragraph, lines)])


def _kept_runs(sweep: StoredSweep, keep: str) -> list[Run]:
    """Every seed of the front; or the one run that `export` takes."""
    recommended = sweep.find_run()
    if keep == "recommended":
        return [recommended]
    contest = judge_output(sweep.output).contest
    front = dict.fromkeys(
        [sweep.entrant(recommended), *contest.evidence.names[contest.ranks() == 1]]
    )
    return [run for entrant in front for run in sweep.scored_runs(entrant)]


def _names(sweep: StoredSweep, runs: list[Run]) -> list[str]:
    seeds: dict[str, list[str]] = {}
    for run in runs:
        seeds.setdefault(sweep.entrant(run), []).append(str(run.seed))
    return [f"{name} (seed{'s' * (len(own) > 1)} {', '.join(own)})" for name, own in seeds.items()]


def _unfinished_runs(sweep: StoredSweep) -> list[Run]:
    """Also those that ended after the tables were written, which the front has not weighed."""
    tabled = sweep.output.table("results").set_index(["backbone", "protocol", "seed"]).status

    def unfinished(run: Run) -> bool:
        status = sweep.schedule.run_status(run)
        known = tabled.get((run.backbone, str(run.protocol), run.seed))
        return status in ("pending", "failed") or status != known

    return list(filter(unfinished, sweep.schedule.graph.runs))


def _with_parts(steps: list[Step]) -> dict[str, Step]:
    whole = closure(steps)
    return closure([*whole.values(), *chain(*(step.parts for step in whole.values()))])


def _steps_of(run: Run) -> list[Step]:
    awaited = chain(*(decision.awaits for decision in run.basis.decisions))
    return [*awaited, run.preview, *run.ends, run.latency]


def _feature_source(sweep: StoredSweep, run: Run) -> Step:
    """What `mistakes` gets the training images' features from."""
    features = run.model.pretrained_features
    return features if features.key in sweep.records else features.network.weights


def _removal(
    sweep: StoredSweep, kept: list[Run], unfinished: list[Run]
) -> tuple[Removal, dict[str, str]]:
    """What is to go, and under each key why."""
    graph = sweep.schedule.graph
    current = _with_parts([*graph.steps.values(), *chain(*map(_steps_of, graph.runs))])
    needed = {step.key for run in kept for step in (*run.exported, _feature_source(sweep, run))}
    needed.update(_with_parts([step for run in unfinished for step in (*run.awaits, *run.ends)]))
    unkept = {key for key, step in current.items() if isinstance(step, Model)} - needed
    of_runs = closure(run.model for run in graph.runs if not run.awaits)
    removal, reasons = Removal(sweep.store, sweep.records), {}

    # A model goes before those that it is restored from, so that a kill leaves none half whole.
    for key, step in reversed(current.items()):
        if key in unkept:
            removal.remove_files(key)
            reasons[key] = _MODELS if key in of_runs else _LOSERS
        elif isinstance(step, Weights) and key not in needed:
            removal.remove_files(key)
            reasons[key] = _WEIGHTS
        elif isinstance(step, Reference) and step.source.key in unkept:
            removal.forget(key)
            reasons[key] = _MODELS

    # While a search is open, any stored step may turn out to be one that the sweep goes on to.
    if not any(run.awaits for run in unfinished):
        # The stored plan has the keys of generated sets, but not those of the images behind them.
        for key in removal.stored - current.keys() - set(sweep.output.table("steps").key):
            removal.forget(key)
            reasons[key] = _OLD
    return removal, reasons
