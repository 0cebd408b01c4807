"""Output folders of older formats. No other module knows of them.

Format 1 is that of release 0.1.0. It differs from format 2 in these ways:

- There is no store/plan.json, and sweep.json describes a single backbone.
- The tables have no `backbone` column and fewer metrics, and some tables may be missing.
- An evaluation's record holds the predictions on all its sets, with no anomaly score but `msp`.
- Images were split by another rule, which broke ties between classes by the alphabet.

Release 0.2.0 kept such an output at format 1 when it ran there, but wrote today's files into it.

Reading never changes an output: `open_output` presents it in the current format. Running a sweep
there converts it in place, by `migrate`.
"""

import io
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from adaptation.errors import InputError
from orchestrator.planning.steps import Calibrate, Evaluate, Predict
from orchestrator.results.reader import Output
from orchestrator.results.schemas import schemas, to_arrow, to_parquet
from orchestrator.results.stored_plan import PLAN_FILE, Plan, StoredImages, parse_plan
from orchestrator.results.stored_sweep import StoredSweep
from orchestrator.spec.sweep import Sweep
from orchestrator.store.attempt import Attempt
from orchestrator.store.location import Location
from orchestrator.store.records import Record
from orchestrator.store.store import FORMAT, Damaged, store_format, write_format

_EARLIER = "earlier/1"
_PER_IMAGE_COLUMNS = ["label", "prediction", "log_odds", "scaled_log_odds", "nll", "unit"]


def open_output(address: str) -> Output:
    """Return a reader for the output folder or URI, whichever format it has."""
    is_current = store_format(Location(address)) == FORMAT
    return Output(address) if is_current else _Format1Output(address)


def migrate(location: Location, plan: Plan, note: Callable[[str], None]) -> None:
    """Convert an output to the current format, before `plan` is run in it.

    The models stay. Their evaluations lack today's metrics, so the run does those again, but for
    the predictions on corrupted images, which are most of that work. The format is changed last,
    so a migration that was interrupted is repeated.
    """
    if store_format(location) == FORMAT:
        return
    output, old_plan = _Format1Output(location.address), None
    with suppress(InputError):  # The first run was killed before it had described its sweep.
        old_plan = output.plan()
    for name, content in _converted_files(output, old_plan).items():
        location.write(f"{_EARLIER}/{name}", content)
        location.write(name, content)
    _drop_old_evaluations(output, old_plan)
    write_format(location)

    training = "No model is trained again, unless `clean` removed it."
    if old_plan and _splits(old_plan).isdisjoint(_splits(plan)):
        training = "Its images are now split differently, so its models are trained again."
    note(
        f"this output was begun by adaptsweep 0.1.0, and is converted and evaluated again. "
        f"{training} Its tables as they were are in {location.show(_EARLIER)}."
    )


class _Format1Output(Output):
    """Reads an output of format 1 as if it had the current format."""

    @cached_property
    def manifest(self) -> dict[str, Any]:
        with self.parsing("sweep.json") as content:
            manifest = json.loads(content)
            if "backbones" in manifest:
                return manifest
            sweep = Sweep.parse(manifest["sweep"])
            backbone = {key: manifest[key] for key in ("backbone", "sets")}
            backbone |= {"attacked": None, "subgroups": {}, "halves": None}
            return manifest | {
                "sweep": json.loads(sweep.model_dump_json()),
                "backbones": [{"label": sweep.backbones[0].title, **backbone}],
            }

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


def _splits(plan: Plan) -> set[tuple[str, str]]:
    return {(inputs.train.key, inputs.validation.key) for inputs in plan.inputs}


def _converted_files(output: _Format1Output, plan: Plan | None) -> dict[str, bytes]:
    """Return those of the plan, sweep.json and the tables that exist, in the current format."""
    files = {PLAN_FILE: json.dumps(plan.as_json()).encode()} if plan else {}
    with suppress(InputError):
        files["sweep.json"] = json.dumps(output.manifest, indent=2, ensure_ascii=False).encode()
    for name in schemas():
        with suppress(InputError):
            files[f"{name}.parquet"] = to_parquet(name, output.table(name))
    return files


def _drop_old_evaluations(output: _Format1Output, plan: Plan | None) -> None:
    """Invalidate the records that lack anomaly scores, and keep the corrupted sets' predictions."""
    store, records = output.store, output.store.records()
    # Release 0.2.0 split some evaluations into such records. Its own list their anomaly scores.
    passes = tuple(f"{step.kind}-" for step in (Calibrate, Predict))
    for key, record in records.items():
        if key.startswith(passes) and "scores" not in record.result:
            store.invalidate(key)

    old = {key for key, record in records.items() if _holds_all_predictions(record)}
    for run in plan.schedule(records).graph.runs if plan else ():
        evaluation = run.evaluation
        if evaluation.key not in old:
            continue
        with suppress(Damaged):  # Its corrupted sets are predicted again too.
            table = store.table(records[evaluation.key], "predictions")
            for position, step in enumerate(evaluation.predictions, start=1):
                if evaluation.sets[position].suite == "corruption":
                    with Attempt(store, step) as attempt:
                        rows = table.loc[table.dataset == position, _PER_IMAGE_COLUMNS]
                        attempt.write_table("predictions", rows)
                        attempt.commit(status="complete")
    for key in old:
        store.invalidate(key)
