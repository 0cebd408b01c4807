import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from adaptation.methods.dfr import balanced_subsets, refit


def sample(rng, count, classes, agreement):
    """A weak sign of the label, and a strong one of a subgroup that mostly goes with the label."""
    labels = rng.integers(classes, size=count)
    subgroups = np.where(rng.random(count) < agreement, labels, rng.integers(classes, size=count))
    signs = [2 * np.eye(classes)[labels], 8 * np.eye(classes)[subgroups], np.zeros((count, 4))]
    features = np.hstack(signs) + rng.normal(size=(count, 2 * classes + 4))
    return 5 + features * np.geomspace(0.1, 10, features.shape[1]), labels, subgroups


@pytest.mark.parametrize("classes", [2, 3])
def test_the_head_is_the_mean_of_scikit_learns_regressions_on_standardised_features(classes):
    rng = np.random.default_rng(classes)
    (train, *_), (features, labels, subgroups) = (sample(rng, 600, classes, a) for a in (0.9, 0.5))
    subsets = balanced_subsets(labels * classes + subgroups, draws=3, seed=0)
    weight, bias = refit(train, features, labels, subsets, c=0.3)

    scaled = StandardScaler().fit(train).transform(features)
    scaled = np.column_stack([scaled, np.ones(len(scaled))])  # The bias is penalised too.
    saga = {"solver": "saga", "fit_intercept": False, "tol": 1e-7, "max_iter": 10_000}

    def margins(label):
        fits = (
            LogisticRegression(C=0.3, l1_ratio=1, **saga).fit(scaled[rows], labels[rows] == label)
            for rows in subsets
        )
        return np.mean([fit.decision_function(scaled) for fit in fits], axis=0)

    logits = features @ weight.T + bias
    if classes == 2:
        assert logits[:, 1] - logits[:, 0] == pytest.approx(margins(1), abs=0.01)
    else:
        assert logits == pytest.approx(np.column_stack(list(map(margins, range(3)))), abs=0.01)


def test_every_draw_has_as_many_distinct_images_of_each_cell_as_the_smallest():
    cells = np.random.default_rng(0).choice(4, 200, p=[0.6, 0.25, 0.1, 0.05])
    subsets = balanced_subsets(cells, draws=20, seed=0)
    for rows in subsets:
        assert set(np.bincount(cells[np.unique(rows)])) == {np.bincount(cells).min()}
    assert len({tuple(sorted(rows)) for rows in subsets}) == 20


def test_it_unlearns_a_shortcut():
    rng = np.random.default_rng(0)
    (train, labels, _), held_out, test = (sample(rng, 2000, 2, a) for a in (0.95, 0.8, 0))
    subsets = balanced_subsets(2 * held_out[1] + held_out[2], draws=5, seed=0)
    weight, bias = refit(train, *held_out[:2], subsets, c=0.3)
    plain = LogisticRegression(max_iter=1000).fit(train, labels).predict(test[0])
    against = test[1] != test[2]
    assert np.mean((plain == test[1])[against]) < 0.7
    assert np.mean(((test[0] @ weight.T + bias).argmax(axis=1) == test[1])[against]) > 0.88
