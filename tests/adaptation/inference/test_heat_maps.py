"""Heat maps, on heads that are fitted to find a coloured patch."""

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression

from adaptation.images.pixels import square
from adaptation.inference.heat_maps import heat_maps, over_whole_image
from adaptation.models.network import Classifier, EnsembleEncoder, new_head
from tests.support import load_encoder

SIDE, HALF = 128, 64
COLOURS = np.array([(255, 0, 0), (0, 0, 255)])


def with_patches(rng, *patches):
    """Grey noise, with a (class, corner) patch of that class's colour in each of these corners."""
    pixels = np.repeat(rng.integers(110, 146, (SIDE, SIDE, 1), np.uint8), 3, axis=2)
    for label, corner in patches:
        top, left = (HALF * each + 8 for each in divmod(corner, 2))
        pixels[top : top + 48, left : left + 48] = COLOURS[label]
    return pixels


def encoder_of(name, data):
    encoder = load_encoder(f"test_{name}", data / f"test_{name}.safetensors", SIDE).frozen()
    if name == "vit":  # An untrained class token does not leave most of its looking to the end.
        encoder.body.blocks = encoder.body.blocks[-1:]
    return encoder


def peaks(maps):
    rows, columns = np.divmod(maps.reshape(len(maps), -1).argmax(axis=1), SIDE)
    return 2 * (rows // HALF) + columns // HALF


@pytest.mark.parametrize("names", ["convnext", "vit", "convnext+vit"])
def test_each_class_peaks_on_its_own_patch(data, names):
    members = [encoder_of(name, data) for name in names.split("+")]
    encoder = EnsembleEncoder(members) if len(members) > 1 else members[0]
    rng, labels = np.random.default_rng(0), np.arange(32) % 2
    images = np.stack([with_patches(rng, (c, n // 2 % 4)) for n, c in enumerate(labels)])
    features = encoder.extract(torch.from_numpy(images).permute(0, 3, 1, 2))
    head = new_head(features.shape[1], 2, seed=0)
    weight = torch.from_numpy(LogisticRegression().fit(features, labels).coef_)
    head.weight.data = torch.cat([-weight, weight]).float()

    corners = np.arange(4)
    both = np.stack([with_patches(rng, (0, corner), (1, 3 - corner)) for corner in corners])
    first, second = (heat_maps(Classifier(encoder, head), both, np.full(4, c)) for c in (0, 1))
    assert (list(peaks(first)), list(peaks(second))) == (list(corners), list(3 - corners))


@pytest.mark.parametrize("fit", ["crop", "pad", "squash"])
@pytest.mark.parametrize("size", [(150, 90), (61, 100)])
def test_a_map_lies_on_the_whole_image_where_its_square_came_from(fit, size):
    spot = np.array([0.4 * size[0], 0.6 * size[1]]).astype(int)
    image = Image.new("L", size)
    image.paste(255, (*(spot - 4), *(spot + 5)))
    heat = (square(image, 64, fit)[..., 0] > 200).astype(np.float32)
    whole = over_whole_image(heat, size, fit)
    assert whole.shape == size[::-1]
    assert np.argwhere(whole > 0.5).mean(axis=0)[::-1] == pytest.approx(spot, abs=2)
