import re

import pandas as pd
import pytest
import torch

from orchestrator.execution.retries import Dispatcher, TrialEnd
from orchestrator.planning.budget import Budget
from orchestrator.store.store import Damaged
from orchestrator.worker.perform import perform
from orchestrator.worker.workspace import Workspace
from tests.support import TIMED, cli, counting_images, planned, run_here, table

ANOTHER_SET = "data.anomalies=[odd, {dataset: blobs, limit: 8}, {dataset: gaussian, limit: 7}]"


@pytest.mark.slow
def test_a_new_anomaly_set_is_all_that_goes_through_each_model(swept, out, tmp_path):
    own_backbones = table(out, "results").query("base != 'LP'").model_key.nunique()
    with counting_images() as batches:
        run_here(swept[0], out, [ANOTHER_SET])
    # Once more through the pretrained backbone, for all the probes together.
    assert own_backbones == 7 and batches == [7] * (own_backbones + 1)

    run_here(swept[0], tmp_path / "fresh", [ANOTHER_SET])
    for name in ("results", "details", "contributions", "reliability"):
        added, fresh = (
            table(each, name).drop(columns=TIMED, errors="ignore")
            for each in (out, tmp_path / "fresh")
        )
        pd.testing.assert_frame_equal(added, fresh, check_exact=True)


def test_dropping_sets_sends_no_image_through_any_model(swept, out):
    with counting_images() as batches:
        done = run_here(swept[0], out, ["data.corruptions=null"], publish=False)
    assert {step.kind for step in done} == {"evaluate"} and batches == []


def test_damaged_predictions_are_made_again_alone(swept, out, tmp_path):
    ingest, store, schedule = planned(swept[0], out, ["data.corruptions=null"])
    while not (step := schedule.start()).model.changes_backbone:
        pass
    folder = store.record(step.predictions[0].key).folder
    store.location.write(f"store/steps/{folder}/predictions.parquet", b"oops")
    space = Workspace(store, tmp_path / "scratch", torch.device("cpu"))
    with pytest.raises(Damaged) as damaged:
        perform(step, space, "here", 60)
    dispatcher = Dispatcher(schedule, store, ingest, Budget())
    dispatcher.settle(step.key, TrialEnd("damaged", damaged.value.key))
    with counting_images() as batches:
        assert perform(step, space, "here", 60).status == "complete"
    assert batches == [24]


def test_another_score_of_the_logits_and_another_threshold_need_no_pass(swept, out, tmp_path):
    before = table(out, "results")
    with counting_images() as batches:
        run_here(swept[0], out, ["anomaly={score: energy, false_alarms: 0.95}"])
    after = table(out, "results")
    assert batches == [] and not after.anomaly_auroc.equals(before.anomaly_auroc)
    assert after.ood_false_alarms.mean() > 0.5 > before.ood_false_alarms.mean()
    told = cli("pareto", out).stdout, cli("export", out, "--to", tmp_path / "model").stderr
    assert all(re.search(r"Warning: \S+ flags \d+% of shift as anomalies", text) for text in told)
