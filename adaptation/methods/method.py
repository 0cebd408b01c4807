"""What a method says of itself: its place in protocols, its settings and its search space."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

from adaptation.augment.augmentations import Augmentation
from adaptation.methods.model_step import Model
from adaptation.models.backbones import Backbone
from adaptation.settings import Settings, Vat
from adaptation.steps import Halves, Images, Network

Choice = Mapping[str, Any]  # One value for each searched setting.


@dataclass(frozen=True)
class Setup:
    """What one stage of one run starts from. `previous` is the model of the stage before it."""

    network: Network
    train: Images
    validation: Images
    seed: int
    previous: Model | None
    augmentation: Augmentation | None
    modifier: Vat | None
    halves: Halves | None


class Method(Settings):
    """A way to adapt a model. Its fields are its section of the sweep file.

    name: how protocols write it.
    follows: the methods that it may come after, with None if it may come first.
    insertion: the point of `grid.insertion` at which it takes augmentations, if it takes any.
    modifiers: what else may be added to it, as in LP+vat.
    searched: the fields that list values to try, with the type of a value. The first is a number
        of which less is safer, such as a rate: it breaks ties, and a winner at its edge is noted.
    judged_by: what its search goes by, if not by the sweep's `search.metric`.
    needs_halves: whether it fits on held-out images, and so needs the `halves` of its setup.
    """

    name: ClassVar[str]
    follows: ClassVar[tuple[str | None, ...]]
    insertion: ClassVar[Literal["lp", "ft"] | None] = None
    modifiers: ClassVar[tuple[str, ...]] = ()
    searched: ClassVar[Mapping[str, type]] = {}
    judged_by: ClassVar[Literal["worst_group_accuracy"] | None] = None
    needs_halves: ClassVar[bool] = False

    @classmethod
    def section(cls) -> str:
        """Its key in the sweep file, and the prefix of its columns."""
        return cls.name.lower()

    def search_space(self, backbone: Backbone | None) -> dict[str, tuple[Any, ...]]:
        """The values to try for each searched setting: on this backbone, if it is known."""
        return {setting: getattr(self, setting) for setting in self.searched}

    def family_defaults(self, backbone: Backbone) -> dict[str, Any]:
        """Settings that were left out, and whose usual default would be unfair to this backbone."""
        return {}

    def overridden(self, changes: Mapping[str, Any]) -> Self:
        return self.model_validate(self.model_dump(exclude_unset=True) | dict(changes))

    @abstractmethod
    def step(self, setup: Setup, choice: Choice) -> Model:
        """The step that trains one stage."""
