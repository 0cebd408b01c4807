"""The steps that a backbone's runs start from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from adaptation.steps import (
    Folds,
    Images,
    ImageSet,
    LabelledSet,
    Subgroups,
    Subset,
    TextWeights,
    ValidationHalves,
    Weights,
)
from orchestrator.planning.steps import (
    EVALUATION_VERSION,
    Suite,
)


@dataclass(frozen=True)
class BackboneInputs:
    """The steps that store a backbone's weights and its images.

    `sets` has (suite, name, step) for the validation set, the "id" set and then the others. With
    `folds`, those two are both `train`. `subgroups` is keyed by position in `sets`. `attacked` is
    the set for the adversarial attack, and `refit_on` the set that a model is refitted on.
    `effort` is that of the backbone's workload, and orders the work.
    """

    weights: Weights
    train: Images
    validation: Images
    sets: tuple[tuple[Suite, str, ImageSet], ...]
    attacked: Images | None
    subgroups: Mapping[int, Subgroups] = field(default_factory=dict)
    halves: ValidationHalves | None = None
    evaluation_version: int = EVALUATION_VERSION
    folds: Folds | None = None
    refit_on: Images | None = None
    text_tower: TextWeights | None = None
    effort: int = 0

    def split(self, fold: int) -> "TrainingSets":
        """Return the sets of one fold, or of the only split if there are no folds."""
        if not self.folds:
            return TrainingSets(self.train, self.validation)
        return TrainingSets(*(Subset(self.train, self.folds, fold, held) for held in (False, True)))

    def fold_of(self, number: int) -> int:
        return number % self.folds.count if self.folds else 0


class TrainingSets(NamedTuple):
    train: LabelledSet
    validation: LabelledSet
