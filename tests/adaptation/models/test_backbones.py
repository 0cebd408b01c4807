import argparse
from fractions import Fraction

import pytest
import timm
import torch
import torchvision
from safetensors.torch import load_file

from adaptation import InputError
from adaptation.models.backbones import BackboneSource
from adaptation.models.pretrained import fetch_backbone
from tests.support import load_encoder, pictures


@pytest.fixture(scope="module")
def state(data):
    return load_file(data / "test_resnet.safetensors")


def under(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def other(state):
    return {key: torch.zeros_like(value) for key, value in state.items()}


LAYOUTS = {
    "flat": lambda s: s,
    "encoder_q": lambda s: under("encoder_q.", s),
    "moco": lambda s: {
        "state_dict": under("module.encoder_k.", other(s))
        | under("module.encoder_q.", s | {"fc.2.weight": torch.ones(2)}),
        "args": argparse.Namespace(lr=0.03),
    },
    "moco v3": lambda s: (
        under("module.momentum_encoder.", other(s)) | under("module.base_encoder.", s)
    ),
    "swav": lambda s: under("module.", s | {"prototypes.weight": torch.ones(2)}),
    "dino": lambda s: {
        "student": under("module.backbone.", other(s)),
        "teacher": under("backbone.", s),
    },
    "vicreg and barlow twins": lambda s: {
        "model": under("module.backbone.", s) | {"module.bn.running_mean": torch.ones(2)}
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_identical_features(layout, state, data, tmp_path):
    torch.save(LAYOUTS[layout](state), tmp_path / "weights.pth")
    files = tmp_path / "weights.pth", data / "test_resnet.safetensors"
    found, expected = (load_encoder("test_resnet", file).eval()(pictures(2)) for file in files)
    assert found.equal(expected) and found.any()


def test_a_prefix_chooses_among_a_checkpoints_copies(state, tmp_path):
    torch.save(LAYOUTS["dino"](state), file := tmp_path / "weights.pth")

    def fetched(prefix):
        source = BackboneSource(name="test_resnet", weights=str(file), prefix=prefix)
        return load_file(fetch_backbone(source, 32).weights)["conv1.0.weight"]

    assert fetched("teacher.backbone.").any() and not fetched("student").any()
    with pytest.raises(InputError, match=r"no backbone under the prefix .*teacher\.backbone"):
        fetched("ema")


def test_timms_arguments_get_their_types_and_reach_the_model(data):
    weights = str(data / "test_resnet.safetensors")

    def fetched(**arguments):
        source = BackboneSource(name="test_resnet", weights=weights, arguments=arguments)
        return fetch_backbone(source, 32).backbone

    backbone = fetched(global_pool="catavgmax", drop_rate="0.1", zero_init_last="False")
    assert backbone.arguments == {
        "global_pool": "catavgmax",
        "drop_rate": 0.1,
        "zero_init_last": False,
    }
    assert backbone.features == 2 * fetched().features
    with pytest.raises(InputError, match=r"cannot build .*colour"):
        fetched(colour="red")


def test_torchvision_weights_give_torchvisions_features(tmp_path):
    reference = torchvision.models.resnet18().eval()
    torch.save(reference.state_dict(), tmp_path / "weights.pth")
    reference.fc = torch.nn.Identity()
    normalise = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    found = load_encoder("resnet18", tmp_path / "weights.pth").frozen().extract(pictures(2))
    assert torch.allclose(found, reference(normalise(pictures(2) / 255)), atol=1e-4)


def test_half_renamed_keys_are_refused_by_name(state, tmp_path):
    renamed = {key.replace("conv", "kernel"): value for key, value in state.items()}
    torch.save(renamed, tmp_path / "weights.pth")
    with pytest.raises(InputError, match=r"lacks \d+ tensors.*conv1\.0\.weight"):
        load_encoder("test_resnet", tmp_path / "weights.pth")


def test_a_deeper_network_is_not_loaded_in_part(state, tmp_path):
    torch.save(state | {"layer1.5.conv1.weight": torch.ones(1)}, tmp_path / "weights.pth")
    with pytest.raises(InputError, match="surplus"):
        load_encoder("test_resnet", tmp_path / "weights.pth")


def test_a_checkpoint_with_other_objects_is_not_unpickled(state, tmp_path):
    torch.save({"model": state, "extra": Fraction(1, 3)}, tmp_path / "weights.pth")
    with pytest.raises(InputError, match="cannot be read safely"):
        load_encoder("test_resnet", tmp_path / "weights.pth")


def test_a_vit_takes_another_size_and_keeps_its_own_normalisation(data):
    encoder = load_encoder("test_vit", data / "test_vit.safetensors", size=48)
    assert encoder.backbone.mean == timm.get_pretrained_cfg("test_vit").mean
    assert not encoder.backbone.has_batchnorm
    assert encoder.frozen().extract(pictures(2)).shape == (2, encoder.backbone.features)


def test_weights_come_from_an_address(data, serve):
    url = f"{serve(data)}/test_resnet.safetensors"
    files = url, data / "test_resnet.safetensors"
    remote, local = (load_encoder("test_resnet", file) for file in files)
    assert remote.backbone == local.backbone


def test_a_misspelt_backbone_gets_the_nearest_name():
    with pytest.raises(InputError, match='Did you mean "resnet18"'):
        fetch_backbone(BackboneSource(name="resnt18"), 32)
