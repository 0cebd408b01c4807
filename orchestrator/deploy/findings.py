"""What `evaluate` has found, as text or JSON."""

import json
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from adaptation.errors import plural
from adaptation.inference.metadata import Estimate, ModelMetadata
from evaluation.analysis.estimates import estimate_rate, with_interval
from evaluation.analysis.operating_point import outcomes
from evaluation.formatting import format_rate
from orchestrator.inputs.splits import Split
from orchestrator.results.text import aligned, paragraph

# For each JSON key, the metric's name in the model's metadata, and its title.
_METRICS = {
    "accuracy": ("id_accuracy", "accuracy"),
    "balanced_accuracy": ("balanced_accuracy", "balanced accuracy"),
    "rms": ("rms_clean", "RMS calibration error"),
    "rms_scaled": ("rms_scaled", "  after temperature scaling"),
    "flagged": ("flagged", "fraction flagged"),
    "anomaly_auroc": ("anomaly_auroc", "anomaly AUROC"),
    "anomalies_flagged": ("anomalies_flagged", "fraction of anomalies flagged"),
    "reviewed": ("reviewed", "fraction reviewed"),
    "error_unreviewed": ("error_unreviewed", "errors among the rest"),
    "missed": ("missed", "fraction missed"),
}
_RECALLS = 10  # The text shows this many of the worst classes.


@dataclass(frozen=True)
class Evaluation:
    """A model's `predictions` for the new images of `split`.

    `found` has their metrics, under the names that its metadata uses.
    """

    metadata: ModelMetadata
    split: Split
    predictions: pd.DataFrame
    anomalies: int
    found: dict[str, Estimate]
    notes: list[str]
    warnings: list[str]

    @property
    def name(self) -> str:
        metadata = self.metadata
        return f"{metadata.protocol} on {metadata.backbone_label or metadata.backbone.architecture}"

    @cached_property
    def recalls(self) -> pd.DataFrame:
        """Each class's `recall` and number of `images`, by its name."""
        rows, classes = self.predictions, self.metadata.classes
        right = (rows.label == rows.prediction).groupby(rows.label)
        return right.agg(recall="mean", images="size").rename(index=classes.__getitem__)

    def _pairs(self) -> dict[str, tuple[Estimate, Estimate | None]]:
        """Return each metric on the new images and on the run's held-out ones, by its JSON key."""
        in_run = {name: Estimate(value) for name, value in self.metadata.metrics.items()}
        in_run |= self.metadata.estimates
        names = {key: name for key, (name, _) in _METRICS.items() if name in self.found}
        return {key: (self.found[name], in_run.get(name)) for key, name in names.items()}

    def findings(self) -> list[str]:
        """Return whether the model does as its run expected, and keeps what it promised."""
        lines = [self._against_expectation()]
        if point := self.metadata.operating_point:
            wrong = "of the unreviewed images get a wrong label"
            missed = f'of the images of other classes pass as "{point.normal}"'
            lines.append(self._against_promise("error_unreviewed", point.max_error, wrong))
            lines.append(self._against_promise("missed", point.max_missed, missed))
        return list(filter(None, lines))

    def _against_expectation(self) -> str:
        own = self.metadata.estimate
        metric = own.metric if own else "id_accuracy"
        here, expected = self.found[metric], own or self.metadata.estimates.get(metric)
        title = "accuracy" if metric == "id_accuracy" else "balanced accuracy"
        fact = (
            f"On these {plural(len(self.predictions), 'image')}, its {title} is {here.value:.3f}."
        )
        if expected is None or expected.low is None or expected.high is None:
            return fact
        interval = f"the {expected.low:.3f} to {expected.high:.3f} that its run expected"
        if expected.low <= here.value <= expected.high:
            return f"{fact} That is within {interval}."
        fact += f" That is {'below' if here.value < expected.low else 'above'} {interval}"
        if (here.low or 0) <= expected.high and (here.high or 1) >= expected.low:
            return f"{fact}, though so few images may put it there by chance."
        if here.value > expected.high:
            return f"{fact}, so these are easier than the training images, or copies of them."
        return (
            f"{fact}, so these images or their labels differ from the training ones. Add images "
            "like these to the training images, and run the sweep again."
        )

    def _against_promise(self, name: str, limit: float | None, what: str) -> str:
        if limit is None or name not in self.found:
            return ""
        here, verdict = self.found[name], "is within"
        if here.value > limit:
            verdict = "breaks" if (here.low or 0) > limit else "is over, though perhaps by chance,"
        return (
            f"{format_rate(here.value, 1)} {what}. That {verdict} the promise of at most "
            f"{format_rate(limit)}."
        )

    def metrics(self) -> pd.DataFrame:
        rows = [(_METRICS[k][1], *map(with_interval, pair)) for k, pair in self._pairs().items()]
        return pd.DataFrame(rows, columns=["", "these images", "the run's held-out images"])

    def remarks(self) -> list[str]:
        anomalies = f" and {self.anomalies:,} anomalous" * bool(self.anomalies)
        return [
            f"{self.name}, seed {self.metadata.seed}, with {len(self.predictions):,} "
            f"labelled{anomalies} images. In brackets are 95% intervals.",
            *(f"Note: {note}" for note in self.notes),
            *(f"Warning: {warning}" for warning in self.warnings),
        ]

    def text(self) -> str:
        worst = self.recalls.sort_values("recall", kind="stable").head(_RECALLS)
        heading = "class" if len(worst) == len(self.recalls) else f"the {_RECALLS} worst classes"
        recalls = worst.assign(recall=worst.recall.map("{:.3f}".format)).reset_index(names=heading)
        above, below = ("\n".join(map(paragraph, e)) for e in (self.findings(), self.remarks()))
        return "\n\n".join([above, aligned(self.metrics()), aligned(recalls), below])

    def json(self) -> str:
        here, run = (
            {key: estimate for key, pair in self._pairs().items() if (estimate := pair[side])}
            for side in (0, 1)
        )
        counts = {"images": len(self.predictions), "anomalies": self.anomalies}
        more = {"recall": self.recalls.recall.to_dict(), "run": _plain(run)}
        texts = {"findings": self.findings(), "notes": self.notes, "warnings": self.warnings}
        return json.dumps(_plain(here) | counts | more | texts, indent=2)


def review_rates(metadata: ModelMetadata, predictions: pd.DataFrame) -> dict[str, Estimate]:
    """Return the rates of the model's operating point on these predictions, if it has one."""
    if not (point := metadata.operating_point):
        return {}
    flags = outcomes(point, predictions, metadata.classes)
    return {name: estimate_rate(predictions, flags[name]) for name in _METRICS if name in flags}


def _plain(estimates: dict[str, Estimate]) -> dict[str, object]:
    intervals = {key: [e.low, e.high] for key, e in estimates.items() if e.low is not None}
    return {key: each.value for key, each in estimates.items()} | {"intervals": intervals}
