"""How often a heat map's peak lies on an object that is pasted into one corner of a texture.

python -m benchmarks.heat_maps DATA [SIDE [BACKBONE ...]]

Each backbone's probe learns four classes of PACS photographs, which cover a sixth of the image.
The maps are of the predicted class. Further images have two objects, and get a map for each.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file

from adaptation.inference.heat_maps import heat_maps
from adaptation.models.backbones import BackboneSource
from adaptation.models.network import Classifier, Encoder, EnsembleEncoder, new_head
from adaptation.models.pretrained import fetch_backbone
from adaptation.training.logistic import LogisticRegression
from orchestrator.spec.defaults import BACKBONES, LARGE

CLASSES, TRAINING, NEW = ("dog", "elephant", "guitar", "house"), 120, 48
data, side = Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 224
rng, textures = np.random.default_rng(0), sorted(data.glob("textures/*"))
objects = [iter(rng.permutation(sorted(data.glob(f"pacs/photo/{name}/*")))) for name in CLASSES]


def scene(labels):
    """Return a texture with an object of each class, and a mask of each object."""
    image = Image.open(rng.choice(textures)).convert("RGB").resize((side, side))
    size, masks = round(side / 6**0.5), np.zeros((len(labels), side, side), bool)
    for label, corner, mask in zip(labels, rng.permutation(4), masks, strict=False):
        top, left = ((side - size) * each for each in divmod(int(corner), 2))
        image.paste(Image.open(next(objects[label])).resize((size, size)), (left, top))
        mask[top : top + size, left : left + size] = True
    return np.asarray(image), masks


def scenes(labels):
    return map(np.array, zip(*map(scene, labels), strict=True))


def classifier(encoder, weight, bias):
    head = new_head(weight.shape[1], len(CLASSES), seed=0)
    head.weight.data, head.bias.data = weight, bias
    return Classifier(encoder, head)


def probe(name, images, labels):
    pretrained = fetch_backbone(BackboneSource(name=name), side, exact=False)
    encoder = Encoder(pretrained.backbone, "fp32")
    encoder.body.load_state_dict(load_file(pretrained.weights))
    features = (encoder := encoder.frozen()).extract(torch.from_numpy(images).permute(0, 3, 1, 2))
    regression = LogisticRegression(features, torch.tensor(labels), len(CLASSES), None)
    return classifier(encoder, *regression.fit(penalty=3)[:2])


def hits(model, pixels, classes, masks):
    peaks = heat_maps(model, pixels, classes).reshape(len(pixels), -1).argmax(axis=1)
    return masks.reshape(len(pixels), -1)[range(len(pixels)), peaks]


labels = np.arange(TRAINING) % len(CLASSES)
pairs = np.array([rng.permutation(len(CLASSES))[:2] for _ in range(NEW // 2)])
train, _ = scenes(labels[:, None])
(single, mask), (double, masks) = scenes(labels[:NEW, None]), scenes(pairs)
names = sys.argv[3:] or [name for label, name in BACKBONES.items() if label != LARGE]
models = {name: probe(name, train, labels) for name in names}
models["their ensemble"] = classifier(
    EnsembleEncoder([model.encoder for model in models.values()]),
    torch.cat([model.head.weight for model in models.values()], dim=1),
    sum(model.head.bias for model in models.values()),
)
for name, model in models.items():
    features = model.encoder.extract(torch.from_numpy(single).permute(0, 3, 1, 2))
    predicted = model.head(features).argmax(dim=1).numpy()
    one = hits(model, single, predicted, mask[:, 0]).mean()
    two = np.mean([hits(model, double, pairs[:, n], masks[:, n]) for n in range(2)])
    print(
        f"{name}: right on {(predicted == labels[:NEW]).mean():.0%}; on the object {one:.0%}; "
        f"on the class's own of two {two:.0%}"
    )
