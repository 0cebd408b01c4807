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


@pytest.mark.parametrize("fraction", [0.01, 0.05, 0.3])
def test_a_threshold_flags_its_fraction_of_the_validation_images(fraction):
    scores = np.random.default_rng(0).normal(size=401)
    assert fraction - 1 / 401 <= np.mean(scores > threshold(scores, fraction)) <= fraction
