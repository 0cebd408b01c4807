import pytest
import torch

from adaptation.devices import why_no_cuda
from tests.support import load_encoder, pictures


@pytest.mark.skipif(not torch.version.cuda, reason="torch is built without CUDA")
@pytest.mark.parametrize(
    ("capability", "usable"), [((6, 0), False), ((7, 0), False), ((7, 5), True), ((12, 1), True)]
)
def test_a_gpu_that_is_older_than_torchs_kernels_is_not_used(capability, usable, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_100", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Tesla")
    assert ("needs compute capability 7.5" not in str(why_no_cuda())) == usable


@pytest.fixture
def encoder(data, device):
    return load_encoder("test_resnet", data / "test_resnet.safetensors").to(device).frozen()


def test_convolutions_are_not_rounded_to_tf32_and_the_callers_setting_is_kept(encoder):
    during, convolutions = [], torch.backends.cudnn.conv
    encoder.body.register_forward_hook(lambda *_: during.append(convolutions.fp32_precision))
    encoder.extract(pictures(2))
    assert (during, convolutions.fp32_precision) == (["ieee"], "tf32")


def test_inference_takes_smaller_batches_if_the_gpu_lacks_the_memory(encoder):
    def run_out(module, inputs):
        if len(inputs[0]) > 5:
            raise torch.OutOfMemoryError

    expected = encoder.extract(images := pictures(20))
    encoder.body.register_forward_pre_hook(run_out)
    torch.testing.assert_close(encoder.extract(images), expected, rtol=1e-4, atol=1e-4)
