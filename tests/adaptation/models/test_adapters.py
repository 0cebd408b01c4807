from copy import deepcopy

import peft
import pytest
import timm
import torch

from adaptation.models.adapters import adapted_layers, adapters
from tests.support import load_encoder, pictures

IMAGES = pictures(6)


@pytest.fixture(params=["test_resnet", "test_convnext", "test_vit"])
def encoder(request, data, device):
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        weights = data / f"{request.param}.safetensors"
        encoder = load_encoder(request.param, weights).to(device).eval()
        for name, tensor in encoder.named_parameters():
            if name.endswith("gamma"):  # ConvNeXt's blocks start by adding next to nothing.
                tensor.data.fill_(1)
        yield encoder


def disturb(added):
    torch.manual_seed(0)
    for tensor in added.parameters():
        tensor.data += 0.05 * torch.randn_like(tensor)


def test_new_adapters_change_nothing(encoder):
    before = encoder.extract(IMAGES)
    with adapters(encoder, rank=4, alpha=8, seed=0):
        assert encoder.extract(IMAGES).equal(before)


def test_merged_equals_unmerged_and_leaves_a_plain_network(encoder):
    plain = deepcopy(encoder)
    with adapters(encoder, rank=4, alpha=8, seed=0) as added:
        disturb(added)
        unmerged = encoder.extract(IMAGES)
    assert encoder.extract(IMAGES).equal(unmerged)
    assert not torch.allclose(unmerged, plain.extract(IMAGES), atol=1e-2)
    assert list(map(type, encoder.modules())) == list(map(type, plain.modules()))
    assert encoder.state_dict().keys() == plain.state_dict().keys()


def test_equal_adapters_give_pefts_logits(encoder, device):
    backbone, layers = encoder.backbone, adapted_layers(encoder)
    body = timm.create_model(backbone.architecture, num_classes=0, **backbone.arguments)
    body.load_state_dict(encoder.body.state_dict())
    settings = peft.LoraConfig(r=4, lora_alpha=8, target_modules="|".join(layers))
    theirs = peft.get_peft_model(body, settings).to(device).eval()
    head = torch.nn.Linear(backbone.features, 3).to(device)
    with adapters(encoder, rank=4, alpha=8, seed=0) as added, torch.no_grad():
        disturb(added)
        for name, tensor in added.named_parameters():
            *path, factor = name.split("/")
            layer = getattr(body.get_submodule(".".join(path)), f"lora_{factor.upper()}").default
            layer.weight.copy_(tensor.view_as(layer.weight))
    expected = head(theirs((IMAGES.to(device) - encoder.mean) / encoder.std))
    assert torch.allclose(head(encoder.extract(IMAGES)), expected, atol=1e-4, rtol=1e-4)


def test_they_go_on_attention_or_else_on_all_but_the_stem_and_grouped_convolutions(encoder):
    layers = adapted_layers(encoder)
    if encoder.backbone.architecture == "test_vit":
        assert layers == [f"blocks.{block}.attn.qkv" for block in range(6)]
    else:
        assert not [name for name in layers if name.startswith(("stem", "conv1")) or "dw" in name]
        assert {"layer1.0.conv1", "stages.0.blocks.0.mlp.fc1"} & set(layers)
