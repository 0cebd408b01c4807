"""The `data` section of a sweep: its sources, their splits and the corruptions."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, PositiveInt, PrivateAttr, Tag, model_validator

from adaptation.errors import InputError, suggest
from adaptation.settings import Fit, Listed, Settings, Text, ValueRange
from adaptation.sources.catalogue import CATALOGUE
from adaptation.sources.options import ReadOptions
from evaluation.corruptions.sampling import CONDITIONS
from evaluation.synthetic_anomalies import SYNTHETIC
from orchestrator.spec.backbones import Side

Seed = Annotated[int, Field(ge=0, lt=2**63)]
MAX_SYNTHETIC = 100_000
_ONE_SPLIT = {"test": 0.2, "validation": 0.15}


class Source(ReadOptions):
    """Images from a `path`, or a `dataset` of the catalogue."""

    path: Text | None = None
    dataset: str | None = None
    name: Text | None = None
    limit: PositiveInt | None = None
    stored_size: Side | None = None
    class_map: dict[str, Text | None] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, given: Any) -> Any:
        return {"path": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if (self.path is None) == (self.dataset is None):
            raise InputError("give either a path or a dataset.")
        known = [*CATALOGUE, *SYNTHETIC]
        if self.dataset is not None and self.dataset not in known:
            raise InputError(f'no dataset "{self.dataset}". {suggest(self.dataset, known)}')
        if self.dataset and (keys := self.file_keys):
            raise InputError(f"{keys[0]} goes with a path, and not with a dataset. Remove it.")
        if self.dataset in SYNTHETIC and (self.limit or 0) > MAX_SYNTHETIC:
            raise InputError(f"{self.limit:,} images are over the limit of {MAX_SYNTHETIC:,}.")
        if self.split and self.dataset in CATALOGUE:
            splits = CATALOGUE[self.dataset].splits
            if self.split not in splits:
                raise InputError(f'no split "{self.split}". {suggest(self.split, splits)}')
        return self

    @property
    def title(self) -> str:
        return self.name or self.dataset or Path(self.path or "").name


def _fraction_or_source(given: Any) -> str:
    try:
        float(given)
    except (TypeError, ValueError):
        return "<source>"
    return "<fraction>"


FractionOrSource = Annotated[
    Annotated[float, Field(gt=0, lt=1), Tag("<fraction>")] | Annotated[Source, Tag("<source>")],
    Discriminator(_fraction_or_source),
]


class Corruptions(Settings):
    """The settings of the corrupted sets.

    By default, `samples` in all are generated from the held-out images. With `limit`, that many of
    those get every corruption. With `dataset`, they are read from its official files.
    """

    dataset: Literal["cifar10c"] | None = None
    limit: PositiveInt | None = None
    samples: PositiveInt | None = None

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.samples and (self.limit or self.dataset):
            raise InputError(
                "samples are generated from all the test images, so they go with neither a limit "
                "nor a dataset. Keep one, and remove the other or set it to null."
            )
        if self.samples and self.samples < len(CONDITIONS):
            raise InputError(
                f"{self.samples} samples cannot cover 15 corruptions at 5 severities. "
                f"Give {len(CONDITIONS)} or more."
            )
        return self


def locate(root: Path, path: str) -> Path:
    return root / Path(path).expanduser()


class Data(Settings):
    """The `data` section of a sweep file.

    The training images are cross-validated in `folds`, which is None if there is a validation set.
    Unless they are stated, `fit` and `value_range` suit the training images, and `test` and
    `validation` are the splits that `train` declares.
    """

    root: str = "."
    train: Source
    test: FractionOrSource | None = None
    validation: FractionOrSource | None = None
    folds: Annotated[int, Field(ge=2, le=20)] | None = 5
    ood: Listed[Source] = ()
    anomalies: Listed[Source] = ()
    corruptions: Corruptions | None = Field(default_factory=Corruptions)
    fit: Fit = "crop"
    value_range: ValueRange = "bit_depth"
    stored_size: Side | None = None
    group_copies: bool = True
    seed: Seed = 0
    _in_memory: dict[str, Any] = PrivateAttr(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _no_folds_with_validation(cls, given: Any) -> Any:
        one_split = isinstance(given, dict) and given.get("validation") is not None
        return {"folds": None} | given if one_split else given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.folds and self.validation:
            raise InputError("folds take the place of a validation set. Give one or the other.")
        if sum(self.fractions(one_split=not self.folds).values()) >= 1:
            raise InputError("test and validation leave no training images. Make them smaller.")
        for key_path, source in self.sources.items():
            if source.dataset in SYNTHETIC and not key_path.startswith("data.anomalies"):
                raise InputError(f"{source.dataset} has no classes. List it under anomalies.")
            if source.stored_size and not key_path.startswith("data.ood"):
                raise InputError(f"{key_path}: only an OOD set can have a stored_size of its own.")
        for key, sources in (("ood", self.ood), ("anomalies", self.anomalies)):
            titles = [source.title for source in sources]
            if twice := next((title for title in titles if titles.count(title) > 1), None):
                raise InputError(f'two sets under {key} are called "{twice}". Give each a name.')
        return self

    def fractions(self, one_split: bool) -> dict[str, float]:
        """Return the fraction of the training images for each held-out set that has no source."""
        given = {
            name: getattr(self, name) or (default if one_split else None)
            for name, default in _ONE_SPLIT.items()
        }
        return {name: value for name, value in given.items() if isinstance(value, float)}

    @property
    def sources(self) -> dict[str, Source]:
        """Every source, under its key path in the sweep file, such as data.ood[0]."""
        found = {f"data.{key}": getattr(self, key) for key in ("train", "test", "validation")}
        for key in ("ood", "anomalies"):
            found |= {f"data.{key}[{i}]": source for i, source in enumerate(getattr(self, key))}
        return {path: source for path, source in found.items() if isinstance(source, Source)}

    @property
    def real_and_synthetic_anomalies(self) -> bool:
        return len({source.dataset in SYNTHETIC for source in self.anomalies}) == 2

    @property
    def in_memory(self) -> dict[str, Any]:
        """The sources that are DataFrames or datasets, by key path.

        Their `path` is a placeholder.
        """
        return self._in_memory

    def locate(self, path: str) -> Path:
        return locate(Path(self.root), path)
