"""What a sweep file can say, and the defaults for what it leaves out."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import product
from operator import attrgetter
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Discriminator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Tag,
    create_model,
    field_validator,
    model_validator,
)

from adaptation.augment.augmentations import Augmentations
from adaptation.errors import InputError, prefix_errors
from adaptation.methods import METHODS
from adaptation.methods.method import Method
from adaptation.methods.protocols import PROBE, Protocol, addition_name
from adaptation.methods.wise import Wise
from adaptation.models.backbones import Backbone
from adaptation.settings import Anomaly, AtLeastOne, Many, Settings, Text, Vat
from evaluation.analysis.preferences import Constraint, Preferences, metric_name
from evaluation.analysis.selection import margin_of
from evaluation.metrics.definitions import METRICS
from orchestrator.spec.backbones import BackboneEntry, Side, backbones_type
from orchestrator.spec.data import Corruptions, Data, Seed
from orchestrator.spec.defaults import DataFacts, backbone_entries

VERSION = 1
MAX_RUNS = 100_000

ProtocolName = Annotated[str, AfterValidator(lambda name: str(Protocol.parse(name)))]
MetricName = Annotated[str, AfterValidator(metric_name)]
ConstraintText = Annotated[str, AfterValidator(lambda text: str(Constraint.parse(text)))]


class Grid(Settings):
    """The `grid` section: the protocols and seeds to run.

    If it lists no protocols and no augmentations, all fine-tuning starts from the probe.
    """

    protocols: Many[ProtocolName] = ("LP", "FT", "LP+FT")
    augmentations: Many[Annotated[str, AfterValidator(addition_name)]] = ()
    insertion: AtLeastOne[Literal["lp", "ft", "both"]] = ("lp", "ft")
    include: Many[ProtocolName] = ()
    seeds: AtLeastOne[Seed] = (0, 1, 2)

    @staticmethod
    def lists_protocols(given: Any) -> bool:
        """Return whether a `grid` section says what to run."""
        keys = "protocols", "augmentations", "include"
        return isinstance(given, dict) and any(given.get(key) is not None for key in keys)

    @model_validator(mode="before")
    @classmethod
    def _augmented_by_default(cls, given: Any) -> Any:
        if not isinstance(given, dict) or cls.lists_protocols(given):
            return given
        own = {"protocols": ("LP", "LP+FT"), "augmentations": "randaug", "include": "LP+Last"}
        return given | own | {"insertion": given.get("insertion") or "ft"}

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if not self.expand():
            raise InputError("there is no protocol to run. Name one under protocols or include.")
        return self

    def expand(self) -> list[Protocol]:
        """Return every protocol to run: plain, then augmented, then those of `include`."""
        plain = [Protocol.parse(name) for name in self.protocols]
        choices = product(plain, self.insertion, self.augmentations)
        augmented = (protocol.augmented(name, point) for protocol, point, name in choices)
        included = map(Protocol.parse, self.include)
        return list(dict.fromkeys([*plain, *filter(None, augmented), *included]))


Seeds = Annotated[
    Annotated[PositiveInt, Field(le=100), Tag("<count>")]
    | Annotated[AtLeastOne[Seed], Tag("<list>")],
    Discriminator(lambda given: "<list>" if isinstance(given, list | tuple) else "<count>"),
]


class SearchSettings(Settings):
    """The `search` section. `seeds` is a list, or a count of seeds that starts at `seed`.

    For uneven classes, the default `metric` is "balanced_accuracy". In a race, `halving` is on by
    default.
    """

    seed: Seed = 0
    seeds: Seeds = 1
    metric: Literal["accuracy_then_loss", "accuracy", "balanced_accuracy"] = "accuracy_then_loss"
    widen: Annotated[int, Field(ge=0, le=20)] = 2
    halving: bool = False

    @model_validator(mode="after")
    def _one_answer(self) -> Self:
        if self.seed and self.seed not in self.all_seeds:
            raise InputError(f"seed {self.seed} is not among seeds. Give one key or the other.")
        return self

    @property
    def all_seeds(self) -> tuple[int, ...]:
        if isinstance(self.seeds, int):
            return tuple(range(self.seed, self.seed + self.seeds))
        return self.seeds


class RaceSettings(Settings):
    """The `race` section. `backbones` is how many go on after the probes."""

    backbones: PositiveInt = 2


Racing = Annotated[
    Annotated[bool, Tag("<switch>")] | Annotated[RaceSettings, Tag("<rule>")],
    Discriminator(lambda given: "<rule>" if isinstance(given, dict | RaceSettings) else "<switch>"),
]


class Adversarial(Settings):
    """The `adversarial` section: PGD on `limit` test images, with `radius` out of 255."""

    radius: NonNegativeFloat = 1.0
    steps: PositiveInt = 10
    limit: PositiveInt = 200


class PredictionDepth(Settings):
    """The `depth` section: how many `neighbours` vote, and the `limit` on each set's images."""

    neighbours: PositiveInt = 30
    limit: PositiveInt = 1000


class Resources(Settings):
    """The `resources` section: what each trial requests, with `memory` in GB."""

    cpu: PositiveFloat | None = None
    gpu: NonNegativeFloat | None = None
    memory: PositiveFloat | None = None
    autoscale: bool = False
    checkpoint_seconds: NonNegativeInt = 60

    @field_validator("gpu")
    @classmethod
    def _at_most_one_gpu(cls, gpu: float | None) -> float | None:
        if gpu and not 0.001 <= gpu <= 1:
            raise InputError(
                f"a trial uses one GPU or a fraction of one, not {gpu:g}. Try 0.25 or 1."
            )
        return gpu


class Sweep(Settings):
    """A whole sweep file.

    Build one with `parse`, which adds a section for each method, like `lp`, and the default
    backbones, and turns `race` on unless `grid` lists protocols. `suited_to` then fills in the
    defaults that depend on the data and the backbones.
    """

    version: PositiveInt = VERSION
    name: Text = "sweep"
    backbone: BackboneEntry | tuple[BackboneEntry, ...]
    image_size: Side | None = None
    data: Data
    objectives: AtLeastOne[MetricName] | None = None
    require: Many[ConstraintText] = ()
    margins: dict[MetricName, PositiveFloat] | None = None
    grid: Grid = Grid()
    race: Racing = False
    refit: bool = True
    ensembles: bool = True
    augmentations: Augmentations = Augmentations()
    vat: Vat = Vat()
    wise: Wise = Wise()
    search: SearchSettings = SearchSettings()
    anomaly: Anomaly = Anomaly()
    adversarial: Adversarial | None = None
    depth: PredictionDepth | None = None
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    resources: Resources = Resources()

    @staticmethod
    def parse(given: Mapping[str, Any]) -> "Sweep":
        defaults = {
            "backbone": backbone_entries(),
            "race": not Grid.lists_protocols(given.get("grid")),
        }
        stated = {
            key: value for key, value in given.items() if value is not None or key not in defaults
        }
        return _with_sections(tuple(METHODS.values())).model_validate(defaults | stated)

    @property
    def backbones(self) -> tuple[BackboneEntry, ...]:
        return self.backbone if isinstance(self.backbone, tuple) else (self.backbone,)

    @property
    def has_default_backbones(self) -> bool:
        stated = [entry.model_dump(exclude_unset=True) for entry in self.backbones]
        return stated == backbone_entries()

    def protocols_of(self, entry: BackboneEntry) -> list[Protocol]:
        return [each for each in self.grid.expand() if each == PROBE or not entry.probe_only]

    @property
    def used_backbones(self) -> list[BackboneEntry]:
        """The backbones that have runs. A default that is only probed has none without LP."""
        return [entry for entry in self.backbones if self.protocols_of(entry)]

    @property
    def run_count(self) -> int:
        """How many runs its grid has, without those of ensembles."""
        return sum(len(self.protocols_of(each)) for each in self.backbones) * len(self.grid.seeds)

    def with_backbones(self, entries: Sequence[BackboneEntry]) -> Self:
        listed = isinstance(self.backbone, tuple)
        return self.model_copy(update={"backbone": tuple(entries) if listed else entries[0]})

    def method(self, name: str, entry: BackboneEntry) -> Method:
        """Return the sweep's settings for a method, overridden by the backbone's own."""
        method: Method = getattr(self, METHODS[name].section())
        return method.overridden(entry.own_settings(method))

    def suited_to(self, facts: DataFacts, backbones: Sequence[Backbone]) -> Self:
        """Return the sweep with the defaults that depend on its data and on each backbone."""
        entries = []
        for entry, backbone in zip(self.backbones, backbones, strict=True):
            for method in [self.method(name, entry) for name in METHODS]:
                entry = entry.with_settings(method, method.family_defaults(backbone))
            entries.append(entry.model_copy(update={"image_size": backbone.image_size}))
        of_data: dict[str, Any] = {"fit": facts.fit, "value_range": facts.value_range}
        of_data["folds"] = facts.folds
        if self.data.corruptions == Corruptions() and not facts.folds:
            of_data["corruptions"] = Corruptions(samples=facts.corrupted_samples)
        changes: dict[str, Any] = {"data": self.data.model_copy(update=of_data)}
        if "refit" not in self.model_fields_set:
            changes["refit"] = bool(facts.folds)
        if facts.uneven:
            balanced = {"class_weights": "balanced", "metric": "balanced_accuracy"}
            for key in ("search", *(method.section() for method in METHODS.values())):
                section = getattr(self, key)
                unset = type(section).model_fields.keys() - section.model_fields_set
                changes[key] = section.model_copy(
                    update={k: balanced[k] for k in unset & {*balanced}}
                )
        if "halving" not in self.search.model_fields_set:
            search = changes.get("search", self.search)
            changes["search"] = search.model_copy(update={"halving": bool(self.race)})
        return self.model_copy(update=changes).with_backbones(entries)

    @property
    def race_settings(self) -> RaceSettings | None:
        return RaceSettings() if self.race is True else self.race or None

    @property
    def preferences(self) -> Preferences:
        return Preferences.of_sweep(
            self.model_dump(include={"objectives", "require", "margins", "search", "data"})
        )

    @property
    def metrics(self) -> list[str]:
        """The names of the metrics that its runs have."""
        return [n for n, m in METRICS.items() if all(attrgetter(key)(self) for key in m.needs)]

    @property
    def needs_halves(self) -> bool:
        """Whether one of its methods fits on half of the validation set."""
        return any(METHODS[m].needs_halves for each in self.grid.expand() for m in each.methods)

    @model_validator(mode="after")
    def _validation_for_halves(self) -> Self:
        if self.needs_halves and self.data.folds and "folds" in self.data.model_fields_set:
            raise InputError("DFR fits on a validation set, so it cannot go with data.folds.")
        return self

    @model_validator(mode="after")
    def _runs_every_named_backbone(self) -> Self:
        for entry in () if self.has_default_backbones else self.backbones:
            if not self.protocols_of(entry):
                raise InputError(
                    f'the backbone "{entry.title}" is probe_only, but grid.protocols has no LP.'
                )
        return self

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        if (runs := self.run_count) > MAX_RUNS:
            raise InputError(f"{runs:,} runs are over the limit of {MAX_RUNS:,}. Use fewer seeds.")
        return self

    @model_validator(mode="after")
    def _measures_named_metrics(self) -> Self:
        for name in self.preferences.named:
            if name not in self.metrics:
                keys = " and ".join(METRICS[name].needs)
                raise InputError(
                    f"{name} is an objective or a constraint, but only a sweep with {keys} "
                    "measures it."
                )
        for name in self.margins or ():
            with prefix_errors(f"margins.{name}"):
                margin_of(self.preferences, name, maximum=1)
        return self

    @model_validator(mode="before")
    @classmethod
    def _readable_version(cls, given: Any) -> Any:
        version = str(given.get("version", VERSION))
        if version.isdecimal() and int(version) > VERSION:
            raise InputError(
                f"the file has version {version}, and this adaptsweep reads up to {VERSION}. "
                "Upgrade adaptsweep."
            )
        return given


@cache
def _with_sections(methods: tuple[type[Method], ...]) -> type[Sweep]:
    sections: dict[str, Any] = {method.section(): (method, method()) for method in methods}
    return create_model(
        "Sweep", __base__=Sweep, backbone=(backbones_type(methods), ...), **sections
    )
