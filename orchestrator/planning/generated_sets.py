"""The steps that generate images: synthetic anomalies and corrupted sets."""

from dataclasses import dataclass

from adaptation.steps import Images, ImageSet, Shard
from evaluation.corruptions import SEVERITIES


@dataclass(frozen=True, eq=False)
class Noise(ImageSet):
    """The step that synthesises and stores a set of anomalies."""

    kind = "noise"
    on_driver = True

    name: str
    count: int
    side: int


class _CorruptedSet(ImageSet):
    """A set that is made by corrupting the images of a `clean` one."""

    uses_gpu = False

    clean: ImageSet

    @property
    def side(self) -> int:
        return self.clean.side

    @property
    def cost(self) -> float:
        return self.count / 4


@dataclass(frozen=True, eq=False)
class Corrupted(_CorruptedSet):
    """The step that stores one corruption of a set, at each severity in turn."""

    kind = "corrupted"

    clean: Images
    name: str

    @property
    def count(self) -> int:
        return self.clean.count * len(SEVERITIES)


@dataclass(frozen=True, eq=False)
class Sampled(_CorruptedSet):
    """The step that stores `count` corrupted images, spread over all corruptions and severities."""

    kind = "sampled"

    clean: Images
    count: int
    seed: int


@dataclass(frozen=True, eq=False)
class CorruptedShard(_CorruptedSet):
    """The step that stores `count` corrupted samples of a shard, about `rate` for each image."""

    kind = "sampled"

    clean: Shard
    rate: float
    seed: int
    count: int
