"""The result tables: views of the store for one sweep."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from evaluation.analysis.pareto import summarise
from orchestrator.planning.graph import Inputs, Run
from orchestrator.planning.schedule import Schedule
from orchestrator.planning.steps import Step
from orchestrator.results.schemas import SCHEMAS, to_parquet
from orchestrator.spec.sweep import Sweep
from orchestrator.store.store import Store


class Tables:
    def __init__(self, sweep: Sweep, inputs: Inputs, schedule: Schedule, store: Store) -> None:
        self.sweep, self.inputs, self.schedule, self.store = sweep, inputs, schedule, store
        self._details: dict[str, pd.DataFrame] = {}

    def write(self, final: bool) -> None:
        """Replace the tables. Those that only the analysis reads wait for the end."""
        results = self.results()
        tables = {
            "steps": self._steps(),
            "search": self._search(),
            "history": self._history(),
            "details": _joined([self._run_details(run) for run in self._complete_runs()]),
            "summary": summarise(results),
        }
        if final:
            tables |= {"contributions": self._contributions(), "reliability": self._reliability()}
        else:
            for name in ("contributions", "reliability"):
                self.store.location.remove(f"{name}.parquet")
        for name, table in (tables | {"results": results}).items():
            self.store.location.write(f"{name}.parquet", to_parquet(name, table))

    def results(self) -> pd.DataFrame:
        rows = [self._result(run) for run in self.schedule.graph.runs]
        return pd.DataFrame(rows, columns=list(SCHEMAS["results"]))

    def _found(self, step: Step) -> dict[str, Any]:
        record = self.schedule.records.get(step.key)
        return record.result if record else {}

    def _complete_runs(self) -> list[Run]:
        runs = self.schedule.graph.runs
        return [run for run in runs if self.schedule.run_status(run) == "complete"]

    def _result(self, run: Run) -> dict[str, Any]:
        protocol, model = run.protocol, run.evaluation.model
        row: dict[str, Any] = {
            "sweep": self.sweep.name,
            "backbone": self.sweep.backbone.name,
            "protocol": str(protocol),
            "base": protocol.base,
            "lp_augmentation": protocol.lp_augmentation,
            "ft_augmentation": protocol.ft_augmentation,
            "insertion": protocol.insertion,
            "seed": run.seed,
            "status": self.schedule.run_status(run),
        }
        if run.awaits:
            return row
        row |= {"model_key": model.key, "evaluation_key": run.evaluation.key}
        if run.probe:
            row |= {"lp_key": run.probe.key, "lp_lr": run.probe.training.lr}
        if run.tuned:
            row |= {"ft_key": run.tuned.key, "ft_lr": run.tuned.training.lr}
            row["ft_batchnorm"] = run.tuned.batchnorm
        if row["status"] == "complete":
            for end in run.ends:
                row |= self._found(end)["metrics"]
            row["val_accuracy"] = self._found(model).get("val_accuracy")
            stages = filter(None, [run.probe and run.probe.features, run.probe, run.tuned])
            records = filter(None, (self.schedule.records.get(stage.key) for stage in stages))
            row["train_seconds"] = sum(record.seconds or 0 for record in records)
        return row

    def _steps(self) -> pd.DataFrame:
        def row(step: Step) -> dict[str, Any]:
            record = self.schedule.records.get(step.key)
            known = record.model_dump(include=set(SCHEMAS["steps"])) if record else {}
            state = {"key": step.key, "kind": step.kind, "status": self.schedule.status(step.key)}
            return known | state

        return pd.DataFrame(map(row, self.schedule.graph.steps.values()))

    def _search(self) -> pd.DataFrame:
        return pd.DataFrame(
            self._found(step)
            | {"key": step.key, "base": search.base, "lr": step.training.lr}
            | {"batchnorm": getattr(step, "batchnorm", None), "chosen": step is search.chosen}
            | {"status": self.schedule.status(step.key)}
            for search in self.schedule.graph.searches
            for step in search.candidates
        )

    def _history(self) -> pd.DataFrame:
        return pd.DataFrame(
            {"key": key, **epoch}
            for key, step in self.schedule.graph.steps.items()
            for epoch in self._found(step).get("history", [])
        )

    def _stored(self, step: Step, name: str) -> pd.DataFrame:
        return self.store.table(self.schedule.records[step.key], name)

    def _run_details(self, run: Run) -> pd.DataFrame:
        if (name := f"{run.protocol} {run.seed}") not in self._details:
            table = self._stored(run.evaluation, "details")
            datasets = np.array([name for _, name, _ in self.inputs.sets])
            self._details[name] = table.assign(
                protocol=str(run.protocol),
                seed=run.seed,
                dataset=datasets[table.dataset],
                class_name=table.label.map(dict(enumerate(self.inputs.train.classes))),
            )
        return self._details[name]

    def _reliability(self) -> pd.DataFrame:
        return _joined(
            [
                self._stored(run.evaluation, "reliability").assign(
                    protocol=str(run.protocol), seed=run.seed
                )
                for run in self._complete_runs()
            ]
        )

    def _contributions(self) -> pd.DataFrame:
        """Averaged over seeds, as all seeds are scored on the same images."""
        runs_of, tables = defaultdict(list), []
        for run in self._complete_runs():
            runs_of[str(run.protocol)].append(run)
        for protocol, runs in runs_of.items():
            each = pd.concat(self._stored(end, "contributions") for run in runs for end in run.ends)
            mean = each.groupby(["metric", "unit"], as_index=False).contribution.mean()
            tables.append(mean.assign(protocol=protocol))
        return _joined(tables)


def _joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
