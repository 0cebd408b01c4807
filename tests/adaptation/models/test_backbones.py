import argparse
import os
from collections import defaultdict, deque
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from safetensors.torch import load_file

from adaptation import InputError
from adaptation.models.backbones import BackboneSource
from adaptation.models.network import Encoder
from adaptation.models.preprocessing import suited_size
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
    assert found.equal(expected)
    assert found.any()


def test_a_prefix_chooses_among_a_checkpoints_copies(state, tmp_path):
    torch.save(LAYOUTS["dino"](state), file := tmp_path / "weights.pth")

    def fetched(prefix):
        source = BackboneSource(name="test_resnet", weights=str(file), prefix=prefix)
        return load_file(fetch_backbone(source, 32).weights)["conv1.0.weight"]

    assert fetched("teacher.backbone.").any()
    assert not fetched("student").any()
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
    with pytest.raises(InputError, match=r"lacks \d+ tensors.*conv1\.0\.weight.*named differently"):
        load_encoder("test_resnet", tmp_path / "weights.pth")


def test_a_deeper_network_is_not_loaded_in_part(state, tmp_path):
    torch.save(state | {"layer1.5.conv1.weight": torch.ones(1)}, tmp_path / "weights.pth")
    with pytest.raises(InputError, match="surplus"):
        load_encoder("test_resnet", tmp_path / "weights.pth")


class Trap:
    """Unpickling it makes a folder."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


class Options(dict):
    pass


def fetched(file, name="test_resnet", **keys):
    return fetch_backbone(BackboneSource(name=name, weights=str(file), **keys), 32)


@pytest.mark.parametrize(
    "options", [{}, {"_use_new_zipfile_serialization": False}, {"pickle_protocol": 4}]
)
@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
def test_a_checkpoints_other_objects_are_passed_over_and_never_run(options, state, data, tmp_path):
    network = timm.create_model("test_resnet")
    extras = Options(data=Path("data"), best=np.mean([0.8]), ratio=Fraction(1, 3), seen={1})
    extras |= {"loss": torch.nn.CrossEntropyLoss(torch.ones(3)), "trap": Trap(tmp_path / "sprung")}
    extras |= {"parent": extras, "curve": deque([np.ones(2)]), "counts": defaultdict(list, a=[1])}
    whole = {
        "state_dict": under("model.", state),
        "optimizer_states": [torch.optim.Adam(network.parameters()).state_dict()],
        "hyper_parameters": extras,
    }
    torch.save(whole, tmp_path / "last.ckpt", **options)
    found = fetched(tmp_path / "last.ckpt")
    assert found.backbone == fetched(data / "test_resnet.safetensors").backbone
    assert not found.notes
    assert not (tmp_path / "sprung").exists()


def test_a_pickled_network_gives_its_weights(state, data, tmp_path):
    (network := timm.create_model("test_resnet")).load_state_dict(state)
    torch.save(network, tmp_path / "whole.pt")
    expected = fetched(data / "test_resnet.safetensors").backbone
    assert fetched(tmp_path / "whole.pt").backbone == expected


@pytest.mark.filterwarnings("ignore")
def test_torchscript_and_a_damaged_file_are_refused(tmp_path):
    torch.jit.trace(torch.nn.Linear(1, 1), torch.ones(1)).save(tmp_path / "script.pt")
    (tmp_path / "page.pt").write_text("<html>Not found</html>")
    for name in ("script.pt", "page.pt"):
        with pytest.raises(InputError, match="cannot be read safely"):
            fetched(tmp_path / name)


def test_the_copy_that_was_taken_is_named_until_a_prefix_chooses(state, tmp_path):
    torch.save({"state_dict": state, "state_dict_ema": other(state)}, file := tmp_path / "w.pth")
    (note,) = fetched(file).notes
    assert '"state_dict" was taken' in note
    assert 'prefix to "state_dict_ema"' in note
    averaged = fetched(file, prefix="state_dict_ema")
    assert not averaged.notes
    assert not load_file(averaged.weights)["conv1.0.weight"].any()


def test_blocks_that_a_sequential_has_numbered_give_its_features(tmp_path):
    body = torch.nn.Sequential(*list(torchvision.models.resnet18().children())[:-1]).eval()
    torch.save({"state_dict": under("backbone.", body.state_dict())}, tmp_path / "w.pth")
    encoder = load_encoder("resnet18", tmp_path / "w.pth").eval()
    expected = body((pictures(2) - encoder.mean) / encoder.std).flatten(1)
    assert torch.allclose(encoder(pictures(2)), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "arguments", "note"),
    [
        ("test_resnet", {"in_chans": 1}, "one channel"),
        ("test_vit", {"in_chans": 1, "img_size": 32}, "one channel"),
        ("test_vit", {"global_pool": "avg", "img_size": 32}, "average"),
    ],
)
def test_a_variant_gives_the_features_that_it_had(name, arguments, note, tmp_path):
    reference = timm.create_model(name, num_classes=0, **arguments).eval()
    torch.save(reference.state_dict(), tmp_path / "w.pth")
    grey = torch.randn(2, 1, 32, 32).expand(-1, 3, -1, -1)
    found = load_encoder(name, tmp_path / "w.pth").eval().body(grey)
    assert torch.allclose(found, reference(grey[:, : arguments.get("in_chans", 3)]), atol=1e-4)
    assert note in fetched(tmp_path / "w.pth", name).notes[0]


def test_torchvisions_own_layout_is_named_as_such(tmp_path):
    torch.save(torchvision.models.mobilenet_v3_small().state_dict(), tmp_path / "w.pth")
    with pytest.raises(InputError, match=r"features\.0\.0\.weight.*torchvision's layout"):
        fetched(tmp_path / "w.pth", "mobilenetv3_small_100")


def test_a_tensor_of_another_shape_is_named(state, tmp_path):
    torch.save(state | {"bn1.bias": torch.ones(3)}, tmp_path / "w.pth")
    with pytest.raises(InputError, match=r"bn1\.bias is \[3\], not \[\d+\]"):
        fetched(tmp_path / "w.pth")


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


def test_your_weights_outrank_those_of_a_local_folder(state, tmp_path):
    timm.models._hub.save_for_hf(
        timm.create_model("test_resnet"), tmp_path, safe_serialization=True
    )
    torch.save(state, tmp_path / "mine.pth")
    source = BackboneSource(name=f"local-dir:{tmp_path}", weights=str(tmp_path / "mine.pth"))
    assert load_file(fetch_backbone(source, 32).weights)["conv1.0.weight"].equal(
        state["conv1.0.weight"]
    )


@pytest.fixture
def vit(tmp_path):
    """Gives the backbone of a one-block ViT-S checkpoint that is saved under a prefix."""
    state = timm.create_model("vit_small_patch16_224", depth=1).state_dict()

    def fetch(prefix="", name="vit_small_patch16_224", **keys):
        torch.save(under(prefix, state), tmp_path / "vit.pth")
        own = {"weights": str(tmp_path / "vit.pth"), "arguments": {"depth": 1}}
        return fetch_backbone(BackboneSource(name=name, **own, **keys), 32).backbone

    return fetch


def test_a_dino_checkpoint_gets_imagenets_normalisation(vit):
    assert vit("teacher.backbone.").mean == timm.data.IMAGENET_DEFAULT_MEAN


def test_a_vit_checkpoint_of_unknown_origin_is_refused_until_its_normalisation_is_given(vit):
    with pytest.raises(InputError, match=r"mean: \[0.485"):
        vit()
    assert vit(mean=(0.4,) * 3, std=(0.2,) * 3).mean == (0.4,) * 3
    assert vit(name="vit_small_patch16_224.dino").mean == timm.data.IMAGENET_DEFAULT_MEAN


def test_openais_clip_gets_the_activation_of_timms_quickgelu_variant(tmp_path):
    reference = timm.create_model(
        "vit_base_patch32_clip_quickgelu_224", depth=1, num_classes=0, img_size=32
    )
    torch.save(reference.state_dict(), tmp_path / "clip.pth")
    name, weights = "vit_base_patch32_clip_224.openai", str(tmp_path / "clip.pth")
    backbone = fetch_backbone(
        BackboneSource(name=name, weights=weights, arguments={"depth": 1}), 32
    ).backbone
    built = Encoder(backbone, "fp32").body
    assert type(built.blocks[0].mlp.act) is type(reference.blocks[0].mlp.act)


def test_images_are_enlarged_by_the_interpolation_that_the_backbone_states(data):
    weights = str(data / "test_resnet.safetensors")
    source = BackboneSource(name="test_resnet", weights=weights, interpolation="bicubic")
    encoder, images = Encoder(fetch_backbone(source, 64).backbone, "fp32").eval(), pictures(2)
    enlarged = torch.nn.functional.interpolate(images.float(), 64, mode="bicubic")
    torch.testing.assert_close(encoder(images), encoder(enlarged), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("resnet18", [64, 96, 224]),
        ("vit_small_patch14_dinov2", [112, 112, 224]),
        ("vit_base_patch32_clip_224", [224, 224, 224]),
        ("swin_tiny_patch4_window7_224", [224, 224, 224]),
    ],
)
def test_the_default_size_suits_the_architecture(name, sizes):
    config = timm.get_pretrained_cfg(name)
    assert [suited_size(config, name, size) for size in (64, 96, 224)] == sizes
