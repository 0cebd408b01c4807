"""Keeping the results that a run replaces, in OUT/earlier/N, and refusing to mix two tasks."""

from collections.abc import Callable
from contextlib import suppress
from itertools import count

import pandas as pd

from adaptation.errors import InputError, first_few, plural
from adaptation.names import SPLITS
from orchestrator.maintenance.migrations import open_output
from orchestrator.planning.schedule import Schedule
from orchestrator.results.reader import Output
from orchestrator.results.schemas import table_files
from orchestrator.results.stored_plan import PLAN_FILE, Plan, parse_plan
from orchestrator.store.location import Location
from orchestrator.store.own_files import OwnFiles
from orchestrator.store.store import FORMAT, FORMAT_FILE, store_format

_SHARED_IMAGES = 0.1  # Two versions of a task share at least this fraction of the smaller one.


def earlier_outputs(location: Location) -> list[Output]:
    """Return the outputs under earlier/, the oldest first."""
    folders = (name.removesuffix(f"/{FORMAT_FILE}") for name in location.files("earlier"))
    numbers = sorted(int(folder) for folder in folders if folder.isdecimal())
    return [open_output(location.child(f"earlier/{number}").address) for number in numbers]


def _has_results(output: Output) -> bool:
    return output.table("results").id_accuracy.notna().any()


def evaluated_images(location: Location) -> set[str]:
    """Return the digests of the images in the output, if a run there has been evaluated."""
    try:
        output = open_output(location.address)
        return set(output.table("splits").digest) if _has_results(output) else set()
    except InputError:  # No sweep has got that far here.
        return set()


def require_same_task(location: Location, plan: Plan, splits: pd.DataFrame) -> None:
    """Raise InputError if the output has finished runs on other images than those of `splits`."""
    output = open_output(location.address)
    try:
        finished = _has_results(output)
        before, classes = output.table("splits"), output.manifest["classes"]
        data = output.manifest["sweep"]["data"]
    except InputError:  # No sweep has got that far here.
        return
    old, new = (set(table.digest[table.split.isin(SPLITS)]) for table in (before, splits))
    origin, own = [data["root"], *map(data["train"].get, ("path", "dataset"))], plan.sweep.data
    same_source = origin == [own.root, own.train.path, own.train.dataset]
    same_classes = tuple(classes) == plan.inputs[0].train.classes
    shared = len(old & new) >= _SHARED_IMAGES * min(len(old), len(new))
    if finished and not shared and not (same_source and same_classes):
        raise InputError(
            f"{location} holds the results of another task: other images, of the classes "
            f"{first_few(classes)}. Give this sweep another name, or another output."
        )


def keep_earlier(location: Location, schedule: Schedule, note: Callable[[str], None]) -> None:
    """Copy the output to earlier/N if `schedule` lacks any of its results, or its format is old."""
    before = _last_schedule(open_output(location.address), schedule)
    if before is None:
        return
    records, runs = schedule.records, before.graph.runs
    kept = {step.key for run in schedule.graph.runs for step in run.metric_steps(records)}
    finished = [run for run in runs if run.metric_steps(records)]
    replaced = [run for run in finished if run.metric_steps(records)[0].key not in kept]
    if not replaced and store_format(location) == FORMAT:
        return
    place = location.show(_copy_to_earlier(location))
    if replaced:
        planned = schedule.graph.steps | schedule.graph.provisional
        unused = sum(run.model.key not in planned for run in replaced)
        fate = f"Models are trained anew for {unused} of them"
        note(
            f"the sweep, its images or adaptsweep's defaults have changed, which replaces "
            f"{len(replaced)} of the {plural(len(finished), 'finished run')} here. "
            f"{fate if unused else 'Their models are only evaluated again'}. The results as they "
            f"were are in {place}, which the other commands take as an output."
        )


def _last_schedule(output: Output, schedule: Schedule) -> Schedule | None:
    """Return the schedule of the sweep that was last run in the output, if one has been."""
    for read in (output.plan, lambda: parse_plan(output.manifest)):  # Either may be damaged.
        with suppress(InputError):
            return read().schedule(schedule.records)
    return None


def _copy_to_earlier(location: Location) -> str:
    """Copy the plan and the tables to a new folder, move the report there, and return its name."""
    folders = (f"earlier/{number}" for number in count(1))
    # The format is copied last, so a copy that was interrupted is finished by the next run.
    folder = next(each for each in folders if not location.exists(f"{each}/{FORMAT_FILE}"))
    report, tables = (OwnFiles(location, kind, print) for kind in ("report", "tables"))
    copied = list(filter(location.exists, table_files()))
    for name in filter(location.exists, [*copied, PLAN_FILE]):
        location.write(f"{folder}/{name}", location.chunks(name))
    pages = report.names() or ["report.html", *(f"report/{n}" for n in location.files("report"))]
    for name in filter(location.exists, [*pages, report.ledger]):
        location.move(name, f"{folder}/{name}")
    location.write(f"{folder}/{FORMAT_FILE}", location.read(FORMAT_FILE))
    tables.adopt(copied)
    return folder
