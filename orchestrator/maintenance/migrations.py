"""Output folders of older formats. No other module knows of them.

Format 2 is that of release 0.2.0. It has one split, and each set stores its own pixels. Its plans
have the first version of evaluation, and leave unsaid the defaults that have changed since. Format
1, of release 0.1.0, differs further:

- There is no store/plan.json, and sweep.json describes a single backbone.
- The tables have no `backbone` column and fewer metrics, and some tables may be missing.
- An evaluation's record holds the predictions on all its sets, with no anomaly score but `msp`.

Release 0.2.0 kept such an output at format 1 when it ran there, but wrote its own files into it.

Reading never changes an output: `open_output` presents it in the current format. A sweep that runs
there keeps it, in its own format, under earlier/.
"""

import io
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from adaptation.errors import InputError
from evaluation.metrics.definitions import PAPER_OBJECTIVES, QUALITY_METRICS
from orchestrator.planning.steps import Evaluate
from orchestrator.results.reader import Output
from orchestrator.results.schemas import schemas, to_arrow
from orchestrator.results.stored_plan import PLAN_FILE, Plan, StoredImages, parse_plan
from orchestrator.results.stored_sweep import StoredSweep
from orchestrator.spec.sweep import Sweep
from orchestrator.store.location import Location
from orchestrator.store.records import Record
from orchestrator.store.store import Damaged, store_format


def open_output(address: str) -> Output:
    """Return a reader for the output folder or URI, whichever format it has."""
    readers = {1: _Format1Output, 2: _Format2Output}
    return readers.get(store_format(Location(address)), Output)(address)


def _with_old_defaults(content: dict[str, Any]) -> dict[str, Any]:
    """Return the content of a plan or of sweep.json, stating what its release took for granted."""
    if "evaluation_version" in content.get("backbones", [{}])[0]:  # A run was killed converting it.
        return content
    stated = content["sweep"]
    comparable = [name for name, metric in QUALITY_METRICS.items() if not metric.reported_only]
    old = {
        "lp": {"init": "random", "solver": "sgd"} | stated["lp"],
        "search": {"widen": 0} | stated["search"],
        "data": {"value_range": "each_image"} | stated["data"],
        "margins": dict.fromkeys(comparable, 0.01) | (stated.get("margins") or {}),
    }
    sweep = Sweep.parse({"race": False, "refit": False, "ensembles": False} | stated | old)
    accuracy = "balanced_accuracy" if sweep.search.metric == "balanced_accuracy" else "id_accuracy"
    objectives = [name for name in (accuracy, *PAPER_OBJECTIVES[1:]) if name in sweep.metrics]
    lone = {key: content[key] for key in ("backbone", "sets")} | {"label": sweep.backbones[0].title}
    further: dict[str, Any] = {
        "attacked": None,
        "subgroups": {},
        "halves": None,
        "evaluation_version": 1,
        "folds": None,
        "refit_on": None,
        "text_tower": None,
    }
    return content | {
        "sweep": json.loads(sweep.model_dump_json())
        | {"objectives": sweep.objectives or objectives},
        "backbones": [further | own for own in content.get("backbones", [lone])],
    }


class _Format2Output(Output):
    """Reads an output of format 2 as if it had the current format."""

    @cached_property
    def manifest(self) -> dict[str, Any]:
        with self.parsing("sweep.json") as content:
            return _with_old_defaults(json.loads(content))

    def plan(self) -> Plan:
        with self.parsing(PLAN_FILE) as content:
            return parse_plan(_with_old_defaults(json.loads(content)))


class _Format1Output(_Format2Output):
    """Reads an output of format 1 as if it had the current format."""

    def plan(self) -> Plan:
        if self.location.exists(PLAN_FILE):
            return super().plan()
        plan = parse_plan(self.manifest)
        settings = plan.sweep.adversarial
        return self._with_attacked_set(plan, settings.limit) if settings else plan

    def table(self, name: str, categories: Sequence[str] = ()) -> pd.DataFrame:
        if not self.location.exists(f"{name}.parquet"):
            if name == "predictions":
                return self._predictions_table()
            if name in ("contributions", "reliability"):  # They were written when a sweep ended.
                return pd.DataFrame(columns=list(schemas()[name]))
        table = super().table(name)
        if "backbone" in schemas()[name] and "backbone" not in table:
            table["backbone"] = self.manifest["backbones"][0]["label"]
        return table

    def image_predictions(self, evaluation: Evaluate, position: int) -> pd.DataFrame:
        record = self.store.record(evaluation.key)
        if not (record and _holds_all_predictions(record)):
            return super().image_predictions(evaluation, position)
        table = self.store.table(record, "predictions")
        return table[table.dataset == position].reset_index(drop=True)

    def _predictions_table(self) -> pd.DataFrame:
        predictions = StoredSweep(self).predictions
        try:
            parts = list(predictions.tables(self.table("splits")))
        except Damaged as damaged:
            raise InputError(f"{damaged.key} is damaged. Run the sweep again.") from None
        return to_arrow("predictions", pd.concat([pd.DataFrame(), *parts])).to_pandas()

    def _with_attacked_set(self, plan: Plan, limit: int) -> Plan:
        """Add the set of the adversarial attack, which sweep.json does not list.

        It is the stored set of the right size with which some attack's key matches a record.
        """
        (inputs,), records = plan.inputs, self.store.records()
        _, _, test = inputs.sets[1]
        count = min(limit, test.count)

        def with_set(key: str) -> Plan:
            attacked = StoredImages(key, count, test.side, inputs.train.classes)
            return replace(plan, inputs=(replace(inputs, attacked=attacked),))

        for key in (key for key in records if key.startswith("images-")):
            with suppress(Damaged):
                labels = np.load(io.BytesIO(self.store.read(records[key], "labels.npy")))
                runs = with_set(key).schedule(records).graph.runs if len(labels) == count else []
                if any(run.attack and run.attack.key in records for run in runs):
                    return with_set(key)
        return with_set("")  # No attack has finished.


def _holds_all_predictions(record: Record) -> bool:
    return record.key.startswith(f"{Evaluate.kind}-") and "predictions.parquet" in record.files
