import torch

from orchestrator.worker.run_step import run_step
from tests.support import cpu_workspace, planned, write_sweep


def test_a_head_from_zeros_has_nothing_outside_the_span_of_the_training_features(data, tmp_path):
    """There are 51 training images, and more features than that."""
    file, outside = write_sweep(tmp_path / "s.yaml", data, grid={"protocols": ["LP"]}), {}
    for init in ("random", "zeros"):
        _, store, schedule = planned(file, tmp_path / "out", [f"lp.init={init}"])
        workspace = cpu_workspace(store, tmp_path / "scratch")
        while step := schedule.start():
            schedule.finish(run_step(step, workspace, "here", 60))
        probe = schedule.graph.runs[0].model
        weight = probe.restore(workspace).head.weight.detach()
        features = workspace.features(probe.features)
        unseen = torch.linalg.svd(features.double()).Vh[len(features) :]
        outside[init] = (weight.double() @ unseen.T).norm() / weight.norm()
    assert outside["zeros"] < 1e-5
    assert outside["random"] > 0.1
