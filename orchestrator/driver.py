"""Running a sweep: check the inputs, store them, run what is not done, and write the tables."""

import hashlib
import json
import os
import time
from contextlib import ExitStack, suppress
from functools import partial

from orchestrator.audit import audit, splits_table
from orchestrator.dispatch import Dispatcher
from orchestrator.graph import build_graph
from orchestrator.ingest import Ingest
from orchestrator.lease import leased
from orchestrator.location import Location
from orchestrator.manifest import manifest
from orchestrator.progress import ProgressView
from orchestrator.schedule import Schedule
from orchestrator.schemas import SCHEMAS, to_parquet
from orchestrator.shares import choose_share
from orchestrator.store import Damaged, Store
from orchestrator.sweep import Sweep
from orchestrator.tables import Tables
from orchestrator.terminal import err, warn

_OUTPUTS = [*(f"{name}.parquet" for name in SCHEMAS), "sweep.json", "report.html"]
_PUBLISHED = "store/published.json"
_TABLE_SECONDS = 10


def cluster_address(given: str | None) -> str | None:
    """The cluster given, or the one whose job this is. None means a private Ray."""
    if given is None and "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ:
        return "auto"
    return None if given == "local" else given


class Driver:
    def __init__(self, sweep: Sweep, ingest: Ingest, location: Location) -> None:
        self.sweep, self.ingest, self.location = sweep, ingest, location
        self.store = Store.create(location, [*_OUTPUTS, "report"])
        self.warnings = audit(ingest.survey)
        self._started: set[str] = set()
        self._tables_due = 0.0

    def run(self, address: str | None) -> str:
        """Do what is left, and return the closing summary."""
        for warning in self.warnings:
            warn(warning)
        with leased(self.location, lambda: sorted(self._started)):
            build = partial(build_graph, self.sweep, self.ingest.inputs)
            self.schedule = Schedule(build, self.store.recover())
            self.tables = Tables(self.sweep, self.ingest.inputs, self.schedule, self.store)
            for last_try in (False, True):
                if not self.schedule.done:
                    self._work(address)
                try:
                    return self._publish()
                except Damaged:
                    if last_try:
                        break
                    self.schedule = self.tables.schedule = Schedule(build, self.store.recover(True))
        raise OSError(f"files in {self.location} keep failing their checksums")

    @property
    def failed(self) -> bool:
        runs = self.schedule.graph.runs
        return any(self.schedule.run_status(run) in ("failed", "pending") for run in runs)

    def _work(self, address: str | None) -> None:
        from orchestrator.tuning.connection import connected

        with ExitStack() as stack:
            folder = stack.enter_context(connected(address))
            from orchestrator.tuning import nodes, tuner

            share = choose_share(self.sweep.resources, sizes := nodes.node_sizes())
            if address:
                nodes.check_nodes(self.location)
            err.print(f"Each trial gets {share}; up to {share.slots(sizes)} run at once.")
            self.location.remove(_PUBLISHED)
            self._store_inputs()
            self._write_setup()
            stack.callback(nodes.clear_scratch, self.location)
            stack.callback(self._write_tables)
            stack.callback(self.schedule.running.clear)  # After Ctrl-C they are pending again.
            progress = stack.enter_context(ProgressView(self.schedule))

            def tick(waiting: str | None) -> None:
                progress.update(len(self._started), waiting)
                if time.monotonic() >= self._tables_due:
                    self._write_tables()

            dispatcher = Dispatcher(self.schedule, self.store, self.ingest, tick)
            self._started = dispatcher.started
            seconds = self.sweep.resources.checkpoint_seconds
            tuner.run_trials(dispatcher, self.location, share, seconds, folder)

    def _store_inputs(self) -> None:
        graph = self.schedule.graph
        steps = [step for step in (graph.steps | graph.guesses).values() if step.on_driver]
        missing = [step for step in steps if step.key not in self.schedule.records]
        self.schedule.revise({step.key: self.ingest.write(step, self.store) for step in missing})

    def _write_tables(self) -> None:
        began = time.monotonic()
        with suppress(Damaged, OSError):  # The last writing repairs or reports these.
            self.tables.write(final=False)
        # A large sweep writes less often, so that tables take a fixed share of the driver's time.
        self._tables_due = time.monotonic() + max(_TABLE_SECONDS, 50 * (time.monotonic() - began))

    def _manifest(self) -> bytes:
        content = manifest(self.sweep, self.ingest, self.schedule, self.warnings)
        return json.dumps(content, indent=2, ensure_ascii=False).encode()

    def _write_setup(self) -> None:
        self.location.write("sweep.json", self._manifest())
        self.location.write(
            "splits.parquet", to_parquet("splits", splits_table(self.ingest.survey))
        )

    def _publish(self) -> str:
        """Write the tables and the report, unless they were last written from the same state."""
        records, digest = self.schedule.records, hashlib.sha256(self._manifest())
        for key in self.schedule.graph.steps:
            digest.update(f"{key} {key in records and records[key].finished_at}".encode())
        digest.update(splits_table(self.ingest.survey).path.str.cat().encode())
        for warning in filter(None, (s.warning(records) for s in self.schedule.graph.searches)):
            warn(warning)

        def state() -> list[object]:
            return [digest.hexdigest(), *map(self.location.size, _OUTPUTS)]

        with suppress(FileNotFoundError, ValueError):
            published = json.loads(self.location.read(_PUBLISHED))
            if published["state"] == state():
                return published["summary"]
        from orchestrator.outcome import conclude

        self._write_setup()
        self.tables.write(final=True)
        summary = conclude(self.location)
        self.location.write(_PUBLISHED, json.dumps({"state": state(), "summary": summary}).encode())
        return summary
