"""Deleting from a store the models that are not kept, and the steps that no result needs."""

from collections import Counter
from contextlib import nullcontext
from itertools import chain

import pandas as pd

from adaptation.errors import InputError, first_few
from adaptation.keys import Step, upstream_of
from adaptation.methods.model_step import ModelStep
from adaptation.steps import TextWeights, Weights
from evaluation.formatting import format_bytes
from orchestrator.maintenance.earlier import earlier_outputs
from orchestrator.planning.run import Run
from orchestrator.planning.steps import Reference
from orchestrator.results.analysis import analyse_output
from orchestrator.results.reader import Output
from orchestrator.results.stored_sweep import StoredSweep
from orchestrator.results.text import aligned, paragraph
from orchestrator.store.lease import holder, leased
from orchestrator.store.removal import Removal
from orchestrator.store.store import require_own_store

_LOSING_TRIALS, _MODELS = "models that lost a search", "models that are not kept"
_WEIGHTS, _OLD = "pretrained weights that no kept model needs", "steps that no result needs"
_ABANDONED = "files of abandoned attempts"


def clean_output(output: Output, keep: str, dry_run: bool) -> str:
    """Free disk space, and return an account of what was freed, or in a `dry_run` would be.

    `keep` is "front" or "recommended".
    """
    require_own_store(location := output.location)
    if lease := holder(location):
        raise InputError(
            f"a sweep is running in {location} (process {lease.pid} on {lease.host}). "
            "Clean it once that has ended."
        )
    with nullcontext() if dry_run else leased(location, list):
        sweep = StoredSweep(output)
        kept, unfinished = _kept_runs(sweep, keep), _unfinished_runs(sweep)
        earlier = [StoredSweep(each) for each in earlier_outputs(location)]
        removal, reasons = _removal(sweep, kept, unfinished, earlier, keep)
        sizes = Counter[str]()
        for key, size in removal.sizes().items():
            sizes[reasons.get(key, _ABANDONED)] += size
        total = sum(info.size for info in location.files("store").values())
        if not dry_run:
            removal.execute()

    held = [run for run in kept if not sweep.schedule.is_removed(run.model.key)]
    notes = [f"Kept: {first_few(_names(sweep, held), 12)}."] if held else []
    if earlier:
        notes.append(f"So are those of {location.show('earlier')}, until you delete its folders.")
    if unfinished:
        notes.append("The sweep is unfinished, so all that it may still use is kept too.")
    if not sizes:
        return "\n".join(map(paragraph, ["There is nothing to free.", *notes]))
    table = pd.DataFrame(
        [(why, format_bytes(size)) for why, size in sizes.most_common()], columns=["", "size"]
    )
    verb = "Would free" if dry_run else "Freed"
    freed = f"{verb} {format_bytes(sizes.total())} of {format_bytes(total)}"
    lines = [f"{freed} ({sizes.total() / total:.0%}).", *notes]
    return "\n".join([aligned(table), "", *map(paragraph, lines)])


def _kept_runs(sweep: StoredSweep, keep: str) -> list[Run]:
    """Return every run on the Pareto front, or only the run that `export` takes by default."""
    recommended = sweep.find_run()
    if keep == "recommended":
        return [recommended]
    comparison = analyse_output(sweep.output).comparison
    front = dict.fromkeys(
        [sweep.candidate(recommended), *comparison.stats.names[comparison.ranks() == 1]]
    )
    return [run for candidate in front for run in sweep.scored_runs(candidate)]


def _names(sweep: StoredSweep, runs: list[Run]) -> list[str]:
    seeds: dict[str, list[str]] = {}
    for run in runs:
        seeds.setdefault(sweep.candidate(run), []).append(str(run.seed))
    return [f"{name} (seed{'s' * (len(own) > 1)} {', '.join(own)})" for name, own in seeds.items()]


def _unfinished_runs(sweep: StoredSweep) -> list[Run]:
    """Return the runs that are pending or failed, or that ended after the tables were written."""
    tabled = sweep.output.table("results").set_index(["backbone", "protocol", "seed"]).status

    def unfinished(run: Run) -> bool:
        status = sweep.schedule.run_status(run)
        known = tabled.get((run.backbone, str(run.protocol), run.seed))
        return status in ("pending", "failed") or status != known

    return list(filter(unfinished, sweep.schedule.graph.runs))


def _with_substeps(steps: list[Step]) -> dict[str, Step]:
    whole = upstream_of(steps)
    return upstream_of([*whole.values(), *chain(*(step.substeps for step in whole.values()))])


def _steps_of(run: Run) -> list[Step]:
    awaited = chain(*(decision.awaits for decision in run.depends_on.decisions))
    return [*awaited, run.clean_eval, *run.final_steps, *run.refit_steps, run.latency]


def _needed_by(sweep: StoredSweep, run: Run) -> tuple[Step, ...]:
    """Return the steps that `export` needs, and the weights if `mistakes` must embed the images."""
    embedded = sweep.holds(sweep.training_features(run))
    return run.exported if embedded else (*run.exported, *run.model.network.weights.stored_in)


def _kept_of_earlier(sweep: StoredSweep, keep: str) -> list[Run]:
    """Return an earlier output's kept runs, or all its finished ones if it recommends none."""
    try:
        return _kept_runs(sweep, keep)
    except InputError:
        return list(filter(sweep.schedule.has_metrics, sweep.schedule.graph.runs))


def _removal(
    sweep: StoredSweep,
    kept: list[Run],
    unfinished: list[Run],
    earlier: list[StoredSweep],
    keep: str,
) -> tuple[Removal, dict[str, str]]:
    """Return what to delete, and the reason for each step's key."""
    sweeps = [sweep, *earlier]
    runs = [run for each in sweeps for run in each.schedule.graph.runs]
    steps = [step for each in sweeps for step in each.schedule.graph.steps.values()]
    current = _with_substeps([*steps, *chain(*map(_steps_of, runs))])
    own = zip(sweeps, [kept, *(_kept_of_earlier(each, keep) for each in earlier)], strict=True)
    needed = {step.key for each, its in own for run in its for step in _needed_by(each, run)}
    needed.update(
        _with_substeps(
            [
                step
                for run in unfinished
                for step in (*run.awaits, *run.final_steps, *run.refit_steps)
            ]
        )
    )
    unkept = {key for key, step in current.items() if isinstance(step, ModelStep)} - needed
    of_runs = upstream_of(
        s for run in runs if not run.awaits for s in (run.model, *run.refit_steps)
    )
    removal, reasons = Removal(sweep.store, sweep.records), {}

    # A model is deleted before those that it is restored from, in case the command is killed.
    for key, step in reversed(current.items()):
        if key in unkept:
            removal.remove_files(key)
            reasons[key] = _MODELS if key in of_runs else _LOSING_TRIALS
        elif isinstance(step, Weights | TextWeights) and key not in needed:
            removal.remove_files(key)
            reasons[key] = _WEIGHTS
        elif isinstance(step, Reference) and step.source.key in unkept:
            removal.forget(key)
            reasons[key] = _MODELS

    # While a search is open, any stored step may turn out to be one that the sweep goes on to.
    if not any(run.awaits for run in unfinished):
        # The stored plan has the keys of generated sets, but not those of the images behind them.
        listed = {key for each in sweeps for key in each.output.table("steps").key}
        for key in removal.stored - current.keys() - listed:
            removal.forget(key)
            reasons[key] = _OLD
    return removal, reasons
