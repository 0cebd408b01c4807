"""The sweep last run in an output, as its store has it now."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from adaptation.errors import InputError, suggest
from adaptation.keys import Step
from adaptation.methods.protocols import Protocol
from evaluation.analysis.entrants import entrant_name
from evaluation.anomaly_scoring import Alarm
from evaluation.wording import joined
from orchestrator.planning.runs import Run
from orchestrator.results.judgement import judge_tables
from orchestrator.results.predictions import Predictions
from orchestrator.results.reader import Output
from orchestrator.results.stored_plan import read_plan
from orchestrator.spec.backbones import Entry
from orchestrator.store.records import Record
from orchestrator.store.store import Damaged

if TYPE_CHECKING:
    import torch

    from orchestrator.worker.workspace import Workspace


class StoredSweep:
    """Only a recommendation needs the tables, so a named run is found at any moment."""

    def __init__(self, output: Output) -> None:
        self.output, self.store, self.records = output, output.store, output.store.records()
        self.plan = read_plan(self.store, self.records)
        self.schedule = self.plan.schedule(self.records)
        self.predictions = Predictions(self.store, self.plan, self.schedule)

    def entrant(self, run: Run) -> str:
        return entrant_name(str(run.protocol), run.backbone, len(self.plan.inputs) > 1)

    def name(self, run: Run) -> str:
        return f"{self.entrant(run)}, seed {run.seed}"

    def entry(self, run: Run) -> Entry:
        return next(entry for entry in self.plan.sweep.backbones if entry.title == run.backbone)

    def score(self, run: Run) -> Record:
        """That of its whole score, or else of the one on the clean images."""
        return self.records[run.measured(self.records)[0].key]

    def alarm(self, run: Run) -> Alarm:
        return Alarm.of(run.score.anomaly.score, self.score(run).result["anomaly_threshold"])

    def scored_runs(self, entrant: str | None) -> list[Run]:
        runs = (run for run in self.schedule.graph.runs if self.entrant(run) == entrant)
        return list(filter(self.schedule.has_figures, runs))

    def find_run(
        self, protocol: str | None = None, backbone: str | None = None, seed: int | None = None
    ) -> Run:
        """The lowest seed that is complete, or else that has been scored on the clean images.

        Without a protocol it takes the recommended one: of all, or of those on the backbone.
        """
        schedule, labels = self.schedule, [entry.title for entry in self.plan.sweep.backbones]
        if backbone is not None and backbone not in labels:
            raise InputError(
                f'this sweep has no backbone "{backbone}". {suggest(backbone, labels)}'
            )
        if protocol is None:
            protocol, backbone = self._recommended(backbone)
        parsed = Protocol.parse(protocol)
        everything = [run for run in schedule.graph.runs if backbone in (None, run.backbone)]
        runs = sorted((run for run in everything if run.protocol == parsed), key=lambda r: r.seed)
        if not runs:
            known = dict.fromkeys(str(run.protocol) for run in everything)
            raise InputError(f"this sweep has no {parsed}. {suggest(str(parsed), known)}")
        wanted = [run for run in runs if seed in (None, run.seed) and schedule.has_figures(run)]
        if len(owners := list(dict.fromkeys(run.backbone for run in wanted))) > 1:
            raise InputError(f"{parsed} was run on {joined(owners)}. Choose one with --backbone.")
        if wanted:
            return min(wanted, key=lambda run: schedule.run_status(run) != "complete")
        states = dict.fromkeys(f"seed {run.seed} is {schedule.run_status(run)}" for run in runs)
        which = "" if seed is None else f" with seed {seed}"
        raise InputError(f"{parsed} has no complete run{which}: {', '.join(states)}.")

    def _recommended(self, backbone: str | None) -> tuple[str, str | None]:
        output = self.output
        results, contributions = output.table("results"), output.table("contributions")
        if backbone is not None:
            results = results[results.backbone == backbone]
            contributions = contributions[contributions.backbone == backbone]
        details = output.table("details")
        advice = judge_tables(output.setup, results, contributions, details).recommendation
        if advice.protocol is None:
            raise InputError(f"there is no recommendation. {advice.text}")
        return advice.protocol, advice.backbone

    def require_kept(self, step: Step, what: str) -> None:
        if self.schedule.is_removed(step.key):
            raise InputError(
                f"`adaptsweep clean` removed {what}. To make that again, repeat the sweep's "
                f"`adaptsweep run` command with: --retrain {step.key}"
            )

    @contextmanager
    def workspace(self, device: "torch.device") -> Iterator["Workspace"]:
        from orchestrator.worker.workspace import Workspace

        with self.reading(), tempfile.TemporaryDirectory() as scratch:
            yield Workspace(self.store, Path(scratch), device)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """A step that turns out to be damaged is left for the next run to do again."""
        try:
            yield
        except Damaged as damaged:
            if damaged.key in self.records:
                self.store.void(damaged.key)
            raise InputError(
                f"{damaged.key} is damaged. Run the sweep again to remake it."
            ) from None
