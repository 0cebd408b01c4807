import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit, softmax
from sklearn import metrics as reference

from adaptation.inference.confidence import log_odds
from evaluation.metrics import anomaly_detection, calibration
from evaluation.metrics.anomaly_scoring import AnomalyDetector
from evaluation.metrics.definitions import METRICS
from evaluation.metrics.distortion import linear_cka
from evaluation.metrics.scoring import logits_to_store, predictions_of, score

SCORES = st.lists(st.integers(0, 12), min_size=1, max_size=40).map(np.array)


@given(SCORES, SCORES)
def test_detection_metrics_match_their_definitions_with_ties(normal, anomalous):
    above = (anomalous[:, None] > normal) + 0.5 * (anomalous[:, None] == normal)
    found, alarms = ((each >= anomalous[:, None]).sum(axis=1) for each in (anomalous, normal))
    expected = {
        "auroc": above.mean(),
        "aupr": np.mean(found / (found + alarms)),
        "fpr95": alarms[found / len(anomalous) >= 0.95].min() / len(normal),
    }
    assert anomaly_detection.detection_metrics(normal, anomalous) == pytest.approx(expected)
    for axis, placements in enumerate(anomaly_detection.placements(normal, anomalous)):
        assert placements == pytest.approx(above.mean(axis=axis))


def test_auroc_survives_margins_that_saturate_softmax():
    normal, odd = (np.c_[np.linspace(m, m + 50, 20), np.zeros((20, 2))] for m in (300, 220))
    assert (softmax(odd, axis=1)[:, 0] == 1).all()
    assert anomaly_detection.auroc(-log_odds(normal), -log_odds(odd)) == 1
    assert anomaly_detection.auroc(-log_odds(normal), -log_odds(normal)) == pytest.approx(0.5)


def slow_rms(correct, confidence):
    pairs = sorted(zip(confidence, correct, strict=True), key=lambda pair: pair[0])
    bins = [pairs[start : start + 100] for start in range(0, len(pairs), 100)]
    if len(bins) > 1 and len(bins[-1]) < 100:
        bins[-2:] = [bins[-2] + bins[-1]]
    gaps = [sum(sure - right for sure, right in each) / len(each) for each in bins]
    return (sum(len(b) * gap**2 for b, gap in zip(bins, gaps, strict=True)) / len(pairs)) ** 0.5


@given(st.integers(1, 650), st.integers(0, 99))
def test_rms_error_matches_a_slow_version_and_is_the_mean_of_its_terms(count, seed):
    rng = np.random.default_rng(seed)
    odds, correct = rng.normal(1, 2, count).round(1), rng.random(count) < 0.7
    expected = pytest.approx(slow_rms(correct, expit(odds)))
    assert calibration.rms_error(correct, odds) == expected
    assert calibration.rms_terms(correct, odds).mean() == expected


def test_calibration_on_hand_worked_cases():
    correct, odds = np.repeat([1.0, 0.0], 100), logit(np.repeat([0.6, 0.9], 100))
    assert calibration.rms_error(correct, odds) == pytest.approx(((0.4**2 + 0.9**2) / 2) ** 0.5)
    assert calibration.expected_error(correct, odds) == pytest.approx((0.4 + 0.9) / 2)
    assert calibration.rms_error(np.ones(50), logit(np.full(50, 0.8))) == pytest.approx(0.2)
    certain = np.full(4, 1000.0)
    assert calibration.rms_error(np.zeros(4), certain) == 1
    assert list(calibration.reliability(np.zeros(4), certain).bin) == [14]


def test_temperature_undoes_a_known_overconfidence():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (5000, 4))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    assert calibration.fit_temperature(labels, 7 * logits, 5000) == pytest.approx(7, rel=0.05)


def test_a_model_with_no_wrong_prediction_is_not_left_certain():
    labels = np.arange(200) % 3
    logits = 400 * np.eye(3)[labels]
    assert 400 / calibration.fit_temperature(labels, logits, groups=200) < 20


def test_a_temperature_from_ten_images_barely_harms_a_calibrated_model():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (2000, 2))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    tens = zip(np.split(labels[:400], 40), np.split(logits[:400], 40), strict=True)
    fitted = [calibration.fit_temperature(*ten, groups=10) for ten in tens]
    loss = np.mean([reference.log_loss(labels, softmax(logits / t, axis=1)) for t in fitted])
    assert loss < 1.05 * reference.log_loss(labels, softmax(logits, axis=1))


def test_cka_matches_the_kernel_form_and_ignores_rotation_and_scale():
    rng = np.random.default_rng(0)
    x, centre = rng.normal(size=(30, 8)), np.eye(30) - 1 / 30
    y = x[:, :5] + rng.normal(size=(30, 5))
    k, m = centre @ x @ x.T @ centre, centre @ y @ y.T @ centre
    assert linear_cka(x, y) == pytest.approx((k * m).sum() / np.sqrt((k * k).sum() * (m * m).sum()))
    assert linear_cka(x, 3 * x @ np.linalg.qr(x[:8])[0] + 1) == pytest.approx(1)


def test_a_runs_scores_match_scikit_learn_and_weigh_sets_equally():
    rng, sets = np.random.default_rng(0), {}
    for name, count in {
        "id": 120,
        "ood 1": 30,
        "ood 2": 200,
        "corruption": 250,
        "anomaly": 40,
    }.items():
        labels = rng.integers(3, size=count) if name != "anomaly" else np.full(count, -1)
        sets[name] = labels, rng.normal(size=(count, 3)) + (labels[:, None] == np.arange(3))
    predictions = pd.concat(
        predictions_of(labels, logits, 2).assign(
            suite=name.split()[0],
            dataset=name,
            severity=np.arange(len(labels)) // 50 + 1,
            unit=np.arange(len(labels)) % (50 if name == "corruption" else 999),
        )
        for name, (labels, logits) in sets.items()
    ).reset_index(drop=True)
    scores = score(predictions, AnomalyDetector("msp", {"msp": 0}))  # Even odds.

    accuracy = {name: np.mean(z.argmax(1) == y) for name, (y, z) in sets.items()}
    top = {name: softmax(z, axis=1).max(axis=1) for name, (_, z) in sets.items()}
    right = {name: z.argmax(1) == y for name, (y, z) in sets.items()}

    def auroc(normal):
        truth = [0] * len(top[normal]) + [1] * 40
        return reference.roc_auc_score(truth, -np.r_[top[normal], top["anomaly"]])

    def balanced(name):
        return reference.balanced_accuracy_score(sets[name][0], sets[name][1].argmax(1))

    means = {name: value for name, value in scores.metrics.items() if name in METRICS}
    assert means == pytest.approx(
        {
            "balanced_ood_accuracy": (balanced("ood 1") + balanced("ood 2")) / 2,
            "balanced_mca": balanced("corruption"),
            "rms_corrupted_scaled": slow_rms(
                right["corruption"], softmax(sets["corruption"][1] / 2, axis=1).max(axis=1)
            ),
            "id_accuracy": accuracy["id"],
            "worst_group_accuracy": reference.recall_score(
                sets["id"][0], sets["id"][1].argmax(1), average=None
            ).min(),
            "balanced_accuracy": balanced("id"),
            "ood_accuracy": (accuracy["ood 1"] + accuracy["ood 2"]) / 2,
            "mca": accuracy["corruption"],
            "rms_clean": slow_rms(right["id"], top["id"]),
            "rms_corrupted": slow_rms(right["corruption"], top["corruption"]),
            "anomaly_auroc": auroc("id"),
            "anomaly_auroc_shifted": (auroc("ood 1") + auroc("ood 2")) / 2,
            "ood_false_alarms": (np.mean(top["ood 1"] < 0.5) + np.mean(top["ood 2"] < 0.5)) / 2,
        },
        abs=1e-6,
    )
    labels, logits = sets["id"]
    found = scores.details.query("suite == 'id'").groupby("metric").value.agg(list)
    recalls = reference.recall_score(labels, logits.argmax(1), average=None)
    assert found["recall"] == pytest.approx(recalls)
    assert found["balanced_accuracy"] == pytest.approx([recalls.mean()])
    assert found["nll"] == pytest.approx([reference.log_loss(labels, softmax(logits, axis=1))])
    # The corrupted copies of an image are one unit.
    assert (scores.contributions.metric == "mca").sum() == 50
    assert scores.contributions.groupby("metric").contribution.sum().abs().max() < 1e-9


def test_of_very_many_classes_only_the_largest_logits_are_stored():
    logits = np.random.default_rng(0).normal(size=(5, 1000))
    stored = logits_to_store(logits)
    assert np.array_equal(stored["logits"], np.sort(logits)[:, :-17:-1])
    assert np.array_equal(stored["classes"][:, 0], logits.argmax(axis=1))
