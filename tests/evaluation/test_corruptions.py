import numpy as np
import pytest

from adaptation.images.pixels import square
from evaluation.corruptions import CORRUPTIONS, corrupt
from evaluation.synthetic_anomalies import synthesise
from tests.support import picture


def scenes(count, side):
    """The same pictures at any size: blocks of colour, with edges for a blur to act on."""
    rng = np.random.default_rng(0)
    blocks = [picture(rng, 11).repeat(21, 0).repeat(21, 1) for _ in range(count)]
    return np.stack([square(image, side) for image in blocks])


def damage(images, name, severity):
    """The mean change, seen at 32 px."""
    pairs = zip(images, corrupt(images, name, severity), strict=True)
    return np.mean([np.abs(square(a, 32).astype(int) - square(b, 32)) for a, b in pairs])


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_a_corruption_repeats_and_grows_with_severity(name):
    images = scenes(8, 32)
    first = corrupt(images, name, 3)
    assert first.shape == images.shape
    assert first.dtype == np.uint8
    assert np.array_equal(first, corrupt(images, name, 3))
    assert damage(images, name, 1) > 0
    if name != "elastic_transform":  # Its severities trade a global warp for a local one.
        assert damage(images, name, 5) > damage(images, name, 1)


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_a_severity_is_comparably_strong_at_32_and_224_px(name):
    small, large = (damage(scenes(3, side), name, 5) for side in (32, 224))
    assert 1 / 2.5 < large / small < 2.5


def test_corruptions_have_the_constants_of_cifar10c():
    grey = np.full((20, 32, 32, 3), 128, np.uint8)
    assert corrupt(grey, "gaussian_noise", 3).std() == pytest.approx(0.08 * 255, rel=0.02)
    assert corrupt(grey, "shot_noise", 3).std() == pytest.approx(255 * (0.5 / 100) ** 0.5, rel=0.03)
    assert np.mean(corrupt(grey, "impulse_noise", 5) != 128) == pytest.approx(0.07, abs=0.005)
    assert np.all(corrupt(grey, "brightness", 4) == 128 + 51)
    images = scenes(4, 32)
    spreads = corrupt(images, "contrast", 2).std(axis=(1, 2)) / images.std(axis=(1, 2))
    assert spreads == pytest.approx(0.5, abs=0.01)


def test_synthetic_anomalies_follow_their_recipes():
    names = "gaussian", "rademacher", "blobs"
    gaussian, rademacher, blobs = (np.concatenate(list(synthesise(n, 70, 32))) for n in names)
    assert gaussian.shape == (70, 32, 32, 3)
    assert np.percentile(gaussian, [15.87, 50, 84.13]) == pytest.approx([64, 127.5, 191], abs=1)
    assert set(rademacher.flat) == {0, 255}
    assert rademacher.mean() == pytest.approx(127.5, abs=1)
    assert blobs[blobs > 0].min() >= 191
    assert 0.05 < np.mean(blobs > 0) < 0.5
