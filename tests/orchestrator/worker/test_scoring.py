import re

import pandas as pd
import pytest

from orchestrator.execution.retries import Dispatcher, TrialOutcome
from orchestrator.planning.budget import Budget
from orchestrator.store.store import Damaged
from orchestrator.worker.run_step import run_step
from tests.support import cli, counting_images, cpu_workspace, planned, run_here, table, untimed

TWO_RUNS = "grid={protocols: [LP, FT], seeds: [0]}"
ANOTHER_SET = "data.anomalies=[odd, {dataset: blobs, limit: 8}, {dataset: gaussian, limit: 7}]"


@pytest.mark.slow
def test_a_new_anomaly_set_is_all_that_goes_through_each_model(swept, out, tmp_path):
    own_backbones = table(out, "results").query("base != 'LP'").model_key.nunique()
    with counting_images() as batches:
        run_here(swept.file, out, [ANOTHER_SET])
    # Once more through the pretrained backbone, for all the probes together.
    assert own_backbones == 7
    assert batches == [7] * (own_backbones + 1)

    run_here(swept.file, tmp_path / "fresh", [ANOTHER_SET])
    for name in ("results", "details", "contributions", "reliability"):
        added, fresh = (untimed(each, name) for each in (out, tmp_path / "fresh"))
        pd.testing.assert_frame_equal(added, fresh, check_exact=True)


def test_dropping_sets_sends_no_image_through_any_model(swept, out):
    with counting_images() as batches:
        done = run_here(swept.file, out, ["data.corruptions=null"])
    assert {step.kind for step in done} == {"evaluate"}
    assert batches == []


def test_damaged_predictions_are_made_again_alone(swept, out, tmp_path):
    ingest, store, schedule = planned(swept.file, out, ["data.corruptions=null"])
    while not (step := schedule.start()).model.changes_backbone:
        pass
    folder = store.record(step.predictions[0].key).folder
    store.location.write(f"store/steps/{folder}/predictions.parquet", b"oops")
    workspace = cpu_workspace(store, tmp_path / "scratch")
    with pytest.raises(Damaged) as damaged:
        run_step(step, workspace, "here", 60)
    dispatcher = Dispatcher(schedule, store, ingest, Budget())
    dispatcher.handle_outcome(step.key, TrialOutcome("damaged", damaged.value.key))
    with counting_images() as batches:
        assert run_step(step, workspace, "here", 60).status == "complete"
    assert batches == [24]


def test_another_score_of_the_logits_and_another_threshold_need_no_pass(swept, out, tmp_path):
    before = table(out, "results")
    with counting_images() as batches:
        run_here(swept.file, out, ["anomaly={score: energy, false_alarms: 0.95}"])
    after = table(out, "results")
    assert batches == []
    assert not after.anomaly_auroc.equals(before.anomaly_auroc)
    assert after.ood_false_alarms.mean() > 0.5 > before.ood_false_alarms.mean()
    told = cli("pareto", out).stdout, cli("export", out, "--to", tmp_path / "model").stderr
    assert all(re.search(r"Warning: \S+ flags \d+% of shift as anomalies", text) for text in told)


def test_a_score_of_distances_sends_only_clean_images_through_a_model(swept, out):
    with counting_images() as batches:
        done = run_here(swept.file, out, ["anomaly.score=knn", TWO_RUNS])
    sizes = table(out, "splits").split.value_counts()
    assert {step.kind for step in done} == {"evaluate", "preview"}
    assert sum(batches) == sizes.sum() + 8  # The blobs are in no split.
    aurocs = table(out, "details").query("metric == 'auroc_knn'").groupby("protocol", sort=False)
    assert list(table(out, "results").anomaly_auroc) == pytest.approx(list(aurocs.value.mean()))


def test_the_distortion_on_two_ood_sets_is_the_mean_of_theirs(swept, out):
    def distortion(*sets):
        run_here(swept.file, out, [f"data.ood={list(sets)}", "grid={protocols: [FT], seeds: [0]}"])
        return table(out, "results").cka_ood.item()

    first, second = distortion("shift"), distortion("test")
    assert abs(first - second) > 1e-3
    assert distortion("shift", "test") == pytest.approx((first + second) / 2)


def test_a_search_by_another_metric_trains_no_model_again(swept, out):
    done = run_here(swept.file, out, ["search.metric=balanced_accuracy", TWO_RUNS])
    assert {step.kind for step in done} - {"preview", "evaluate", "attack"} == {"validate"}
    search = table(out, "search").query("status == 'complete'")
    best = search.groupby("base").val_balanced_accuracy.max()
    assert search[search.chosen].set_index("base").val_balanced_accuracy.to_dict() == best.to_dict()
