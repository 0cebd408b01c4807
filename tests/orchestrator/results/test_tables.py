import pytest

from orchestrator.results.reader import Output
from orchestrator.store.attempt import Checkpoint
from tests.support import (
    cpu_workspace,
    planned,
    run_here,
    start_training,
    stored_runs,
    table,
    write_sweep,
)


def test_train_seconds_counts_all_that_each_model_needs_by_the_records_own_account(swept):
    records = Output(str(swept.out)).store.records()

    def needed(key):
        fields = records[key].step["fields"].values()
        return {key}.union(*(needed(v) for v in fields if isinstance(v, str) and v in records))

    # The training and validation images are in one shard, whose features both need.
    (shard,) = stored_runs(swept.out)["LP"].model.features.parts
    kinds = {}
    for run in table(swept.out, "results").itertuples():
        keys = sorted(key for key in needed(run.model_key) if not key.startswith("images"))
        keys += [shard.key] * ("LP" in run.protocol)
        assert run.train_seconds == pytest.approx(sum(records[key].seconds for key in keys))
        kinds[run.protocol] = [records[key].step["kind"] for key in keys]
    assert kinds["LP"] == kinds["LP+mixup"] == ["probe", "features"]
    assert kinds["FT"] == ["finetune"]
    assert kinds["WiSE(LP+FT)"] == ["finetune", "interpolate", "probe", "features"]


def test_train_seconds_includes_the_time_before_a_resumed_checkpoint(data, tmp_path):
    file = write_sweep(tmp_path / "s.yaml", data, precision="fp32", grid={"protocols": ["FT"]})
    _, store, schedule = planned(file, out := tmp_path / "out")
    step = start_training(schedule)
    workspace = cpu_workspace(store, tmp_path / "scratch")
    step.fit(workspace, Checkpoint(store, step.key, 0))  # As a trial that dies in its last epoch.
    store.location.write(f"store/checkpoints/{step.key}.seconds", b"1000")
    run_here(file, out)
    assert table(out, "results").train_seconds.item() > 1000
