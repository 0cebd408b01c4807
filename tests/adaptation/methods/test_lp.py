import torch

from orchestrator.worker.perform import perform
from orchestrator.worker.workspace import Workspace
from tests.support import planned, write_sweep


def test_a_head_from_zeros_has_nothing_outside_the_span_of_the_training_features(data, tmp_path):
    """There are 51 training images, and more features than that."""
    file, outside = write_sweep(tmp_path / "s.yaml", data, grid={"protocols": ["LP"]}), {}
    for init in ("random", "zeros"):
        _, store, schedule = planned(file, tmp_path / "out", [f"lp.init={init}"])
        space = Workspace(store, tmp_path / "scratch", torch.device("cpu"))
        while step := schedule.start():
            schedule.finish(perform(step, space, "here", 60))
        probe = schedule.graph.runs[0].model
        weight, features = probe.restore(space).head.weight.detach(), space.features(probe.features)
        unseen = torch.linalg.svd(features.double()).Vh[len(features) :]
        outside[init] = (weight.double() @ unseen.T).norm() / weight.norm()
    assert outside["zeros"] < 1e-5 and outside["random"] > 0.1
