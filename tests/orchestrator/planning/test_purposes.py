from adaptation.methods.model_step import ModelStep
from orchestrator.planning.purposes import Purposes
from tests.support import FOLDS, run_here, write_sweep


def test_every_model_that_a_sweep_trains_has_a_name_of_its_own(data, tmp_path):
    changes = {
        "data": FOLDS,
        "grid": {"protocols": ["LP", "WiSE(LP+FT)"]},
        "search": {"halving": True},
    }
    changes["ft"] = {"epochs": 3, "lr": [1e-4, 2.5e-3]}
    names = {}

    def note_names(schedule):
        purposes = Purposes(schedule.graph)
        for step in schedule.ready():
            if isinstance(step, ModelStep):
                names[step.key] = purposes.model(step).name(step)

    run_here(write_sweep(tmp_path / "s.yaml", data, **changes), tmp_path / "out", until=note_names)
    assert len(set(names.values())) == len(names)
    assert set(names.values()) >= {
        "test_resnet/LP/lr=3e-2/seed=0",
        "test_resnet/LP/lr=3e-2/seed=0/refit",
        "test_resnet/LP+FT/lr=1e-4/batchnorm=frozen/seed=0/fold=4/stop_after=1",
        "test_resnet/LP+FT/lr=2.5e-3/batchnorm=frozen/seed=0/fold=4/stop_after=1",
    }
    assert any(name.startswith("test_resnet/WiSE(LP+FT)/") for name in names.values())
