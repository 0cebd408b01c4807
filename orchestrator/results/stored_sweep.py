"""The sweep that was last run in an output, in the state that its store has now."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from adaptation.errors import InputError, suggest
from adaptation.keys import Step
from adaptation.methods.model_step import ModelStep
from adaptation.methods.protocols import Protocol
from adaptation.steps import Features
from evaluation.analysis.candidates import candidate_name
from evaluation.formatting import joined
from evaluation.metrics.anomaly_scoring import AnomalyDetector
from evaluation.metrics.subgroups import wilson
from orchestrator.planning.inputs import BackboneInputs
from orchestrator.planning.run import Run
from orchestrator.results.analysis import analyse_tables
from orchestrator.results.predictions import Predictions
from orchestrator.results.reader import Output
from orchestrator.spec.backbones import BackboneEntry
from orchestrator.store.records import Record
from orchestrator.store.store import Damaged

if TYPE_CHECKING:
    import torch

    from orchestrator.worker.workspace import Workspace


class StoredSweep:
    """Finds a sweep's runs, models and predictions. Only the recommendation needs the tables."""

    def __init__(self, output: Output) -> None:
        self.output, self.store, self.records = output, output.store, output.store.records()
        self.plan = output.plan()
        self.schedule = self.plan.schedule(self.records)
        self.predictions = Predictions(output, self.plan, self.schedule)

    def candidate(self, run: Run) -> str:
        return candidate_name(str(run.protocol), run.backbone, len(self.plan.inputs) > 1)

    def name(self, run: Run) -> str:
        return f"{self.candidate(run)}, seed {run.seed}"

    def members(self, run: Run) -> list[tuple[BackboneEntry, BackboneInputs]]:
        """Return the entry and the inputs of the run's backbone, or of each one of its ensemble."""
        pairs = zip(self.plan.sweep.backbones, self.plan.inputs, strict=True)
        return [(entry, inputs) for entry, inputs in pairs if entry.title in run.members]

    def evaluation(self, run: Run) -> Record:
        """Return the record of the run's full evaluation, or else of its clean one."""
        return self.records[run.metric_steps(self.records)[0].key]

    def detector(self, run: Run) -> AnomalyDetector:
        return AnomalyDetector.of(
            run.evaluation.anomaly.score, self.evaluation(run).result["anomaly_threshold"]
        )

    def training_features(self, run: Run) -> Features:
        """Return the pretrained features of all training images, whichever fold the run has."""
        _, inputs = self.members(run)[0]
        return Features(run.model.network, inputs.train)

    def holds(self, step: Step) -> bool:
        return all(each.key in self.records for each in step.stored_in)

    def final_model(self, run: Run) -> ModelStep:
        """Return the model to export: the run's refit if that succeeded, or else the scored one.

        A refit has no held-out images to show that its training went wrong. So it counts as failed
        if it is measurably worse than the scored model on that one's validation images.
        """
        records = [self.records.get(step.key) for step in run.refit_steps]
        if not run.refit or not all(record and record.status == "complete" for record in records):
            return run.single_model
        refit, scored = (self.records[model.key].result for model in (run.refit, run.model))
        least, _ = wilson(scored["val_accuracy"], refit["val_count"])
        gone = self.schedule.is_removed(run.refit.key) and run.refit.weights_used
        return run.single_model if gone or refit["val_accuracy"] < least else run.refit

    def scored_runs(self, candidate: str | None) -> list[Run]:
        runs = (run for run in self.schedule.graph.runs if self.candidate(run) == candidate)
        return list(filter(self.schedule.has_metrics, runs))

    def held_out_predictions(self, run: Run) -> pd.DataFrame:
        """Return a run's held-out predictions, with its other seeds' on any folds that it lacks."""
        by_fold = {each.fold: each for each in (*self.scored_runs(self.candidate(run)), run)}
        (scored,) = self.predictions.sets("id")
        with self.reading():
            tables = [self.predictions.stored(each, scored) for each in by_fold.values()]
        return pd.concat(tables, ignore_index=True)

    def find_run(
        self, protocol: str | None = None, backbone: str | None = None, seed: int | None = None
    ) -> Run:
        """Return the matching run of the lowest seed, preferring a complete one.

        Without a protocol it takes the recommended one, among those on `backbone` if that is given.
        """
        schedule = self.schedule
        labels = dict.fromkeys(run.backbone for run in schedule.graph.runs)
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
        wanted = [run for run in runs if seed in (None, run.seed) and schedule.has_metrics(run)]
        if len(owners := list(dict.fromkeys(run.backbone for run in wanted))) > 1:
            raise InputError(f"{parsed} was run on {joined(owners)}. Choose one with --backbone.")
        if wanted:
            return schedule.first_complete(wanted)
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
        advice = analyse_tables(output.manifest, results, contributions, details).recommendation
        if advice.protocol is None:
            raise InputError(f"there is no recommendation. {advice.text}")
        return advice.protocol, advice.backbone

    def require_kept(self, step: Step, what: str) -> None:
        if self.schedule.is_removed(step.key):
            raise InputError(
                f"`adaptsweep clean` removed {what}. To restore that, repeat the sweep's "
                f"`adaptsweep run` command with: --retrain {step.key}"
            )

    @contextmanager
    def workspace(self, device: "torch.device") -> Iterator["Workspace"]:
        from orchestrator.worker.workspace import Workspace

        with self.reading(), tempfile.TemporaryDirectory() as scratch:
            yield Workspace(self.store, Path(scratch), device)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Turn Damaged into an InputError, and invalidate the step for the next run to redo."""
        try:
            yield
        except Damaged as damaged:
            if damaged.key in self.records:
                self.store.invalidate(damaged.key)
            raise InputError(
                f"{damaged.key} is damaged. Run the sweep again to remake it."
            ) from None
