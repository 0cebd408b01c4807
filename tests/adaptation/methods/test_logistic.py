"""The convex probe's solver, against scikit-learn's."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression as Reference
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from adaptation.training.logistic import LogisticRegression
from adaptation.training.loop import Diverged

LABELS = np.repeat([0, 1, 2], [40, 15, 5])


def sample(width, seed=0):
    rng, centres = np.random.default_rng(seed), np.random.default_rng(9).normal(size=(3, width))
    features = (0.3 * centres[LABELS] + rng.normal(size=(60, width))) * np.linspace(1, 4, width) + 7
    return torch.from_numpy(features).float()


def chances(head, features):
    weight, bias, _ = head
    return (features.to(weight.device) @ weight.T + bias).softmax(dim=1).cpu().numpy()


@pytest.mark.parametrize("width", [10, 200])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_each_fit_along_a_path_is_scikit_learns(width, class_weight, device):
    train, new, labels = sample(width), sample(width, seed=1), torch.from_numpy(LABELS).to(device)
    weights = 20 / labels.bincount() if class_weight else None
    regression = LogisticRegression(train.to(device), labels, 3, weights)
    for penalty in (100, 10, 1):
        reference = Reference(C=1 / penalty, class_weight=class_weight, tol=1e-8, max_iter=2000)
        expected = make_pipeline(StandardScaler(), reference).fit(train.double(), LABELS)
        found = chances(regression.fit(penalty), new)
        assert found == pytest.approx(expected.predict_proba(new.double()), abs=0.02)


def test_a_feature_that_hardly_varies_in_training_cannot_swamp_the_others():
    train, new = sample(10), sample(10, seed=1)
    train[:, 0] = 1e-6 * torch.from_numpy(LABELS)
    head = LogisticRegression(train, torch.from_numpy(LABELS), 3, None).fit(1)
    unseen = new.index_fill(1, torch.tensor([0]), 0)
    assert chances(head, new) == pytest.approx(chances(head, unseen), abs=0.01)


def test_features_that_never_vary_give_the_classes_shares():
    head = LogisticRegression(torch.ones(60, 5), torch.from_numpy(LABELS), 3, None).fit(1)
    assert chances(head, torch.ones(1, 5))[0] == pytest.approx([40 / 60, 15 / 60, 5 / 60], abs=0.01)


def test_a_class_without_training_images_is_unlikely():
    head = LogisticRegression(sample(10), torch.from_numpy(LABELS), 4, None).fit(1)
    assert 0 < chances(head, sample(10, seed=1))[:, 3].max() < 0.02


def test_features_that_are_not_finite_diverge():
    with pytest.raises(Diverged):
        LogisticRegression(sample(10) / 0, torch.from_numpy(LABELS), 3, None)
