"""Tune callbacks that a user passes to `adaptsweep.run`."""

import json
import math
import os
import sys

import pandas as pd
import pytest

from tests.support import FOLDS, process, run_here, shared_folder, table, untimed, write_sweep

pytestmark = pytest.mark.slow
PROGRAM = """
import json, sys
from ray import tune
from ray.air.integrations.wandb import WandbLoggerCallback
from ray.tune.logger import TBXLoggerCallback
import adaptsweep

class Recorder(tune.Callback):
    def on_trial_start(self, iteration, trials, trial, **info):
        seen[str(trial)] = {"config": dict(trial.config), "results": []}

    def on_trial_result(self, iteration, trials, trial, result, **info):
        seen[str(trial)]["results"].append(result)

    def on_trial_complete(self, iteration, trials, trial, **info):
        seen[str(trial)]["last"] = trial.last_result

seen = {}
callbacks = [Recorder(), TBXLoggerCallback(), WandbLoggerCallback("test", mode="offline")]
adaptsweep.run("s.yaml", "out", callbacks=callbacks)
open("seen.json", "w").write(json.dumps(seen))
"""
FT = "test_resnet/LP+FT/lr=1e-3/batchnorm=train/seed=0/fold=0"


@pytest.fixture(scope="module")
def watched(data, tmp_path_factory):
    def fill(folder):
        changes = {"grid": {"protocols": ["LP+FT"]}, "ft": {"epochs": 3, "batchnorm": "train"}}
        changes["data"] = FOLDS
        run_here(write_sweep(folder / "s.yaml", data, **changes), folder / "unwatched")
        quiet = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(folder)}
        process(sys.executable, "-c", PROGRAM, cwd=folder, env=os.environ | quiet)

    return shared_folder(tmp_path_factory, "watched", fill)


@pytest.fixture
def seen(watched):
    return json.loads((watched / "seen.json").read_text())


def test_callbacks_see_only_the_trials_that_train_a_model_by_name(seen):
    assert set(seen) == {
        FT,
        "test_resnet/LP/lr=3e-2/seed=0",
        *(n for n in seen if n.endswith("/refit")),
    }


def test_a_trials_config_is_flat_and_has_its_settings(seen):
    config = seen[FT]["config"]
    expected = {"backbone": "test_resnet", "protocol": "LP+FT", "lr": 0.001, "seed": 0, "epochs": 3}
    assert config.items() >= expected.items()
    assert all(isinstance(value, str | int | float) for value in config.values())
    assert seen[FT]["results"][0]["config"] == config


def test_each_epoch_is_reported_with_its_loss_and_validation_metrics(seen, watched):
    results = pd.DataFrame(seen[FT]["results"])
    history = table(watched / "out", "history").set_index("key").loc[seen[FT]["config"]["key"]]
    assert list(results.training_iteration) == [1, 2, 3]
    assert list(results.done) == [False, False, True]
    assert list(results.loss) == list(history.loss)
    assert results.val_loss.nunique() == 3
    assert seen[FT]["last"]["val_accuracy"] == table(watched / "out", "results").val_accuracy.item()


def test_a_refit_shows_no_validation_metric_as_it_has_trained_on_those_images(seen):
    refits = [r for name in seen if name.endswith("/refit") for r in seen[name]["results"]]
    assert refits
    assert all(math.isnan(result["val_accuracy"]) for result in refits)


def test_being_watched_changes_no_result(watched):
    for name in ("results", "details", "history"):
        tables = (untimed(watched / out, name) for out in ("out", "unwatched"))
        pd.testing.assert_frame_equal(*tables, check_exact=True)


@pytest.mark.parametrize("pattern", ["events.out.tfevents.*", "wandb/offline-run-*/*.wandb"])
def test_the_files_of_rays_own_loggers_are_kept_in_the_output(seen, watched, pattern):
    files = list(watched.glob(f"out/trials/*/{pattern}"))
    assert len(files) == len(seen)
    assert all(b"val_accuracy" in file.read_bytes() for file in files if "refit" not in str(file))
