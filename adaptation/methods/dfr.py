"""Deep feature reweighting (Kirichenko et al. 2023): a new head, from balanced held-out images."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from adaptation.methods.method import Method, Params, StageInputs
from adaptation.methods.model_step import ModelStep, StepWorkspace, TrainedModel
from adaptation.seeding import generator
from adaptation.settings import AtLeastOne
from adaptation.steps import Features, LabelledSet, Network, Subgroups, ValidationHalves

if TYPE_CHECKING:
    from adaptation.training.loop import Checkpoint, History

_SAMPLE = 2000  # Training images whose features give the means and scales. Their order is random.


class Reweighting(Method):
    """The method DFR, which averages L1 logistic regressions over `draws` balanced subsets.

    `c` is the inverse of the L1 penalty, as in scikit-learn.
    """

    name = "DFR"
    model_in_words = "{}, with a head refitted on balanced images"
    follows = ("LP", "FT", "Last", "LoRA")
    searched: ClassVar = {"c": float}
    judged_by = "worst_group_accuracy"
    needs_halves = True

    c: Annotated[AtLeastOne[PositiveFloat], Field(title="C")] = (0.01, 0.03, 0.1, 0.3, 1.0)
    draws: PositiveInt = 20

    def step(self, inputs: StageInputs, params: Params) -> Refit:
        start, halves = inputs.previous, inputs.halves
        assert start, "it follows another stage"
        assert halves, "the plan halves the validation set for it"
        sets = start.train, halves.fit.images, halves.rest.images
        features = () if start.changes_backbone else tuple(Features(start.network, s) for s in sets)
        return Refit(start, halves, features, params["c"], self.draws, inputs.seed)


@dataclass(frozen=True, eq=False)
class Refit(ModelStep):
    """The step that replaces the head of the model `start`.

    If that model has the pretrained backbone, `features` has the stored features of `sources`.
    """

    kind = "dfr"
    stored_fraction = 0

    start: ModelStep
    halves: ValidationHalves
    features: tuple[Features, ...]
    c: float
    draws: int
    seed: int

    @property
    def network(self) -> Network:
        return self.start.network

    @property
    def train(self) -> LabelledSet:
        return self.start.train

    @property
    def sources(self) -> tuple[LabelledSet | Features, ...]:
        """The three sets on which it standardises features, fits the head and validates."""
        return self.features or (self.train, self.halves.fit.images, self.halves.rest.images)

    @property
    def validation(self) -> LabelledSet | Features:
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

    def fit(
        self, workspace: StepWorkspace, checkpoint: Checkpoint | None
    ) -> tuple[TrainedModel, History]:
        import torch

        from adaptation.training.loop import Diverged

        head, encoder, _ = self.start.restore(workspace)
        training, held_out = map(workspace.examples, self.sources[:2])
        sets = [training.inputs[:_SAMPLE], held_out.inputs[:]]
        if encoder:
            sets = list(map(encoder.frozen().extract, sets))
        if not all(each.isfinite().all() for each in sets):
            raise Diverged
        standard, features = (each.cpu().double().numpy() for each in sets)
        cells = workspace.cells(self.halves.fit.images, self.halves.fit.subgroups)
        subsets = balanced_subsets(cells, self.draws, self.seed)
        weight, bias = refit(standard, features, held_out.labels.numpy(), subsets, self.c)
        head.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
        return TrainedModel(head, encoder, trained=head), []

    def restore(self, workspace: StepWorkspace) -> TrainedModel:
        head, encoder, _ = self.start.restore(workspace)
        workspace.load(self, into=head)
        return TrainedModel(head, encoder, trained=head)


def balanced_subsets(cells: np.ndarray, draws: int, seed: int) -> list[np.ndarray]:
    """Return the rows of `draws` subsets, in which every cell is cut to the smallest one's size."""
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
    """Return the mean weight and bias of one-vs-rest L1 logistic regressions on the `subsets`.

    They are fitted to features that are standardised by the mean and scale of `standard`. That
    scaling is folded into the result, which therefore takes raw features.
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
