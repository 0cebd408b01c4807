import numpy as np
import pytest
import torch
from scipy import stats
from torchvision.transforms import AutoAugment as AutoAugmentV1
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional

from adaptation.augment.augmentations import (
    OPERATIONS,
    Augmentations,
    AugMix,
    AutoAugment,
    CropFlip,
    CutMix,
    Cutout,
    MixUp,
    RandAugment,
)
from adaptation.augment.operations import apply_rounds, crop_flip
from tests.support import pictures

rng = np.random.default_rng
MAGNITUDES = {
    "ShearX": [0.21, -0.13],
    "ShearY": [0.21, -0.13],
    "TranslateX": [5, -3],
    "TranslateY": [5, -3],
    "Rotate": [17, -28],
    "Posterize": [3, 6],
    "Solarize": [0.3, 0.55],
    "Brightness": [0.8, -0.4],
    "Color": [0.8, -0.4],
    "Contrast": [0.8, -0.4],
    "Sharpness": [0.8, -0.4],
    "AutoContrast": [0],
    "Equalize": [0],
    "Invert": [0],
    "Identity": [0],
}


def ours(name):
    return name.replace("X", "_x").replace("Y", "_y").lower()


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear"])
@pytest.mark.parametrize("side", [32, 45])
def test_every_operation_in_one_batch_matches_torchvision(interpolation, side, device):
    cases = [(name, float(value)) for name, values in MAGNITUDES.items() for value in values]
    images = pictures(len(cases), side)
    drawn = np.array([ours(name) for name, _ in cases]), np.array([value for _, value in cases])
    results = apply_rounds(images.to(device), [drawn], interpolation, fill=0).cpu()
    for image, result, (name, value) in zip(images, results, cases, strict=True):
        expected = v2.RandAugment()._apply_image_or_video_transform(
            image, name, value, InterpolationMode(interpolation), {"others": None}
        )
        wrong = ((result.int() - expected.int()).abs() > 1).float().mean()
        # A sample that falls exactly between two pixels may take either.
        assert wrong <= (0.005 if interpolation == "nearest" else 0), name


@pytest.mark.parametrize("name", ["autocontrast", "equalize"])
def test_a_flat_image_stays_as_it_is(name):
    flat = torch.full((1, 3, 16, 16), 77, dtype=torch.uint8)
    assert apply_rounds(flat, [(np.array([name]), np.zeros(1))], "nearest", 0).equal(flat)


def test_crop_flip_matches_torchvision(device):
    images, corners = pictures(2), np.array([[0, 7], [5, 2]])
    result = crop_flip(images.to(device), 4, corners, np.array([False, True])).cpu()
    padded = functional.pad(images, [4])
    assert result[0].equal(functional.crop(padded[0], 0, 7, 32, 32))
    assert result[1].equal(functional.horizontal_flip(functional.crop(padded[1], 5, 2, 32, 32)))


def test_randaugment_draws_uniform_operations_at_torchvisions_magnitudes():
    first, second = RandAugment().draw(14_000, 32, rng(0))
    space = v2.RandAugment._AUGMENTATION_SPACE
    names, counts = np.unique(first.operations, return_counts=True)
    assert set(names) == set(map(ours, space))
    assert stats.chisquare(counts).pvalue > 0.001
    assert np.mean(first.operations == second.operations) == pytest.approx(1 / 14, abs=0.01)
    for name, (magnitudes, signed) in space.items():
        drawn = first.magnitudes[first.operations == ours(name)]
        if (table := magnitudes(31, 32, 32)) is not None:
            expected = int(table[9]) if "Translate" in name else float(table[9])
            assert np.abs(drawn) == pytest.approx(expected, abs=1e-6), name
            assert np.mean(drawn < 0) == pytest.approx(0.5 * signed, abs=0.06), name


def test_autoaugment_draws_operations_as_often_as_the_imagenet_policy():
    policies = AutoAugmentV1().policies
    for position, drawn in enumerate(AutoAugment().draw(50_000, 32, rng(0))):
        steps = [policy[position] for policy in policies]
        for name in {name for name, _, _ in steps}:
            chance = sum(p for other, p, _ in steps if other == name) / len(policies)
            assert np.mean(drawn.operations == ours(name)) == pytest.approx(chance, abs=0.007)


def test_augmix_draws_depths_from_one_to_three_and_nothing_like_a_corruption():
    drawn = np.array([each.operations for each in AugMix().draw(9000, 32, rng(0))])
    depths = np.bincount((drawn != "identity").sum(axis=0))
    assert depths[0] == 0
    assert stats.chisquare(depths[1:]).pvalue > 0.001
    assert not {"color", "contrast", "brightness", "sharpness"} & set(drawn.flat)


@pytest.mark.parametrize("name", sorted(set(Augmentations.model_fields) - {"mixup", "cutmix"}))
def test_copies_of_one_image_get_different_draws_that_repeat_for_a_seed(name, device):
    copies, targets = pictures(1).repeat(64, 1, 1, 1).to(device), torch.eye(64, device=device)
    untouched = copies.clone()
    first, again, later = (
        getattr(Augmentations(), name)(copies, targets, rng(seed))[0] for seed in (0, 0, 1)
    )
    assert first.dtype == torch.uint8
    assert first.shape == copies.shape
    assert copies.equal(untouched)
    assert len(first.flatten(1).unique(dim=0)) > 15
    assert first.equal(again)
    assert not first.equal(later)


@pytest.mark.parametrize("mixing", [MixUp(), CutMix()])
def test_mixed_targets_give_each_class_its_share_of_the_pixels(mixing, device):
    labels = torch.arange(400, device=device) % 2
    images = (255 * labels).byte().view(-1, 1, 1, 1).repeat(1, 3, 32, 32)
    mixed, targets = mixing(images, torch.eye(2, device=device)[labels], rng(0))
    assert torch.allclose(targets[:, 1], mixed.float().mean((1, 2, 3)) / 255, atol=0.003)
    assert torch.allclose(targets.sum(1), torch.ones(400, device=device))
    assert len(targets[:, 1].unique()) > 100


def test_mixup_weights_are_uniform_at_alpha_one():
    _, targets = MixUp()(pictures(1).repeat(500, 1, 1, 1), torch.eye(500), rng(0))
    assert stats.kstest(targets.diag(), "uniform").pvalue > 0.001


def test_cutout_hides_one_square_of_half_the_side():
    result, _ = Cutout()(torch.zeros(50, 3, 32, 32, dtype=torch.uint8), torch.eye(50), rng(0))
    hidden = result[:, 0] > 0
    assert (hidden.sum((1, 2)) == 256).all()
    assert (hidden.any(1).sum(1) == 16).all()


def test_settings_can_drop_flips_and_inversion():
    images = pictures(30)
    assert CropFlip(padding=0, flip=0)(images, torch.eye(30), rng(0))[0].equal(images)
    drawn = AutoAugment(operations=["rotate", "color"]).draw(2000, 32, rng(0))
    assert {name for each in drawn for name in each.operations} == {"rotate", "color", "identity"}


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_image_alone_in_its_operation_comes_out_as_it_does_among_others(name):
    images, names, magnitudes = pictures(3), np.array([name] * 3), np.array([1.0, 0.2, 0.5])
    together = apply_rounds(images, [(names, magnitudes)], "bilinear", 0)
    alone = apply_rounds(images[:1], [(names[:1], magnitudes[:1])], "bilinear", 0)
    assert torch.equal(alone, together[:1])
