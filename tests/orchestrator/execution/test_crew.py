from itertools import count

import pytest

from orchestrator.execution.crew import Crew
from orchestrator.execution.resources import GB, Share, Size
from orchestrator.execution.retries import Dispatcher, TrialEnd
from orchestrator.planning.budget import Budget
from orchestrator.store.records import Record
from orchestrator.worker.faults import LOST, NO_MEMORY
from tests.support import planned, start_training, write_sweep

NAMES = map(str, count())


@pytest.fixture
def hire(data, tmp_path):
    """Makes (a crew, its warnings) for a sweep in which a hundred steps are ready."""
    changes = {"precision": "fp32", "grid": {"protocols": ["FT"], "seeds": list(range(100))}}
    ingest, store, schedule = planned(
        write_sweep(tmp_path / "s.yaml", data, **changes), tmp_path / "out"
    )
    schedule.retry(start_training(schedule).key)

    def make(share, node, private=True):
        dispatcher, warnings = Dispatcher(schedule, store, ingest, Budget()), []
        return Crew(dispatcher, share, lambda: [node], private, warnings.append), warnings

    return make


def starting(crew):
    """The trials of all the workers that it now wants to start."""
    trials = []
    while turn := crew.next(name := next(NAMES)):
        assert turn.step is None
        trials.append(name)
    return trials


def at_work(crew):
    """Those workers, up, and each with a step."""
    turns = {}
    for trial in starting(crew):
        crew.started(trial)
        assert crew.wakes(trial)
        crew.freed(trial, worked=False)
        name = next(NAMES)
        turns[name] = crew.next(name)
    return turns


def test_a_lack_of_gpu_memory_doubles_the_share_and_only_a_whole_card_fails_a_step(hire):
    crew, warnings = hire(Share(1, 0.25), Size(8, 1, 99 * GB))
    records, rounds = crew.dispatcher.schedule.records, []
    while not (failed := [record for record in records.values() if record.status == "failed"]):
        turns = at_work(crew)
        rounds.append([turn.share.gpu for turn in turns.values()])
        for trial in turns:
            crew.reported(trial, TrialEnd("gpu memory", "CUDA out of memory"))
            crew.lost(trial, TrialEnd("error"))
    assert rounds == [[0.25] * 4, [0.5] * 2, [1], [1]]
    assert [record.error for record in failed] == ["CUDA out of memory"]
    assert len(warnings) == 2 and "at most 1 trial at once" in warnings[1]


def test_workers_that_are_killed_together_for_memory_halve_the_crew_once(hire):
    crew, warnings = hire(Share(1, 0, GB), Size(8, 0, 32 * GB))
    for trial in at_work(crew):
        crew.lost(trial, TrialEnd("memory", NO_MEMORY))
    assert len(at_work(crew)) == 4 and len(warnings) == 1
    assert "at most 4 trials at once" in warnings[0] and "resources.memory: 7.1" in warnings[0]


@pytest.mark.parametrize(("private", "slots"), [(True, [8, 3]), (False, [8, 8])])
def test_deaths_that_repeat_on_one_machine_are_taken_for_a_lack_of_memory(hire, private, slots):
    """Seven are left at the second death, and they are halved."""
    crew, _ = hire(Share(1, 0, GB), Size(8, 0, 32 * GB), private)
    for trial, expected in zip(at_work(crew), slots, strict=False):
        crew.lost(trial, TrialEnd("lost", LOST))
        assert crew.slots == expected


def test_workers_that_cannot_start_end_the_run_unless_others_are_up(hire):
    crew, warnings = hire(Share(1, 0), Size(4, 0, 32 * GB), private=False)
    broken, (sound, *others) = TrialEnd("error", "ImportError: no torch"), starting(crew)
    crew.started(sound)
    for _ in range(8):
        for trial in others:
            crew.lost(trial, broken)
        others = starting(crew)
    assert len(warnings) == 1 and "no torch" in warnings[0]
    crew.lost(sound, TrialEnd("lost", LOST))
    with pytest.raises(OSError, match=r"no worker can start\. ImportError: no torch"):
        crew.lost(others[0], broken)


def test_autoscaling_limits_the_trials_that_wait_and_not_those_that_run(hire):
    crew, _ = hire(Share(1, 0.25, autoscale=True), Size(0, 0, GB), private=False)
    ready = len(list(crew.dispatcher.startable()))
    assert len(at_work(crew)) == 64 and len(starting(crew)) == ready - 64 > 0


def test_latency_is_not_measured_while_another_worker_imports_torch(data, tmp_path):
    file = write_sweep(tmp_path / "s.yaml", data, precision="fp32")
    ingest, store, schedule = planned(file, tmp_path / "out")
    while not next(schedule.startable()).alone:
        schedule.finish(Record(key=schedule.start().key, status="diverged"))
    dispatcher = Dispatcher(schedule, store, ingest, Budget())
    crew = Crew(dispatcher, Share(1, 0), lambda: [Size(2, 0, GB)], True, print)
    first, second = starting(crew)
    crew.started(first)
    assert not crew.wakes(first)
    crew.started(second)
    assert crew.wakes(first)
