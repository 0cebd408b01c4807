"""How often a heat map's peak lies on an object that is pasted into one corner of a texture.

python -m benchmarks.heat_maps DATA

Each default backbone's probe learns four classes of PACS photographs, which cover a sixth of the
image. Further images have two objects, and a map is drawn for the class of each.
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
from orchestrator.spec.defaults import BACKBONES

SIDE, OBJECT, TRAINING, NEW = 96, 40, 120, 48
data, rng = Path(sys.argv[1]), np.random.default_rng(0)
textures = sorted(data.glob("textures/*"))
names = "dog", "elephant", "guitar", "house"
objects = [iter(rng.permutation(sorted(data.glob(f"pacs/photo/{name}/*")))) for name in names]


def scene(*labels):
    """Return a texture with an object of each class, and a mask of each object."""
    image, masks = Image.open(rng.choice(textures)).convert("RGB").resize((SIDE, SIDE)), []
    for label, corner in zip(labels, rng.permutation(4), strict=False):
        top, left = ((SIDE - OBJECT) * each for each in divmod(int(corner), 2))
        image.paste(Image.open(next(objects[label])).resize((OBJECT, OBJECT)), (left, top))
        masks.append(mask := np.zeros((SIDE, SIDE), bool))
        mask[top : top + OBJECT, left : left + OBJECT] = True
    return np.asarray(image), masks


def scenes(labels):
    return tuple(map(np.array, zip(*(scene(*row) for row in labels), strict=True)))


def hits(model, pixels, classes, masks):
    peaks = heat_maps(model, pixels, classes).reshape(len(pixels), -1).argmax(axis=1)
    return masks.reshape(len(pixels), -1)[range(len(pixels)), peaks]


labels = np.arange(TRAINING) % len(names)
pairs = np.array([rng.permutation(len(names))[:2] for _ in range(NEW // 2)])
train, (single, mask), (double, masks) = (
    scenes(labels[:, None])[0],
    scenes(labels[:NEW, None]),
    scenes(pairs),
)
models = {}
for label, name in BACKBONES.items():
    pretrained = fetch_backbone(BackboneSource(name=name), SIDE, exact=False)
    encoder = Encoder(pretrained.backbone, "fp32")
    encoder.body.load_state_dict(load_file(pretrained.weights))
    encoder = encoder.frozen()
    features = encoder.extract(torch.from_numpy(train).permute(0, 3, 1, 2))
    head = new_head(features.shape[1], len(names), 0)
    head.weight.data = LogisticRegression(features, torch.tensor(labels), len(names), None).fit(3)[
        0
    ]
    models[label] = Classifier(encoder, head)
head = new_head(1, len(names), 0)
head.weight.data = torch.cat([model.head.weight for model in models.values()], dim=1)
models["all three"] = Classifier(EnsembleEncoder([m.encoder for m in models.values()]), head)

if __name__ == "__main__":
    for label, model in models.items():
        one = hits(model, single, labels[:NEW], mask[:, 0]).mean()
        two = np.mean([hits(model, double, pairs[:, n], masks[:, n]) for n in range(2)])
        print(f"{label}: on the object {one:.0%}; on the class's own of two {two:.0%}", flush=True)
