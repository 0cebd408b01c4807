"""Bringing weights and images into the store. Only the driver needs to see the user's files."""

from typing import cast

from adaptation.errors import InputError, prefix_errors, suggest
from adaptation.images.pixel_cache import PixelCache
from adaptation.keys import Step
from adaptation.methods.lp import LinearProbing
from adaptation.models.backbones import TEXT_FILE, Pretrained
from adaptation.models.pretrained import fetch_backbone
from adaptation.progress import counting
from adaptation.sources.catalogue import cifar10c
from adaptation.sources.classes import match_classes
from adaptation.sources.listing import Listing
from adaptation.sources.splits import Splitter
from adaptation.steps import ImageSet, Weights
from evaluation.corruptions import CORRUPTIONS
from evaluation.metrics.anomaly_scoring import fewest_for_threshold
from orchestrator.inputs.audit import audit
from orchestrator.inputs.cells import small_dfr_cells, split_validation
from orchestrator.inputs.input_steps import InputSteps
from orchestrator.inputs.shards import StoredShards, stored_shards
from orchestrator.inputs.splits import Splits, read_splits
from orchestrator.planning.decisions import Records
from orchestrator.spec.backbones import BackboneEntry
from orchestrator.spec.defaults import ENLARGED, LARGE, LARGEST_SIZE, DataFacts, fit_for
from orchestrator.spec.sweep import Sweep
from orchestrator.store.attempt import Attempt
from orchestrator.store.records import Record
from orchestrator.store.store import Store


class Ingest:
    """A sweep's weights and images as `steps`, with the means to write each to a store.

    Constructing one downloads, lists and checks everything, and stores nothing. `sweep` has the
    defaults filled in that depend on the data and the backbones. `pretrained` and `inputs` have an
    entry for each backbone, and `splits` are sized for the largest. They are read here, unless the
    caller has them already.
    """

    def __init__(self, sweep: Sweep, splits: Splits | None = None) -> None:
        data, halved = sweep.data, sweep.needs_halves
        splits = splits or read_splits(data, LARGEST_SIZE, one_split=halved)
        _check_descriptions(sweep, splits.train.classes)
        sweep, fetched, self._backbone_notes = _at_hand(sweep, splits.facts)
        self.pretrained = fetched
        backbones = [each.backbone for each in fetched]
        self.sweep = sweep.suited_to(splits.facts, backbones)
        self.splits = splits.sized(max(each.image_size for each in backbones), data.stored_size)
        self._halves = split_validation(self.splits, Splitter(data.seed)) if halved else ()
        with prefix_errors("data.corruptions"):
            self._official = _official_corruptions(sweep, splits.train.classes)
        self._build_steps({}, {})
        self.workloads = {Weights(each.backbone).key: each.workload for each in fetched}
        self.weight_bytes = {
            inputs.weights.key: each.weights.stat().st_size
            for inputs, each in zip(self.inputs, fetched, strict=True)
        } | {
            inputs.text_tower.key: (each.folder / TEXT_FILE).stat().st_size
            for inputs, each in zip(self.inputs, fetched, strict=True)
            if inputs.text_tower
        }

    def reuse(self, records: Records, store: Store) -> None:
        """Build `steps` and `inputs` again, around the images that the store already has."""
        if records:
            self._build_steps(records, stored_shards(records, store))

    def _build_steps(self, records: Records, shards: StoredShards) -> None:
        built = InputSteps(self.sweep, self.splits, self._halves, self._official, records, shards)
        self.inputs = tuple(map(built.of, self.pretrained))
        self.steps, self._writers = built.steps, built.writers

    def warnings(self) -> list[str]:
        """Return the warnings on the weights and the images, which both `check` and `run` print."""
        thin = small_dfr_cells(self._halves[0]) if self._halves else []
        return [*self._backbone_notes, *audit(self.splits), *thin, *self._threshold_warnings()]

    def _threshold_warnings(self) -> list[str]:
        validation = (self.splits.validation or self.splits.train).listing.table.unit.nunique()
        needed = fewest_for_threshold(self.sweep.anomaly.false_alarms)
        if validation >= needed or not self.sweep.data.anomalies:
            return []
        return [
            f"the models will flag no image as an anomaly. A threshold takes {needed} independent "
            f"validation images at this anomaly.false_alarms, and there are {validation}."
        ]

    def spoilt(self, records: Records) -> list[str]:
        """Return the keys of stored weights that are not those that their key names."""
        return [
            weights.key
            for weights in (inputs.weights for inputs in self.inputs)
            if weights.key in records
            and {file.sha256 for file in records[weights.key].files.values()}
            != {weights.backbone.digest}
        ]

    def write(self, step: Step, store: Store) -> Record:
        with Attempt(store, step) as attempt:
            self._writers[step.key](attempt)
            return attempt.commit(status="complete")

    def write_missing(self, records: Records, store: Store) -> dict[str, Record]:
        held = {key for key, record in records.items() if not record.removed}
        missing = [step for key, step in self.steps.items() if key not in held]
        counts = [
            step.count if isinstance(step, ImageSet) and step in step.pixel_steps else 0
            for step in missing
        ]
        written = {}
        with counting("Storing", sum(counts)) as add:
            for step, count in zip(missing, counts, strict=True):
                written[step.key] = self.write(step, store)
                add(count)
        for _, split in self.splits.with_roles:
            if split.listing.pixel_cache:
                split.listing.pixel_cache.clear()
        return written


def splits_for_storing(sweep: Sweep) -> Splits:
    """Return the sweep's sets, with the pixels of large images kept to decode them only once."""
    return read_splits(sweep.data, LARGEST_SIZE, _pixel_cache(sweep), sweep.needs_halves)


def _check_descriptions(sweep: Sweep, classes: tuple[str, ...]) -> None:
    for entry in sweep.backbones:
        for name in cast(LinearProbing, sweep.method("LP", entry)).descriptions:
            if name not in classes:
                raise InputError(
                    f'lp.descriptions: there is no class "{name}". {suggest(name, classes)}'
                )


def _official_corruptions(sweep: Sweep, classes: tuple[str, ...]) -> dict[str, Listing]:
    settings = sweep.data.corruptions
    if not (settings and settings.dataset):
        return {}
    return {name: match_classes(cifar10c(name, settings.limit), classes) for name in CORRUPTIONS}


def _pixel_cache(sweep: Sweep) -> PixelCache:
    """Return a cache for the sides and the fit that the sweep will have if its images are large."""
    data = sweep.data
    size = sweep.image_size or LARGEST_SIZE
    sides = [data.stored_size or entry.image_size or size for entry in sweep.backbones]
    return PixelCache(sides, (lambda *_: data.fit) if "fit" in data.model_fields_set else fit_for)


def _fetch_backbones(sweep: Sweep, suited_size: int) -> list[Pretrained | Exception]:
    """Return each backbone, or the error that fetching it gave."""
    fetched: list[Pretrained | Exception] = []
    for entry in sweep.used_backbones:
        large = sweep.has_default_backbones and entry.title == LARGE
        size = entry.image_size or sweep.image_size or (LARGEST_SIZE if large else suited_size)
        try:
            fetched.append(fetch_backbone(entry, size, bool(entry.image_size or sweep.image_size)))
        except (InputError, OSError) as error:
            fetched.append(error)
    return fetched


def _at_hand(sweep: Sweep, facts: DataFacts) -> tuple[Sweep, list[Pretrained], list[str]]:
    """Return the sweep with the backbones that it will run, those backbones, and warnings.

    A default backbone that cannot be had is left out, and small images get one more. Raises one
    InputError for all that failed, if the sweep names its backbones or none is left.
    """
    found = list(zip(sweep.used_backbones, _fetch_backbones(sweep, facts.image_size), strict=True))
    kept = [(entry, each) for entry, each in found if isinstance(each, Pretrained)]
    failed = [(n, e, error) for n, (e, error) in enumerate(found) if isinstance(error, Exception)]
    if failed and len(found) == 1:
        with prefix_errors("backbone"):
            raise failed[0][2]
    if failed and not (kept and sweep.has_default_backbones):
        errors = (
            f'backbone "{entry.title}": {error}\n'
            f"To go on without it, remove it from the list, or --set 'backbone[{index}]=null'."
            for index, entry, error in failed
        )
        raise InputError("\n".join(errors))
    warnings = [f'backbone "{e.title}": {note}' for e, each in kept for note in each.notes]
    warnings += [f'going on without the backbone "{e.title}": {error}' for _, e, error in failed]
    if sweep.has_default_backbones and facts.small and not sweep.image_size:
        kept += [_enlarged(entry) for entry, _ in kept if entry.title == ENLARGED]
    return sweep.with_backbones([e for e, _ in kept]), [each for _, each in kept], warnings


def _enlarged(entry: BackboneEntry) -> tuple[BackboneEntry, Pretrained]:
    """Return a further entry for the same weights at the largest size, and its backbone."""
    larger = entry.model_copy(update={"label": f"{entry.title}_{LARGEST_SIZE}"})
    return larger, fetch_backbone(larger, LARGEST_SIZE, exact=False)
