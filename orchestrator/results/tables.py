"""The result tables: views of the store for one sweep."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from adaptation.keys import Step, closure
from adaptation.methods import METHODS
from evaluation.analysis.contest import Contest
from evaluation.analysis.criteria import NOBODY
from evaluation.analysis.evidence import Evidence
from orchestrator.planning.runs import Run
from orchestrator.planning.schedule import Schedule
from orchestrator.planning.search import Search
from orchestrator.results.schemas import schemas, to_parquet
from orchestrator.results.stored_plan import Plan
from orchestrator.store.records import Record
from orchestrator.store.store import Store


class Tables:
    """`leader` is the entrant that led when they were last written."""

    def __init__(self, plan: Plan, schedule: Schedule, store: Store) -> None:
        self.sweep, self.schedule, self.store = plan.sweep, schedule, store
        self.leader: str | None = None
        self._inputs = plan.inputs[0]  # Names of sets and classes are the same for all backbones.
        self._read: dict[tuple[str, str], pd.DataFrame] = {}
        self._means: dict[tuple[str, ...], pd.DataFrame] = {}

    def write(self) -> None:
        results, records = self.results(), self.schedule.records
        runs = filter(self.schedule.has_figures, self.schedule.graph.runs)
        scored = [(run, run.measured(records)) for run in runs]
        detailed = [
            (run, step)
            for run, steps in scored
            for step in steps
            if "details.parquet" in records[step.key].files
        ]
        contest = Contest.so_far(Evidence(results), self.sweep.aims)
        self.leader = None if contest.winner == NOBODY else contest.evidence.names[contest.winner]
        tables = {
            "steps": self._steps(),
            "search": self._search(),
            "history": self._history(),
            "details": _joined([self._details(run, step) for run, step in detailed]),
            "summary": contest.summary(),
            "contributions": self._contributions(scored),
            "reliability": _joined([self._own("reliability", run, s[0]) for run, s in scored]),
            "results": results,
        }
        for name, table in tables.items():
            self.store.location.write(f"{name}.parquet", to_parquet(name, table))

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
        for stage, choice, step in run.stages:
            own = {"augmentation": stage.addition}
            if not run.awaits:
                own |= {"key": step.key, **choice}
            row |= {f"{METHODS[stage.method].section()}_{name}": own[name] for name in own}
        if not run.awaits:
            row |= {"model_key": run.model.key, "evaluation_key": run.score.key}
        timing = self._found(run.latency)
        row |= timing.get("metrics", {}) | {"latency_device": timing.get("device")}
        if row["status"] == "skipped":
            row["reason"] = self.schedule.graph.skipped[run.place]
        scored = self.schedule.has_figures(run)
        row["partial"] = scored and row["status"] != "complete"
        if scored:
            row |= run.metrics(self.schedule.records)
            row["val_accuracy"] = self._found(run.model).get("val_accuracy")
            row["train_seconds"] = self._train_seconds(run)
        return row

    def _train_seconds(self, run: Run) -> float:
        """Every step from the stored images to this model, whoever else shares it."""
        needed = (key for key, step in closure([run.model]).items() if not step.on_driver)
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
                    {**self._found(model), **self._found(judge), **choice}
                    | {
                        "key": model.key,
                        "backbone": search.backbone,
                        "base": search.base,
                        "seed": seed,
                    }
                    | {"status": self.schedule.status(model.key), "chosen": choice == chosen}
                    for choice, seed, model, judge in search.candidates
                ]
        return pd.DataFrame(rows)

    def _history(self) -> pd.DataFrame:
        return pd.DataFrame(
            {"key": key, **epoch}
            for key, step in self.schedule.graph.steps.items()
            for epoch in self._found(step).get("history", [])
        )

    def _own(self, name: str, run: Run, score: Step) -> pd.DataFrame:
        """One of a score's tables, with the run's columns. Each is read from the store once."""
        record = self.schedule.records[score.key]
        if (record.folder, name) not in self._read:
            self._read[record.folder, name] = self.store.table(record, name)
        table = self._read[record.folder, name]
        return table.assign(backbone=run.backbone, protocol=str(run.protocol), seed=run.seed)

    def _details(self, run: Run, step: Step) -> pd.DataFrame:
        table, whole = self._own("details", run, step), step.key == run.score.key
        datasets = [name for suite, name, _ in self._inputs.sets if whole or suite != "corruption"]
        names = pd.Series(np.array(datasets)[table.dataset])
        return table.assign(
            dataset=table.get("corruption", names).astype(object).fillna(names),
            class_name=table.label.map(dict(enumerate(self._inputs.train.classes))),
        )

    def _contributions(self, scored: list[tuple[Run, tuple[Step, ...]]]) -> pd.DataFrame:
        """Averaged over seeds, as all seeds are scored on the same images."""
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
