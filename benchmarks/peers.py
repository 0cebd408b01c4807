"""What a user might write in place of a sweep. Each peer runs in a process of its own.

python benchmarks/peers.py PEER SIZE TASK

TASK holds class folders under `train`, and under each set to predict. It prints one line of JSON:
the seconds to a fitted model, imports included, and its answer for each image of those sets.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

BEGAN = time.perf_counter()
CONVNEXT = "convnext_tiny.fb_in22k"


def files(folder):
    return sorted(folder.glob("*/*"))


def scikit_learn(train, size):
    """scikit-learn's default logistic regression, on DINOv2-S features."""
    import timm
    import torch
    from PIL import Image
    from sklearn.linear_model import LogisticRegression

    name = "vit_small_patch14_dinov2.lvd142m"
    model = timm.create_model(name, pretrained=True, num_classes=0, img_size=size).eval()
    transform = timm.data.create_transform(size, crop_pct=1.0, interpolation="bicubic")

    @torch.no_grad()
    def features(paths):
        images = torch.stack([transform(Image.open(path).convert("RGB")) for path in paths])
        return torch.cat([model(batch) for batch in images.split(64)]).numpy()

    labels = [path.parent.name for path in files(train)]
    probe = LogisticRegression(max_iter=1000).fit(features(files(train)), labels)
    return lambda paths: probe.predict(features(paths))


def fastai(train, size):
    """The tutorial's `fine_tune`, for four epochs of ConvNeXt-T."""
    from fastai.vision.all import ImageDataLoaders, Resize, aug_transforms, set_seed, vision_learner

    set_seed(0)
    options = {"item_tfms": Resize(size), "batch_tfms": aug_transforms(), "num_workers": 0}
    loaders = ImageDataLoaders.from_folder(train, valid_pct=0.2, seed=0, bs=32, **options)
    learn = vision_learner(loaders, CONVNEXT, path=tempfile.gettempdir())
    with learn.no_bar(), learn.no_logging():
        learn.fine_tune(4)

    def predict(paths):
        with learn.no_bar():
            guesses = learn.get_preds(dl=learn.dls.test_dl(paths))[0].argmax(dim=1)
        return [learn.dls.vocab[int(guess)] for guess in guesses]

    return predict


def autogluon(train, size):
    """AutoGluon MultiModal's preset `medium_quality`, which fine-tunes MobileNetV3 at 224 px."""
    import pandas as pd
    from autogluon.multimodal import MultiModalPredictor

    def table(paths):
        return pd.DataFrame({"image": map(str, paths), "label": [p.parent.name for p in paths]})

    predictor = MultiModalPredictor(label="label", path=tempfile.mkdtemp(), verbosity=0)
    predictor.fit(table(files(train)), presets="medium_quality", time_limit=150)
    return lambda paths: predictor.predict(table(paths).drop(columns="label"))


if __name__ == "__main__":
    peer, size, task = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
    predict = globals()[peer](task / "train", size)
    found = {"seconds": time.perf_counter() - BEGAN}
    for folder in (task / "new", task / "shifted"):
        if folder.exists():
            found[folder.name] = list(map(str, predict(files(folder))))
    print(f"\n{json.dumps(found)}")
