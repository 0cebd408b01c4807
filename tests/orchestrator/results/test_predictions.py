import shutil

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from sklearn.metrics import confusion_matrix

import adaptsweep
from tests.support import run_here, stored_runs, table, write_sweep


def test_each_runs_accuracies_are_those_of_its_predictions(swept):
    predictions, results = table(swept.out, "predictions"), table(swept.out, "results")
    right = predictions.label == predictions.prediction
    means = right.groupby([predictions.protocol, predictions.dataset]).mean().unstack()
    assert list(means.test[results.protocol]) == list(results.id_accuracy)
    assert list(means["shift"][results.protocol]) == list(results.ood_accuracy)
    assert pq.ParquetFile(swept.out / "predictions.parquet").num_row_groups == 2 * len(results)
    assert adaptsweep.load(swept.out).predictions.equals(predictions)


def test_each_row_joins_its_image_by_path(swept):
    predictions, splits = table(swept.out, "predictions"), table(swept.out, "splits")
    joined = predictions.merge(splits, on="path", validate="many_to_one")
    assert len(joined) == len(predictions) == (24 + 12) * len(table(swept.out, "results"))
    assert joined.label_x.equals(joined.label_y)
    assert joined.dataset_x.equals(joined.dataset_y)


def test_an_ood_set_named_test_is_kept_apart_from_the_test_set(data, tmp_path):
    changes = {"data": {"ood": [{"path": "shift", "name": "test"}]}, "grid": {"protocols": ["LP"]}}
    run_here(write_sweep(tmp_path / "s.yaml", data, **changes), tmp_path / "out")
    counts = table(tmp_path / "out", "predictions").dataset.value_counts()
    assert counts.to_dict() == {"test": 24, "ood/test": 12}


def test_an_evaluation_whose_predictions_were_lost_is_done_again(swept, out):
    run = stored_runs(out)["LP"]
    (folder,) = out.glob(f"store/steps/{run.evaluation.predictions[0].key}.*")
    shutil.rmtree(folder)
    again = {step.key for step in run_here(swept.file, out)}
    assert {run.evaluation.key} <= again <= {run.evaluation.key, run.clean_eval.key}


def test_the_reports_confusions_are_scikit_learns(swept):
    out = swept.out
    best = adaptsweep.load(out).recommend().protocol
    own = table(out, "predictions").query("protocol == @best and dataset == 'test'")
    found = pd.read_csv(out / "report/confusion.csv").pivot_table("images", "label", "prediction")
    found = found.reindex(columns=found.index).fillna(0)
    assert np.array_equal(found, confusion_matrix(own.label, own.prediction)), best
    assert (out / "report/confusion.svg").exists()
    assert (out / "report/recall.svg").exists()
