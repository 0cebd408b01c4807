"""The result tables: views of the store for one sweep."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from adaptation.keys import Step, closure
from adaptation.methods import METHODS
from evaluation.analysis.contest import summarise
from orchestrator.planning.graph import Inputs, Run
from orchestrator.planning.schedule import Schedule
from orchestrator.planning.search import Search
from orchestrator.results.schemas import schemas, to_parquet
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
            "summary": summarise(results, self.sweep.aims),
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
        return pd.DataFrame(rows, columns=list(schemas()["results"]))

    def _found(self, step: Step) -> dict[str, Any]:
        record = self.schedule.records.get(step.key)
        return record.result if record else {}

    def _complete_runs(self) -> list[Run]:
        runs = self.schedule.graph.runs
        return [run for run in runs if self.schedule.run_status(run) == "complete"]

    def _result(self, run: Run) -> dict[str, Any]:
        row: dict[str, Any] = {
            "sweep": self.sweep.name,
            "backbone": self.sweep.backbone.name,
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
        if row["status"] == "complete":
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
                    | {"key": model.key, "base": search.base, "seed": seed}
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

    def _stored(self, step: Step, name: str) -> pd.DataFrame:
        return self.store.table(self.schedule.records[step.key], name)

    def _run_details(self, run: Run) -> pd.DataFrame:
        if (name := f"{run.protocol} {run.seed}") not in self._details:
            table = self._stored(run.score, "details")
            datasets = np.array([name for _, name, _ in self.inputs.sets])
            names = pd.Series(datasets[table.dataset])
            self._details[name] = table.assign(
                protocol=str(run.protocol),
                seed=run.seed,
                dataset=table.get("corruption", names).fillna(names),
                class_name=table.label.map(dict(enumerate(self.inputs.train.classes))),
            )
        return self._details[name]

    def _reliability(self) -> pd.DataFrame:
        return _joined(
            [
                self._stored(run.score, "reliability").assign(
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
            mean = each.groupby(["metric", "unit"], as_index=False).mean()
            tables.append(mean.assign(protocol=protocol))
        return _joined(tables)


def _joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
