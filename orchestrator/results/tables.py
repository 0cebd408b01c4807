"""Building the result tables from the store's records."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from adaptation.keys import Step, upstream_of
from adaptation.methods import METHODS
from evaluation.analysis.comparison import Comparison
from evaluation.analysis.selection import NO_WINNER
from evaluation.analysis.statistics import RunStats
from orchestrator.planning.runs import Run
from orchestrator.planning.schedule import Schedule
from orchestrator.planning.search import Search
from orchestrator.results.schemas import schemas, to_parquet
from orchestrator.results.stored_plan import Plan
from orchestrator.store.records import Record
from orchestrator.store.store import Store


class Tables:
    """Builds a sweep's tables. `leader` is the candidate that led when they were last built."""

    def __init__(self, plan: Plan, schedule: Schedule, store: Store) -> None:
        self.sweep, self.schedule, self.store = plan.sweep, schedule, store
        self.leader: str | None = None
        self._inputs = plan.inputs[0]  # Names of sets and classes are the same for all backbones.
        self._read: dict[tuple[str, str], pd.DataFrame] = {}
        self._means: dict[tuple[str, ...], pd.DataFrame] = {}

    def files(self) -> dict[str, bytes]:
        """Return the content of each table's file, by its name."""
        results, records = self.results(), self.schedule.records
        runs = filter(self.schedule.has_metrics, self.schedule.graph.runs)
        scored = [(run, run.metric_steps(records)) for run in runs]
        pairs = ((run, step) for run, steps in scored for step in steps)
        detailed = [(run, s) for run, s in pairs if "details.parquet" in records[s.key].files]
        comparison = Comparison.so_far(RunStats(results), self.sweep.preferences)
        winner = comparison.winner
        self.leader = None if winner == NO_WINNER else comparison.stats.names[winner]
        tables = {
            "steps": self._steps(),
            "search": self._search(),
            "history": self._history(),
            "details": _joined([self._details(run, step) for run, step in detailed]),
            "summary": comparison.summary(),
            "contributions": self._contributions(scored),
            "reliability": _joined([self._own("reliability", run, s[0]) for run, s in scored]),
            "results": results,
        }
        return {f"{name}.parquet": to_parquet(name, table) for name, table in tables.items()}

    def results(self) -> pd.DataFrame:
        rows = [self._result(run) for run in self.schedule.graph.runs]
        return pd.DataFrame(rows, columns=list(schemas()["results"]))

    def _found(self, step: Step) -> dict[str, Any]:
        record = self.schedule.records.get(step.key)
        return record.result if record else {}

    def _result(self, run: Run) -> dict[str, Any]:
        row: dict[str, Any] = {
            "sweep": self.sweep.name,
            "backbone": run.backbone,
            "protocol": str(run.protocol),
            "base": run.protocol.base,
            "insertion": run.protocol.insertion,
            "seed": run.seed,
            "status": self.schedule.run_status(run),
        }
        for stage, params, step in run.stages:
            own = {"augmentation": stage.addition}
            if not run.awaits:
                own |= {"key": step.key, **params}
            row |= {f"{METHODS[stage.method].section()}_{name}": own[name] for name in own}
        if not run.awaits:
            row |= {"model_key": run.model.key, "evaluation_key": run.evaluation.key}
        timing = self._found(run.latency)
        row |= timing.get("metrics", {}) | {"latency_device": timing.get("device")}
        if row["status"] == "skipped":
            row["reason"] = self.schedule.graph.skipped[run.identity]
        scored = self.schedule.has_metrics(run)
        row["partial"] = scored and row["status"] != "complete"
        if scored:
            row |= run.metrics(self.schedule.records)
            row["val_accuracy"] = self._found(run.model).get("val_accuracy")
            row["train_seconds"] = self._train_seconds(run)
        return row

    def _train_seconds(self, run: Run) -> float:
        """Return the time of every step from the stored images to this model, shared or not."""
        needed = (key for key, step in upstream_of([run.model]).items() if not step.on_driver)
        records = filter(None, map(self.schedule.records.get, needed))
        return sum(record.seconds or 0 for record in records)

    def _steps(self) -> pd.DataFrame:
        columns = set(schemas()["steps"])

        def row(step: Step) -> dict[str, Any]:
            record = self.schedule.records.get(step.key)
            known = record.model_dump(include=columns) if record else {}
            state = {"key": step.key, "kind": step.kind, "status": self.schedule.status(step.key)}
            return known | state

        return pd.DataFrame(map(row, self.schedule.graph.steps.values()))

    def _search(self) -> pd.DataFrame:
        graph, records, rows = self.schedule.graph, self.schedule.records, []
        for search in (*graph.decided, *graph.open):
            if isinstance(search, Search):
                chosen = search.decide(records) if search.due(records) else None
                rows += [
                    {**self._found(model), **self._found(validation_step), **params}
                    | {
                        "key": model.key,
                        "backbone": search.backbone,
                        "base": search.base,
                        "seed": seed,
                    }
                    | {"status": self.schedule.status(model.key), "chosen": params == chosen}
                    for params, seed, model, validation_step in search.trials
                ]
        return pd.DataFrame(rows)

    def _history(self) -> pd.DataFrame:
        return pd.DataFrame(
            {"key": key, **epoch}
            for key, step in self.schedule.graph.steps.items()
            for epoch in self._found(step).get("history", [])
        )

    def _own(self, name: str, run: Run, evaluation: Step) -> pd.DataFrame:
        """Return an evaluation's stored table, with the run's backbone, protocol and seed."""
        record = self.schedule.records[evaluation.key]
        if (record.folder, name) not in self._read:
            self._read[record.folder, name] = self.store.table(record, name)
        table = self._read[record.folder, name]
        return table.assign(backbone=run.backbone, protocol=str(run.protocol), seed=run.seed)

    def _details(self, run: Run, step: Step) -> pd.DataFrame:
        table, whole = self._own("details", run, step), step.key == run.evaluation.key
        datasets = [name for suite, name, _ in self._inputs.sets if whole or suite != "corruption"]
        names = pd.Series(np.array(datasets)[table.dataset])
        return table.assign(
            dataset=table.get("corruption", names).astype(object).fillna(names),
            class_name=table.label.map(dict(enumerate(self._inputs.train.classes))),
        )

    def _contributions(self, scored: list[tuple[Run, tuple[Step, ...]]]) -> pd.DataFrame:
        """Return the contributions as means over seeds, which all have the same test images."""
        records: dict[tuple[str, str], list[Record]] = defaultdict(list)
        for run, steps in scored:
            records[run.backbone, str(run.protocol)] += (
                self.schedule.records[s.key] for s in steps
            )

        known, self._means, tables = self._means, {}, []
        for (backbone, protocol), own in records.items():
            folders = tuple(record.folder for record in own)
            self._means[folders] = mean = known[folders] if folders in known else self._mean(own)
            tables.append(mean.assign(backbone=backbone, protocol=protocol))
        return _joined(tables)

    def _mean(self, records: list[Record]) -> pd.DataFrame:
        each = pd.concat(self.store.table(record, "contributions") for record in records)
        return each.groupby(["metric", "unit"], as_index=False).mean()


def _joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
