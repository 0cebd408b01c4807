"""Running a sweep: check the inputs, store them, run what is not done, and write the tables."""

import hashlib
import json
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from subprocess import Popen
from typing import Any

from adaptation.errors import InputError, first_few, prefix_errors
from adaptation.models.hub import downloading
from adaptation.progress import reporting_to
from orchestrator.execution.ray.connection import cluster_address, connected
from orchestrator.execution.resources import MemoryEstimate
from orchestrator.execution.retries import Dispatcher
from orchestrator.execution.worker_pool import WorkerPool
from orchestrator.first_probe import Phase, phases_of
from orchestrator.init.given import sweep_from
from orchestrator.inputs.audit import splits_table
from orchestrator.inputs.ingest import Ingest, splits_for_storing
from orchestrator.maintenance.earlier import keep_earlier, require_same_task
from orchestrator.observer import Observer
from orchestrator.planning.budget import Budget
from orchestrator.planning.decisions import Records
from orchestrator.planning.progress import ProgressMeter
from orchestrator.results.ending import Ending, ending
from orchestrator.results.manifest import manifest
from orchestrator.results.mlflow_runs import log_to_mlflow, require_mlflow
from orchestrator.results.predictions import Predictions
from orchestrator.results.reader import Output
from orchestrator.results.schemas import table_files, to_parquet
from orchestrator.results.status import describe_untried
from orchestrator.results.stored_plan import PLAN_FILE, Plan
from orchestrator.results.tables import Tables
from orchestrator.spec.defaults import HUB_FILES
from orchestrator.store.destination import output_location
from orchestrator.store.lease import leased
from orchestrator.store.location import Location
from orchestrator.store.own_files import OwnFiles
from orchestrator.store.store import FORMAT, Damaged, Store, store_format, write_format
from orchestrator.worker.scratch import clear_stale

_PUBLISHED = "store/published.json"
_PROGRESS_SECONDS, _TABLE_SECONDS = 1, 10
_NAMED_STEPS = 4
_ONLY_PROBED = "The budget allowed only a first probe. The same command goes on from here."


@dataclass(frozen=True)
class SweepOutcome:
    """How a sweep ended: whether any run `failed`, and a line on what the budget left `untried`."""

    location: Location
    ending: Ending
    failed: bool
    untried: str


@dataclass(frozen=True)
class Trackers:
    """Who else is told of a sweep: Tune's `callbacks`, and an `mlflow` server, by its URI."""

    callbacks: tuple[Any, ...] = ()
    mlflow: str | None = None


NO_TRACKERS = Trackers()


def run_sweep(
    given: Path | Mapping[str, Any],
    overrides: Sequence[str],
    out: str | None,
    address: str | None,
    observer: Observer,
    budget: Budget,
    retrain: Sequence[str] = (),
    trackers: Trackers = NO_TRACKERS,
) -> SweepOutcome:
    """Run what is left of a sweep, and retrain the removed models whose keys are in `retrain`."""
    if trackers.mlflow:
        require_mlflow()
    sweep, address = sweep_from(given, overrides, observer.note), cluster_address(address)
    location = output_location(sweep, out, remote=address is not None)
    later = sweep.used_backbones[1:] if sweep.has_default_backbones else []
    later_files = [HUB_FILES[entry.title] for entry in later]

    def phases(download: Popen[bytes] | None) -> Iterator[Phase]:
        with prefix_errors(given if isinstance(given, Path) else None):
            yield from phases_of(sweep, splits_for_storing(sweep), location, budget, download)

    with reporting_to(observer.files_counted), downloading(later_files) as download:
        for phase in phases(download):
            keys = retrain if phase.whole else ()
            driver = Driver(phase.ingest, location, observer, budget, keys, trackers)
            summary = driver.run(address)
    if trackers.mlflow:
        log_to_mlflow(trackers.mlflow, Output(location.address), observer.note, observer.warn)
    untried = _ONLY_PROBED
    if phase.whole:
        untried = describe_untried(driver.schedule, driver.seconds_left)
    return SweepOutcome(location, summary, driver.failed, untried)


def _next_time(began: float, interval: float) -> float:
    """Return when to repeat work that has just ended, so that it takes at most 2% of the time."""
    return time.monotonic() + max(interval, 50 * (time.monotonic() - began))


class Driver:
    """Runs one sweep in one output folder. It prints nothing itself, and reports to an Observer."""

    def __init__(
        self,
        ingest: Ingest,
        location: Location,
        observer: Observer,
        budget: Budget,
        retrain: Sequence[str] = (),
        trackers: Trackers = NO_TRACKERS,
    ) -> None:
        self.sweep, self.ingest, self.location = ingest.sweep, ingest, location
        self.observer, self.budget, self.trackers = observer, budget, trackers
        self.store = Store.create(
            location, [*table_files(), "report.html", "report"], observer.warn
        )
        self.files = OwnFiles(location, "tables", observer.warn)
        self.warnings, self.retrain = ingest.warnings(), retrain
        self.splits = splits_table(ingest.splits)
        self._running: set[str] = set()
        self._progress_due = self._tables_due = 0.0
        self._tabled: object = None
        self._earlier_kept = self._answer_tabled = False
        self.seconds_left: float | None = None

    def run(self, address: str | None) -> Ending:
        """Run the steps that are left, write the tables and the report, and return the summary."""
        require_same_task(self.location, Plan(self.sweep, self.ingest.inputs), self.splits)
        for note in self.ingest.splits.notes:
            self.observer.note(note)
        for warning in self.warnings:
            self.observer.warn(warning)
        clear_stale(Path(tempfile.gettempdir()))
        with leased(self.location, lambda: sorted(self._running)) as self.held_lease:
            self._begin(self.store.recover())
            for last_try in (False, True):
                if not self.schedule.done:
                    self._work(address)
                if not self.held_lease.held():
                    raise self.held_lease.loss()
                try:
                    return self._publish()
                except Damaged:
                    if last_try:
                        break
                    self._begin(self.store.recover(thorough=True))
        raise OSError(f"files in {self.location} keep failing their checksums")

    def _begin(self, records: Records) -> None:
        for key in (spoilt := self.ingest.spoilt(records)):
            self.store.invalidate(key)
        self.ingest.reuse(records, self.store)
        self.plan = Plan(self.sweep, self.ingest.inputs)
        self.schedule = self.plan.schedule({k: r for k, r in records.items() if k not in spoilt})
        self.tables = Tables(self.plan, self.schedule, self.store)
        self.schedule.refit_leader(self.tables.run_to_refit)
        if self.retrain:
            self._ask_to_retrain()
        if incomplete := self.schedule.evaluations_missing_substeps():
            for key in incomplete:
                self.store.invalidate(key)
            self.schedule.revise(dict.fromkeys(incomplete))
        self.predictions = Predictions(Output(self.location.address), self.plan, self.schedule)

    def _ask_to_retrain(self) -> None:
        graph = self.schedule.graph
        if unknown := sorted(set(self.retrain) - graph.steps.keys() - graph.provisional.keys()):
            raise InputError(
                f"--retrain: this sweep has no step {first_few(unknown)}. Give a model_key of its "
                "results.parquet, with the sweep file and options that were run."
            )
        self.schedule.ask_for(self.retrain)

    @property
    def failed(self) -> bool:
        runs = self.schedule.graph.runs
        return any(self.schedule.run_status(run) == "failed" for run in runs)

    def _work(self, address: str | None) -> None:
        with ExitStack() as stack:
            connection = stack.enter_context(connected(address))
            from orchestrator.execution.ray.callbacks import UserCallbacks
            from orchestrator.execution.ray.cluster import Cluster
            from orchestrator.execution.ray.trial import WorkerSettings
            from orchestrator.execution.ray.tuner import run_trials

            callbacks = UserCallbacks(self.trackers.callbacks, self.location)
            pool = self._worker_pool(connection.private)
            cluster = Cluster(pool, connection, self.location, self.observer)
            cluster.open()
            stack.callback(cluster.close)
            stack.callback(self.observer.stopped)
            self._store_inputs()
            self._write_plan_and_splits()
            self._running = self.schedule.running
            self._write_predictions()
            stack.callback(self._write_tables)
            stack.callback(self._running.clear)  # After Ctrl-C they are pending again.
            self._write_tables()
            meter = ProgressMeter(self.schedule, pool.dispatcher.durations)

            def tick() -> None:
                if self.held_lease.lost:
                    raise self.held_lease.loss()
                if time.monotonic() >= self._progress_due:
                    self._show(meter, pool, cluster.waiting())
                if time.monotonic() >= self._tables_due or self._answered() > self._answer_tabled:
                    self._write_tables()

            seconds = self.sweep.resources.checkpoint_seconds
            settings = WorkerSettings(
                self.location, connection.run, seconds, self.trackers != NO_TRACKERS
            )
            try:
                run_trials(cluster, settings, callbacks, self.observer.warn, tick)
            except KeyboardInterrupt:
                self._write_predictions()
                raise
            self._running.clear()
            self._show(meter, pool, None)

    def _show(self, meter: ProgressMeter, pool: WorkerPool, waiting: str | None) -> None:
        began, progress = time.monotonic(), meter.read(len(pool.requests), waiting)
        self.seconds_left = progress.seconds_left
        doing: dict[str, None] = {}
        for worker in pool.workers:
            if worker.step and worker.step.key in self._running and len(doing) < _NAMED_STEPS:
                what = pool.dispatcher.purposes.activity(worker.step)
                doing[f"{what} ({worker.progress})" if worker.progress else what] = None
        leader, left = self.tables.leader, self.budget.left
        self.observer.progressed(
            replace(progress, activities=tuple(doing), leader=leader, budget_left=left)
        )
        self._progress_due = _next_time(began, _PROGRESS_SECONDS)

    def _worker_pool(self, private: bool) -> WorkerPool:
        graph = self.schedule.graph
        estimate = MemoryEstimate.of((graph.steps | graph.provisional).values(), self.ingest)
        dispatcher = Dispatcher(self.schedule, self.store, self.ingest, self.budget)
        return WorkerPool(dispatcher, self.sweep.resources, estimate, private, self.observer)

    def _store_inputs(self) -> None:
        self.location.remove(_PUBLISHED)
        self.schedule.revise(self.ingest.write_missing(self.schedule.records, self.store))

    def _answered(self) -> bool:
        return self.schedule.graph.first_answer <= self.schedule.records.keys()

    def _write_tables(self) -> None:
        self._answer_tabled = self._answered()
        began, state = time.monotonic(), (len(self.schedule.records), set(self._running))
        with suppress(Damaged, OSError):  # `_publish` repairs or reports these.
            if state != self._tabled and self.held_lease.held():
                self.files.replace({"sweep.json": self._manifest(), **self.tables.files()})
                self._tabled = state
        self._tables_due = _next_time(began, _TABLE_SECONDS)

    def _write_predictions(self) -> None:
        """Write predictions.parquet, which is too large to rewrite with the other tables."""
        with suppress(Damaged, OSError):
            if self.held_lease.held():
                self.predictions.write(self.splits, self.files)

    def _manifest(self) -> bytes:
        return manifest(self.plan, self.schedule, self.warnings)

    def _write_plan_and_splits(self) -> None:
        if not self._earlier_kept:
            keep_earlier(self.location, self.schedule, self.observer.note)
            self._earlier_kept = True
        self.location.write(PLAN_FILE, self.plan.as_file())
        splits = to_parquet("splits", self.splits)
        self.files.replace({"sweep.json": self._manifest(), "splits.parquet": splits})
        if store_format(self.location) != FORMAT:
            write_format(self.location)

    def _write_results(self) -> None:
        self._write_plan_and_splits()
        self.files.replace(self.tables.files())
        self.predictions.write(self.splits, self.files)

    def _publish(self) -> Ending:
        """Write the tables and the report unless they are up to date, and return the summary."""
        records, digest = self.schedule.records, hashlib.sha256(self._manifest())
        for key in self.schedule.graph.steps:
            digest.update(f"{key} {key in records and records[key].finished_at}".encode())
        digest.update(self.splits.path.str.cat().encode())
        for warning in self.schedule.warnings():
            self.observer.warn(warning)

        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            published = json.loads(self.location.read(_PUBLISHED))
            if published["state"] == digest.hexdigest() and self._outputs_intact():
                return Ending(*published["ending"])
        from orchestrator.maintenance.before_after import before_and_after
        from orchestrator.results.analysis import analyse_output
        from orchestrator.results.report import write_report

        self._write_results()
        analysis = analyse_output(output := Output(self.location.address))
        write_report(output, analysis, self.observer.warn)
        change = before_and_after(output, analysis.comparison.balanced)
        summary = ending(analysis, output.table("steps"), change)
        published = {"state": digest.hexdigest(), "ending": summary}
        self.location.write(_PUBLISHED, json.dumps(published).encode())
        return summary

    def _outputs_intact(self) -> bool:
        return (
            self.location.read(PLAN_FILE) == self.plan.as_file()
            and self.files.intact(table_files())
            and OwnFiles(self.location, "report", self.observer.warn).intact(["report.html"])
        )
