"""Deep feature reweighting (Kirichenko et al. 2023): a new head, from balanced held-out images."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from adaptation.methods.method import Choice, Method, Setup
from adaptation.methods.model_step import Adapted, Materials, Model
from adaptation.seeding import generator
from adaptation.settings import AtLeastOne
from adaptation.steps import Features, Halves, Images, Network, Subgroups

if TYPE_CHECKING:
    from adaptation.training.loop import Checkpoint, History

_SAMPLE = 2000  # Training images whose features give the means and scales. Their order is random.


class Reweighting(Method):
    """`c` is the inverse of the L1 penalty. The head is the mean over `draws` balanced subsets."""

    name = "DFR"
    follows = ("LP", "FT", "Last", "LoRA")
    searched: ClassVar = {"c": float}
    judged_by = "worst_group_accuracy"
    needs_halves = True

    c: Annotated[AtLeastOne[PositiveFloat], Field(title="C")] = (0.01, 0.03, 0.1, 0.3, 1.0)
    draws: PositiveInt = 20

    def step(self, setup: Setup, choice: Choice) -> Refit:
        start, halves = setup.previous, setup.halves
        assert start and halves, "it follows a stage, and the plan halves the validation set"
        sets = start.train, halves.fit.images, halves.rest.images
        features = () if start.changes_backbone else tuple(Features(start.network, s) for s in sets)
        return Refit(start, halves, features, choice["c"], self.draws, setup.seed)


@dataclass(frozen=True, eq=False)
class Refit(Model):
    """Replace the head of `start`. `features` are those of `sources`, if they are pretrained."""

    kind = "dfr"
    kept_share = 0

    start: Model
    halves: Halves
    features: tuple[Features, ...]
    c: float
    draws: int
    seed: int

    @property
    def network(self) -> Network:
        return self.start.network

    @property
    def train(self) -> Images:
        return self.start.train

    @property
    def sources(self) -> tuple[Images | Features, ...]:
        """The sets that it standardises by, fits on, and is judged on."""
        return self.features or (self.train, self.halves.fit.images, self.halves.rest.images)

    @property
    def validation(self) -> Images | Features:
        return self.sources[-1]

    @property
    def validation_subgroups(self) -> Subgroups | None:
        return self.halves.rest.subgroups

    @property
    def changes_backbone(self) -> bool:
        return self.start.changes_backbone

    @property
    def cost(self) -> float:
        held_out = self.halves.fit.images.count + self.halves.rest.images.count
        return self.pass_cost(min(self.train.count, _SAMPLE) + held_out)

    def fit(self, space: Materials, checkpoint: Checkpoint) -> tuple[Adapted, History]:
        import torch

        from adaptation.training.loop import Diverged

        head, encoder, _ = self.start.restore(space)
        training, held_out = map(space.examples, self.sources[:2])
        sets = [training.inputs[:_SAMPLE], held_out.inputs]
        if encoder:
            sets = list(map(encoder.frozen().extract, sets))
        if not all(each.isfinite().all() for each in sets):
            raise Diverged
        standard, features = (each.cpu().double().numpy() for each in sets)
        cells = space.cells(self.halves.fit.images, self.halves.fit.subgroups)
        subsets = balanced_subsets(cells, self.draws, self.seed)
        weight, bias = refit(standard, features, held_out.labels.numpy(), subsets, self.c)
        head.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
        return Adapted(head, encoder, trained=head), []

    def restore(self, space: Materials) -> Adapted:
        head, encoder, _ = self.start.restore(space)
        space.load(self, into=head)
        return Adapted(head, encoder, trained=head)


def balanced_subsets(cells: np.ndarray, draws: int, seed: int) -> list[np.ndarray]:
    """The rows of each draw, in which every cell is cut to the size of the smallest."""
    rng = generator(seed, "dfr")
    members = [np.flatnonzero(cells == cell) for cell in np.unique(cells)]
    size = min(map(len, members))
    return [
        np.concatenate([rng.choice(rows, size, replace=False) for rows in members])
        for _ in range(draws)
    ]


def refit(
    standard: np.ndarray,
    features: np.ndarray,
    labels: np.ndarray,
    subsets: list[np.ndarray],
    c: float,
) -> tuple[np.ndarray, np.ndarray]:
    """The mean weight and bias of L1 logistic regressions, each of one class against the rest.

    They are fitted to features that are standardised as `standard` is, and act on plain ones.
    """
    from sklearn.linear_model import LogisticRegression
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler().fit(standard)
    scaled = scaler.transform(features)
    one = LogisticRegression(C=c, l1_ratio=1, solver="liblinear", max_iter=1000, random_state=0)
    fits = [OneVsRestClassifier(one).fit(scaled[rows], labels[rows]) for rows in subsets]
    rows = np.mean([[[*e.coef_[0], *e.intercept_] for e in f.estimators_] for f in fits], axis=0)
    if len(rows) == 1:  # Two classes have one regression, for the second.
        rows = np.concatenate([-rows, rows]) / 2
    weight = rows[:, :-1] / scaler.scale_
    return weight, rows[:, -1] - weight @ scaler.mean_
