import pytest
import torch

from adaptation.errors import InputError
from adaptation.methods.last import TuneLast
from adaptation.models.backbones import Backbone
from adaptation.models.network import Classifier, Encoder


def shell(architecture):
    """A classifier with no weights."""
    sizes = {"image_size": 224, "mean": (0, 0, 0), "std": (1, 1, 1), "features": 1}
    backbone = Backbone(
        architecture=architecture, arguments={}, has_batchnorm=False, digest="", **sizes
    )
    with torch.device("meta"):
        return Classifier(Encoder(backbone, "fp32"), torch.nn.Linear(1, 1))


def trained_parts(architecture, blocks, depth):
    with TuneLast(*[None] * 6, blocks=blocks).trainable(shell(architecture)) as trained:
        return {".".join(name.split("/")[:depth]) for name in trained["encoder"].state_dict()}


@pytest.mark.parametrize(
    ("architecture", "blocks", "depth", "expected"),
    [
        ("resnet18", None, 1, "layer4"),
        ("resnet18", 2, 1, "layer3 layer4"),
        ("resnet18", 9, 1, "conv1 bn1 layer1 layer2 layer3 layer4"),
        ("convnext_tiny", None, 2, "stages.3 head.norm"),
        ("vit_small_patch14_reg4_dinov2", 1, 1, "blocks norm"),
        ("deit_tiny_distilled_patch16_224", 1, 1, "blocks norm"),
        ("beit_base_patch16_224", 1, 2, "blocks.11 fc_norm.weight fc_norm.bias"),
        ("test_vit", None, 2, "blocks.4 blocks.5 norm.weight norm.bias"),
    ],
)
def test_last_trains_the_final_blocks_with_the_norm_after_them(
    architecture, blocks, depth, expected
):
    assert trained_parts(architecture, blocks, depth) == set(expected.split())


def test_a_network_that_timm_does_not_divide_is_refused():
    with pytest.raises(InputError, match="timm does not divide poolformer_s12 into blocks"):
        trained_parts("poolformer_s12", None, 1)
