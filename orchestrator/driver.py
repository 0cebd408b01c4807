"""Running a sweep: check the inputs, store them, run what is not done, and write the tables."""

import hashlib
import json
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from adaptation.errors import InputError, located, some
from adaptation.progress import watched_by
from orchestrator.execution.crew import Crew
from orchestrator.execution.ray.connection import cluster_address, connected
from orchestrator.execution.resources import Footprint, Size, choose_share, doubt_about
from orchestrator.execution.retries import Dispatcher
from orchestrator.inputs.audit import splits_table
from orchestrator.inputs.ingest import Ingest
from orchestrator.observer import Observer
from orchestrator.planning.budget import Budget
from orchestrator.planning.decisions import Records
from orchestrator.planning.progress import Progress, ProgressMeter
from orchestrator.results.manifest import manifest
from orchestrator.results.predictions import Predictions
from orchestrator.results.reader import Output
from orchestrator.results.schemas import schemas, to_parquet
from orchestrator.results.status import describe_untried
from orchestrator.results.stored_plan import Plan, write_plan
from orchestrator.results.tables import Tables
from orchestrator.results.upgrade import reuse_predictions
from orchestrator.spec.reader import read_sweep
from orchestrator.store.destination import output_location
from orchestrator.store.lease import leased
from orchestrator.store.location import Location
from orchestrator.store.store import Damaged, Store, store_format
from orchestrator.worker.scratch import clear_stale

_OUTPUTS = [*(f"{name}.parquet" for name in schemas()), "sweep.json", "report.html"]
_PUBLISHED = "store/published.json"
_PROGRESS_SECONDS, _TABLE_SECONDS = 1, 10


@dataclass(frozen=True)
class Finished:
    """How a sweep ended: whether any run `failed`, and what the budget left `untried`."""

    location: Location
    summary: str
    failed: bool
    untried: str


def run_sweep(
    given: Path | Mapping[str, Any],
    overrides: Sequence[str],
    out: str | None,
    address: str | None,
    observer: Observer,
    budget: Budget,
    retrain: Sequence[str] = (),
) -> Finished:
    """Do what is left of a sweep, and the removed steps whose keys are in `retrain`."""
    sweep, address = read_sweep(given, overrides), cluster_address(address)
    location = output_location(sweep, out, remote=address is not None)
    version = store_format(location)
    with watched_by(observer.counted):
        with located(given if isinstance(given, Path) else None):
            ingest = Ingest(sweep, version, for_storing=True)
        driver = Driver(ingest, location, observer, budget, retrain)
        summary = driver.run(address)
    untried = describe_untried(driver.schedule, driver.seconds_left)
    return Finished(location, summary, driver.failed, untried)


class Driver:
    def __init__(
        self,
        ingest: Ingest,
        location: Location,
        observer: Observer,
        budget: Budget,
        retrain: Sequence[str] = (),
    ) -> None:
        self.sweep, self.ingest, self.location = ingest.sweep, ingest, location
        self.plan, self.observer, self.budget = Plan(self.sweep, ingest.inputs), observer, budget
        self.store = Store.create(location, [*_OUTPUTS, "report"], observer.warn)
        self.warnings, self.retrain = ingest.warnings(), retrain
        self.splits = splits_table(ingest.survey)
        self._running: set[str] = set()
        self._progress_due = self._tables_due = 0.0
        self._tabled: object = None
        self.seconds_left: float | None = None

    def run(self, address: str | None) -> str:
        """Do what is left, and return the closing summary."""
        for note in self.ingest.survey.notes:
            self.observer.note(note)
        for warning in self.warnings:
            self.observer.warn(warning)
        clear_stale(Path(tempfile.gettempdir()))
        with leased(self.location, lambda: sorted(self._running)) as self.claim:
            records = self.store.recover()
            reuse_predictions(self.store, records, self.plan)
            self._begin(records)
            for last_try in (False, True):
                if not self.schedule.done:
                    self._work(address)
                if not self.claim.held():
                    raise self.claim.loss()
                try:
                    return self._publish()
                except Damaged:
                    if last_try:
                        break
                    self._begin(self.store.recover(thorough=True))
        raise OSError(f"files in {self.location} keep failing their checksums")

    def _begin(self, records: Records) -> None:
        self.schedule = self.plan.schedule(records)
        if self.retrain:
            self._ask_to_retrain()
        if hollow := self.schedule.hollow_scores():
            for key in hollow:
                self.store.void(key)
            self.schedule.revise(dict.fromkeys(hollow))
        self.tables = Tables(self.plan, self.schedule, self.store)
        self.predictions = Predictions(self.store, self.plan, self.schedule)

    def _ask_to_retrain(self) -> None:
        graph = self.schedule.graph
        if unknown := sorted(set(self.retrain) - graph.steps.keys() - graph.guesses.keys()):
            raise InputError(
                f"--retrain: this sweep has no step {some(unknown)}. Give a model_key of its "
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
            from orchestrator.execution.ray import nodes, tuner

            crew = self._crew(nodes.node_sizes, connection.private)
            if not connection.private:
                nodes.check_nodes(self.location)
                stack.callback(nodes.clear_scratch, connection.run)
            self.observer.started(crew.share, crew.slots)
            stack.callback(self.observer.stopped)
            self.location.remove(_PUBLISHED)
            self._store_inputs()
            self._write_setup()
            self._running = self.schedule.running
            self._write_predictions()
            stack.callback(self._write_tables)
            stack.callback(self._running.clear)  # After Ctrl-C they are pending again.
            self._write_tables()
            meter = ProgressMeter(self.schedule, crew.dispatcher.pace)

            def tick() -> None:
                if self.claim.lost:
                    raise self.claim.loss()
                if time.monotonic() >= self._progress_due:
                    waiting = nodes.describe_wait(crew.share) if crew.stalled else None
                    self._show(meter.read(crew.slots, waiting))
                if time.monotonic() >= self._tables_due:
                    self._write_tables()

            seconds = self.sweep.resources.checkpoint_seconds
            try:
                tuner.run_trials(crew, connection, self.location, seconds, self.observer.warn, tick)
            except KeyboardInterrupt:
                self._write_predictions()
                raise
            self._running.clear()
            self._show(meter.read(crew.slots, None))

    def _show(self, progress: Progress) -> None:
        self.seconds_left = progress.seconds_left
        leader, left = self.tables.leader, self.budget.left
        self.observer.progressed(replace(progress, leader=leader, budget_left=left))
        self._progress_due = time.monotonic() + _PROGRESS_SECONDS

    def _crew(self, sizes: Callable[[], list[Size]], private: bool) -> Crew:
        graph, asked = self.schedule.graph, self.sweep.resources
        footprint = Footprint.of((graph.steps | graph.guesses).values(), self.ingest.weight_bytes)
        share = choose_share(asked, sizes(), footprint)
        if doubt := doubt_about(share, asked):
            self.observer.warn(doubt)
        dispatcher = Dispatcher(self.schedule, self.store, self.ingest, self.budget)
        return Crew(dispatcher, share, sizes, private, self.observer.warn)

    def _store_inputs(self) -> None:
        self.schedule.revise(self.ingest.write_missing(self.schedule.records, self.store))
        self.ingest.spool.clear()

    def _write_tables(self) -> None:
        began, state = time.monotonic(), (len(self.schedule.records), set(self._running))
        with suppress(Damaged, OSError):  # The last writing repairs or reports these.
            if state != self._tabled and self.claim.held():
                self.location.write("sweep.json", self._manifest())
                self.tables.write()
                self._tabled = state
        # A large sweep writes less often, so that tables take a fixed share of the driver's time.
        self._tables_due = time.monotonic() + max(_TABLE_SECONDS, 50 * (time.monotonic() - began))

    def _write_predictions(self) -> None:
        """As the work begins, or is cut short. They are too many to write while it goes on."""
        with suppress(Damaged, OSError):
            if self.claim.held():
                self.predictions.write(self.splits)

    def _manifest(self) -> bytes:
        return manifest(self.plan, self.schedule, self.warnings, self.ingest.store_format)

    def _write_setup(self) -> None:
        write_plan(self.store, self.plan)
        self.location.write("sweep.json", self._manifest())
        self.location.write("splits.parquet", to_parquet("splits", self.splits))

    def _publish(self) -> str:
        """Write the tables and the report, unless they were last written from the same state."""
        records, digest = self.schedule.records, hashlib.sha256(self._manifest())
        for key in self.schedule.graph.steps:
            digest.update(f"{key} {key in records and records[key].finished_at}".encode())
        digest.update(self.splits.path.str.cat().encode())
        for warning in self.schedule.warnings():
            self.observer.warn(warning)

        def state() -> list[object]:
            return [digest.hexdigest(), *map(self.location.size, _OUTPUTS)]

        with suppress(FileNotFoundError, ValueError):
            published = json.loads(self.location.read(_PUBLISHED))
            if published["state"] == state():
                return published["summary"]
        from orchestrator.results.judgement import judge_output
        from orchestrator.results.report import write_report
        from orchestrator.results.summary import sweep_summary

        self._write_setup()
        self.tables.write()
        self.predictions.write(self.splits)
        judgement = judge_output(output := Output(self.location.address))
        write_report(output, judgement)
        summary = sweep_summary(judgement, output.table("steps"), output.setup).text()
        self.location.write(_PUBLISHED, json.dumps({"state": state(), "summary": summary}).encode())
        return summary
