import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import spearmanr
from sklearn.covariance import LedoitWolf
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from adaptation.inference.anomaly_scores import Distances, anomaly_scores
from evaluation.metrics.anomaly_scoring import threshold


@pytest.mark.parametrize(("count", "width", "k"), [(30, 64, 1), (3000, 16, 3)])
def test_each_score_agrees_with_its_reference(count, width, k, device):
    rng = np.random.default_rng(count)
    labels = rng.choice([0, 1, 3], count)
    train = (rng.normal(size=(4, width))[labels] + rng.normal(size=(count, width))).clip(0) + 0.1
    queries = np.concatenate([train[:5] + 1e-3, 3 * rng.random((200, width))])
    logits = (queries @ rng.normal(size=(width, 4)) / 8).astype(np.float32)
    distances = Distances.fitted(torch.tensor(train).float(), torch.tensor(labels)).to(device)
    ours = anomaly_scores(logits, torch.tensor(queries).float(), distances)

    train, queries = normalize(train), normalize(queries)
    means = {label: train[labels == label].mean(axis=0) for label in set(labels)}
    gaussian = LedoitWolf(assume_centered=True).fit(train - [means[label] for label in labels])
    theirs = {
        "msp": -softmax(logits.astype(float), axis=1).max(axis=1),
        "max_logit": -np.sort(logits)[:, -1],
        "energy": -np.log(np.exp(logits.astype(float)).sum(axis=1)),
        "knn": NearestNeighbors(n_neighbors=k).fit(train).kneighbors(queries)[0][:, -1],
        "mahalanobis": np.min([gaussian.mahalanobis(queries - m) for m in means.values()], axis=0),
    }
    assert list(ours) == list(theirs)
    for name, expected in theirs.items():
        assert spearmanr(ours[name], expected).statistic > 0.99999
        assert name == "msp" or ours[name] == pytest.approx(expected, rel=1e-3, abs=1e-6)


def test_one_image_of_each_class_still_gives_finite_distances():
    distances = Distances.fitted(torch.eye(8)[:2], torch.arange(2))
    assert distances(torch.rand(5, 8)).isfinite().all()


@pytest.mark.parametrize("count", [19, 25, 60, 401])
def test_a_threshold_flags_nearly_its_fraction_of_new_images_and_no_more(count):
    # With uniform scores, the chance that a new one is above a threshold is one less that.
    draws = np.random.default_rng(0).random((4000, count))
    flagged = np.mean([1 - threshold(scores, 0.05, count) for scores in draws])
    assert 0.05 - 1 / count < flagged < 0.052


@pytest.mark.parametrize(("images", "groups"), [(18, 18), (100, 10)])
def test_too_few_independent_images_give_no_threshold(images, groups):
    assert threshold(np.arange(images), 0.05, groups) == np.inf
