import pytest
import torch

from orchestrator.execution.retries import Dispatcher, TrialEnd
from orchestrator.planning.budget import Budget
from orchestrator.store.store import Damaged
from orchestrator.worker.perform import perform
from orchestrator.worker.workspace import Workspace
from tests.support import planned, start_training, write_sweep


@pytest.fixture
def dispatcher(data, tmp_path):
    file = write_sweep(tmp_path / "s.yaml", data, precision="fp32", grid={"protocols": ["FT"]})
    ingest, store, schedule = planned(file, tmp_path / "out")
    return Dispatcher(schedule, store, ingest, Budget())


def test_damage_to_what_is_no_step_of_the_graph_is_repaired_too(dispatcher):
    step = start_training(dispatcher.schedule)
    dispatcher.settle(step.key, TrialEnd("damaged", "predict-0123456789abcdef0123"))
    assert dispatcher.start().key == step.key


def test_an_input_damaged_in_mid_sweep_is_made_again(dispatcher, tmp_path):
    step, store = start_training(dispatcher.schedule), dispatcher.store
    space = Workspace(store, tmp_path / "scratch", torch.device("cpu"))
    store.location.write(f"store/steps/{store.record(step.train.key).folder}/images.npy", b"oops")
    with pytest.raises(Damaged) as damaged:
        perform(step, space, "here", 60)
    dispatcher.settle(step.key, TrialEnd("damaged", damaged.value.key))
    assert dispatcher.schedule.start().key == step.key
    assert perform(step, space, "here", 60).status == "complete"
