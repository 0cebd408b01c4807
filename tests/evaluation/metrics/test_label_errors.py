import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_squared_error
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from evaluation.metrics.label_errors import held_out_scores, out_of_fold_predictions


def clusters(rng, sizes):
    truth = np.repeat(np.arange(len(sizes)), sizes)
    centres = 1.2 * rng.standard_normal((len(sizes), 40))
    return (centres[truth] + rng.standard_normal((len(truth), 40))).astype(np.float32), truth


@pytest.mark.parametrize("sizes", [[100, 100], [200, 60, 20, 20]])
def test_flipped_labels_come_first_with_their_true_class(sizes):
    features, truth = clusters(rng := np.random.default_rng(0), sizes)
    flipped, labels = rng.choice(len(truth), 10, replace=False), truth.copy()
    labels[flipped] = (labels[flipped] + 1) % len(sizes)
    first = out_of_fold_predictions(features, labels, np.arange(len(truth))).head(10)
    assert set(first.index) == set(flipped)
    assert list(first.suggested) == list(truth[first.index])


def test_the_copies_of_an_image_do_not_vouch_for_its_label():
    features, labels = clusters(np.random.default_rng(0), [100, 100])
    labels[0], rows = 1, np.repeat(np.arange(200), [20] + [1] * 199)
    found = out_of_fold_predictions(features[rows], labels[rows], rows)
    assert (found.suggested[range(20)] == 0).all()
    apart = out_of_fold_predictions(features[rows], labels[rows], np.arange(len(rows)))
    assert (apart.suggested[range(20)] == 1).all()


def test_a_class_that_is_too_small_is_not_judged():
    features, labels = clusters(np.random.default_rng(0), [20, 2, 20])
    assert set(labels[out_of_fold_predictions(features, labels, np.arange(42)).index]) == {0, 2}
    assert out_of_fold_predictions(features, labels, labels).empty


def test_the_probes_are_scikit_learns_at_its_best_penalty():
    features, labels = clusters(rng := np.random.default_rng(0), [30, 20, 10])
    targets, folds, penalties = np.eye(3)[labels], rng.integers(5, size=60), np.logspace(-1, 4, 6)
    each = [
        cross_val_predict(Ridge(p), features, targets, cv=PredefinedSplit(folds)) for p in penalties
    ]
    best = np.argmin([mean_squared_error(targets, scores) for scores in each])
    assert 0 < best < 5
    found = held_out_scores(features, labels, folds, penalties)
    assert found == pytest.approx(each[best], abs=1e-4)


def noisy_classes(signal, flipped, sizes=(400, 200)):
    """Return the checked images of Gaussian classes, and whether each label was flipped."""
    rng, truth = np.random.default_rng(0), np.repeat(range(len(sizes)), sizes)
    features = rng.normal(size=(len(truth), 20)) + signal * np.eye(20)[truth]
    wrong = rng.random(len(truth)) < flipped
    labels = np.where(wrong, (truth + 1) % len(sizes), truth)
    return out_of_fold_predictions(features, labels, np.arange(len(truth))), wrong


@pytest.mark.parametrize("signal", [0, 0.5, 1, 1.5, 2, 3])
def test_few_right_labels_are_doubted_however_hard_the_task(signal):
    checked, wrong = noisy_classes(signal, flipped=0)
    assert checked.suspect.sum() < 0.02 * len(wrong)


def test_classes_that_can_hardly_be_learnt_are_not_judged():
    assert noisy_classes(0.7, flipped=0.05)[0].empty


@pytest.mark.parametrize("flipped", [0.05, 0.15])
def test_the_wrong_labels_of_an_easy_task_are_doubted(flipped):
    checked, wrong = noisy_classes(6, flipped, sizes=(300, 300, 300))
    assert checked.suspect[np.flatnonzero(wrong)].mean() > 0.9
