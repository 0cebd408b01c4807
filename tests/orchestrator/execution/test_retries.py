import pytest

from orchestrator.execution.retries import Dispatcher, TrialOutcome
from orchestrator.planning.budget import Budget
from orchestrator.store.store import Damaged
from orchestrator.worker.run_step import run_step
from tests.support import cpu_workspace, planned, start_training, write_sweep


@pytest.fixture
def dispatcher(data, tmp_path):
    file = write_sweep(tmp_path / "s.yaml", data, precision="fp32", grid={"protocols": ["FT"]})
    ingest, store, schedule = planned(file, tmp_path / "out")
    return Dispatcher(schedule, store, ingest, Budget())


def test_damage_to_what_is_no_step_of_the_graph_is_repaired_too(dispatcher):
    step = start_training(dispatcher.schedule)
    dispatcher.handle_outcome(step.key, TrialOutcome("damaged", "predict-0123456789abcdef0123"))
    assert dispatcher.start().key == step.key


def test_an_input_damaged_in_mid_sweep_is_made_again(dispatcher, tmp_path):
    step, store = start_training(dispatcher.schedule), dispatcher.store
    workspace = cpu_workspace(store, tmp_path / "scratch")
    shard = store.record(step.train.shards[0].key)
    store.location.write(f"store/steps/{shard.folder}/images.npy", b"oops")
    with pytest.raises(Damaged) as damaged:
        run_step(step, workspace, "here", 60)
    dispatcher.handle_outcome(step.key, TrialOutcome("damaged", damaged.value.key))
    assert dispatcher.schedule.start().key == step.key
    assert run_step(step, workspace, "here", 60).status == "complete"
