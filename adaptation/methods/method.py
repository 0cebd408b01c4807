"""The interface of an adaptation method: where it fits in a protocol, and what it searches."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

from adaptation.augment.augmentations import Augmentation
from adaptation.methods.convex_probe import ProbePath
from adaptation.methods.model_step import ModelStep
from adaptation.models.backbones import Backbone
from adaptation.settings import Settings, Vat
from adaptation.steps import LabelledSet, Network, TextWeights, ValidationHalves

Params = Mapping[str, Any]  # One value for each searched setting.


@dataclass(frozen=True)
class StageInputs:
    """What one stage of one run starts from. `previous` is the model of the stage before it."""

    network: Network
    train: LabelledSet
    validation: LabelledSet
    seed: int
    previous: ModelStep | None
    augmentation: Augmentation | None
    modifier: Vat | None
    halves: ValidationHalves | None
    text_tower: TextWeights | None = None


class Method(Settings):
    """A way to adapt a model. Its fields are the keys of its section in the sweep file.

    Class attributes:
        name: Its name in protocols.
        follows: The methods that it may come after, with None if it may come first.
        insertion: The value of `grid.insertion` that gives it augmentations, if it takes any.
        modifiers: What else may be added to it, as in LP+vat.
        searched: The fields that list values to search, with the type of one value. The first is a
            number such as a learning rate. Its smaller value wins a tie, and the user is warned if
            its best value is at an edge of the grid.
        judged_by: The metric of its search, if that is not the sweep's `search.metric`.
        needs_halves: Whether it fits on half of the validation set.
    """

    name: ClassVar[str]
    model_in_words: ClassVar[str] = "{}, adapted"  # Takes the backbone's label.
    follows: ClassVar[tuple[str | None, ...]]
    insertion: ClassVar[Literal["lp", "ft"] | None] = None
    modifiers: ClassVar[tuple[str, ...]] = ()
    searched: ClassVar[Mapping[str, type]] = {}
    judged_by: ClassVar[Literal["worst_group_accuracy"] | None] = None
    needs_halves: ClassVar[bool] = False

    @classmethod
    def section(cls) -> str:
        """Return its key in the sweep file, which is also the prefix of its columns."""
        return cls.name.lower()

    def search_space(self, backbone: Backbone | None) -> dict[str, tuple[Any, ...]]:
        """Return the values to try for each searched setting, on `backbone` if that is known."""
        return {setting: getattr(self, setting) for setting in self.searched}

    def path(self, splits: Sequence[StageInputs]) -> ProbePath | None:
        """Return one step that scores its whole search space on these splits, if it has one."""
        return None

    def for_additions(self) -> Self:
        """Return the method as it trains with an augmentation or a modifier."""
        return self

    def family_defaults(self, backbone: Backbone) -> dict[str, Any]:
        """Return values for unset settings, where this backbone needs other than the defaults."""
        return {}

    def overridden(self, changes: Mapping[str, Any]) -> Self:
        return self.model_validate(self.model_dump(exclude_unset=True) | dict(changes))

    @abstractmethod
    def step(self, inputs: StageInputs, params: Params) -> ModelStep:
        """Return the step that trains one stage."""
