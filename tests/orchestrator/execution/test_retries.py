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
    return Dispatcher(schedule, store, ingest, Budget(), tick=print)


def test_running_out_of_gpu_memory_doubles_the_share_up_to_a_whole_card(dispatcher):
    shares, first = [], start_training(dispatcher.schedule)
    step = first
    while step is first:
        shares.append(dispatcher.gpu_share(step, 0.25))
        dispatcher.settle(step.key, TrialEnd("out of memory", "CUDA out of memory"), shares[-1])
        step = dispatcher.schedule.start()
    assert shares == [0.25, 0.5, 1] and dispatcher.gpu_share(step, 0.25) == 0.25
    assert dispatcher.store.record(first.key).error == "CUDA out of memory"


def test_an_input_damaged_in_mid_sweep_is_made_again(dispatcher, tmp_path):
    step, store = start_training(dispatcher.schedule), dispatcher.store
    space = Workspace(store, tmp_path / "scratch", torch.device("cpu"))
    store.location.write(f"store/steps/{store.record(step.train.key).folder}/images.npy", b"oops")
    with pytest.raises(Damaged) as damaged:
        perform(step, space, "here", 60)
    dispatcher.settle(step.key, TrialEnd("damaged", damaged.value.key), 0)
    assert dispatcher.schedule.start().key == step.key
    assert perform(step, space, "here", 60).status == "complete"
