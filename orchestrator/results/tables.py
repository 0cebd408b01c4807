"""Building the result tables from the store's records."""

import io
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from adaptation.keys import Step, upstream_of
from adaptation.methods import METHODS
from adaptation.methods.cross_validation import stored_model
from evaluation.analysis.comparison import Comparison
from evaluation.analysis.expectation import expected_accuracy
from evaluation.analysis.recommendation import Analysis
from evaluation.analysis.selection import NO_WINNER
from evaluation.analysis.statistics import RunStats
from evaluation.metrics.definitions import METRICS
from orchestrator.planning.run import Run, RunIdentity
from orchestrator.planning.schedule import Schedule
from orchestrator.results.analysis import analyse_tables
from orchestrator.results.offsets import FoldOffsets
from orchestrator.results.schemas import schemas, to_arrow, to_parquet
from orchestrator.results.stored_plan import Plan
from orchestrator.store.records import Record
from orchestrator.store.store import Damaged, Store

Scored = list[tuple[Run, tuple[Step, ...]]]  # Runs, each with the steps that hold its metrics.


class Tables:
    """Builds a sweep's tables. `leader` describes the candidate that led at the last build."""

    def __init__(self, plan: Plan, schedule: Schedule, store: Store) -> None:
        self.sweep, self.schedule, self.store = plan.sweep, schedule, store
        self._plan = plan
        self.leader: str | None = None
        self._inputs = plan.inputs[0]  # Names of sets and classes are the same for all backbones.
        self._read: dict[tuple[str, str], bytes] = {}  # As Parquet, which is smaller.
        self._means: dict[tuple[object, ...], pd.DataFrame] = {}
        self._offsets: dict[str, FoldOffsets] = {}

    def files(self) -> dict[str, bytes]:
        """Return the content of each table's file, by its name."""
        scored = self._scored()
        results, contributions, comparison = self._compared(scored)
        self.leader = _leader_in_words(comparison)
        tables = {
            "steps": self._steps(),
            "search": self._search(),
            "history": self._history(),
            "details": self._all_details(scored),
            "summary": comparison.summary(),
            "contributions": contributions,
            "reliability": _joined(self._own("reliability", run, s[0]) for run, s in scored),
            "results": results,
        }
        return {f"{name}.parquet": to_parquet(name, table) for name, table in tables.items()}

    def analysis(self) -> Analysis:
        """Return the analysis that the tables give, without reading or writing their files."""
        scored = self._scored()
        results, contributions, _ = self._compared(scored)
        tables = {
            "results": results,
            "contributions": contributions,
            "details": self._all_details(scored),
        }
        typed = {name: to_arrow(name, table).to_pandas() for name, table in tables.items()}
        return analyse_tables(self._plan.as_json(), **typed)

    def run_to_refit(self) -> RunIdentity | None:
        """Return the run that `export` would take now, if its refit needs the backbone."""
        scored = self._scored()
        if any(run.refit and run.refit.weights_used for run, _ in scored):
            with suppress(Damaged, OSError):  # Publishing repairs or reports these.
                run = self._winning_run(self._compared(scored)[-1], scored)
                return run.identity if run and run.refit and run.refit.weights_used else None
        return None

    def _scored(self) -> Scored:
        runs = filter(self.schedule.has_metrics, self.schedule.graph.runs)
        return [(run, run.metric_steps(self.schedule.records)) for run in runs]

    def _compared(self, scored: Scored) -> tuple[pd.DataFrame, pd.DataFrame, Comparison]:
        """Return the tables of results and of contributions, and the comparison that they give."""
        rows = {run.identity: self._result(run) for run in self.schedule.graph.runs}
        offsets = self._fold_offsets(scored, rows)
        for run, _ in scored:
            if offsets and run.fold is not None:
                rows[run.identity] |= offsets.columns(run.fold)
        results = pd.DataFrame(list(rows.values()), columns=list(schemas()["results"]))
        contributions = self._contributions(scored, offsets)
        stats = RunStats(results, contributions if scored else None)
        return results, contributions, Comparison.so_far(stats, self.sweep.preferences)

    def _winning_run(self, comparison: Comparison, scored: Scored) -> Run | None:
        if comparison.winner == NO_WINNER:
            return None
        own = comparison.stats.candidates.table.iloc[comparison.winner]
        runs = (
            r for r, _ in scored if (r.backbone, str(r.protocol)) == (own.backbone, own.protocol)
        )
        return self.schedule.first_complete(runs)

    def _fold_offsets(
        self, scored: Scored, rows: dict[RunIdentity, dict[str, Any]]
    ) -> FoldOffsets | None:
        """Return the offsets of the best run that was scored on all folds, if others need them."""
        on_all = [(run, steps) for run, steps in scored if run.fold is None]
        if len(on_all) in (0, len(scored)):
            return None
        stats = RunStats(pd.DataFrame(rows[run.identity] for run, _ in on_all))
        preferences = replace(self.sweep.preferences, constraints=())
        if not (best := self._winning_run(Comparison.so_far(stats, preferences), on_all)):
            return None
        record = self.schedule.records[best.metric_steps(self.schedule.records)[0].key]
        if record.folder not in self._offsets:
            tables = (self.store.table(record, name) for name in ("contributions", "folds"))
            self._offsets = {record.folder: FoldOffsets(record.result["metrics"], *tables)}
        return self._offsets[record.folder]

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
            "fold": run.fold,
            "status": self.schedule.run_status(run),
        }
        for stage, params, step in run.stages:
            own = {"augmentation": stage.addition}
            if not run.awaits:
                own |= {"key": stored_model(step).key, **params}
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
        schedule = self.schedule
        return pd.DataFrame(
            row | {"status": schedule.status(row["key"])}
            for decision in (*schedule.graph.decided, *schedule.graph.open)
            for row in decision.rows(schedule.records)
        )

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
            self._read[record.folder, name] = self.store.read(record, f"{name}.parquet")
        table = pd.read_parquet(io.BytesIO(self._read[record.folder, name]))
        return table.assign(backbone=run.backbone, protocol=str(run.protocol), seed=run.seed)

    def _all_details(self, scored: Scored) -> pd.DataFrame:
        records, pairs = self.schedule.records, ((run, s) for run, steps in scored for s in steps)
        detailed = [(run, s) for run, s in pairs if "details.parquet" in records[s.key].files]
        return _joined(self._details(run, step) for run, step in detailed)

    def _details(self, run: Run, step: Step) -> pd.DataFrame:
        table, whole = self._own("details", run, step), step.key == run.evaluation.key
        datasets = [name for suite, name, _ in self._inputs.sets if whole or suite != "corruption"]
        names = pd.Series(np.array(datasets)[table.dataset])
        return table.assign(
            dataset=table.get("corruption", names).astype(object).fillna(names),
            class_name=table.label.map(dict(enumerate(self._inputs.train.classes))),
        )

    def _contributions(self, scored: Scored, offsets: FoldOffsets | None) -> pd.DataFrame:
        """Return each candidate's contributions to its means over its runs."""
        runs: dict[tuple[str, str], list[tuple[int | None, Record]]] = defaultdict(list)
        for run, steps in scored:
            own = ((run.fold, self.schedule.records[step.key]) for step in steps)
            runs[run.backbone, str(run.protocol)] += own

        known, self._means, tables = self._means, {}, []
        for (backbone, protocol), records in runs.items():
            key = offsets, *(record.folder for _, record in records)
            self._means[key] = known[key] if key in known else self._mean(records, offsets)
            tables.append(self._means[key].assign(backbone=backbone, protocol=protocol))
        return _joined(tables)

    def _mean(
        self, records: list[tuple[int | None, Record]], offsets: FoldOffsets | None
    ) -> pd.DataFrame:
        """Return the mean of some steps' contributions, in which a unit that one lacks has 0."""
        counts: Counter[str] = Counter()

        def tables() -> Iterator[pd.DataFrame]:
            for fold, record in records:
                table = self.store.table(record, "contributions")
                table = offsets.added_to(table, fold) if offsets and fold is not None else table
                counts.update(table.metric.unique())
                yield table

        sums = _joined(tables()).groupby(["metric", "unit"]).sum()
        return sums.div(pd.Series(counts), axis=0, level="metric").reset_index()


def _leader_in_words(comparison: Comparison) -> str | None:
    if (winner := comparison.winner) == NO_WINNER:
        return None
    name, estimate = comparison.stats.names[winner], expected_accuracy(comparison, winner)
    return (
        f"{name}, with {METRICS[estimate.metric].title} {estimate.value:.3f}" if estimate else name
    )


def _joined(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate tables a hundred at a time, as many small ones take far more memory than one."""
    tables = iter(tables)
    parts = list(map(pd.concat, iter(lambda: list(islice(tables, 100)), [])))
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()
