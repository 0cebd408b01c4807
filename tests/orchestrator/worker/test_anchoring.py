"""Heads that are anchored on the class names, against open_clip's own zero-shot logits."""

import json
import shutil

import numpy as np
import open_clip
import pytest
import timm
import torch
from open_clip.tokenizer import SimpleTokenizer
from PIL import Image
from safetensors.torch import save_file

from tests.support import FOLDS, cli, frame_of, refusal, run_here, table, tiny_sweep

MODEL = {
    "embed_dim": 16,
    "vision_cfg": {"image_size": 32, "layers": 2, "width": 32, "head_width": 16, "patch_size": 8},
    "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 32, "heads": 2, "layers": 1},
}
FOR_TIMM = {"img_size": 32, "depth": 2, "embed_dim": 32, "num_heads": 2, "patch_size": 8}
SCALING = {"mean": [0.5] * 3, "std": [0.25] * 3}


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("clip"))


def write_clip(folder):
    """Return a tiny CLIP with random weights, and the folder with its files."""
    torch.manual_seed(0)
    model = open_clip.CLIP(**MODEL).eval().half().float()
    folder.mkdir(exist_ok=True)
    save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": MODEL}))
    config = {"architecture": "vit_base_patch32_clip_224", "model_args": FOR_TIMM}
    config["pretrained_cfg"] = SCALING | {"classifier": "head", "fixed_input_size": True}
    (folder / "config.json").write_text(json.dumps(config))
    return model.requires_grad_(False), folder


def sweep_on(data, folder, protocol="LP", **lp):
    sweep = tiny_sweep(data, data=FOLDS, grid={"protocols": [protocol]}, precision="fp32")
    return sweep | {"backbone": f"local-dir:{folder}", "lp": lp}


def pixels_of(folder):
    pixels = torch.from_numpy(np.stack([Image.open(path) for path in frame_of(folder).path]))
    return (pixels.permute(0, 3, 1, 2) / 255 - 0.5) / 0.25


def exported_logits(sweep, folder, images):
    run_here(sweep, folder / "out")
    cli("export", folder / "out", "--to", folder / "model")
    model = timm.create_model(f"local-dir:{folder / 'model'}", pretrained=True).eval()
    shutil.rmtree(folder / "model")
    return (logits := model(images).detach()) - logits.mean(dim=1, keepdim=True)


def test_plain_timm_gives_the_probes_logits_plus_the_weighted_zero_shot_ones(data, clip, tmp_path):
    (model, folder), images = clip, pixels_of(data / "test")
    options = {"penalty": 10, "descriptions": {"b": "a cracked tile"}}
    plain, anchored = (
        exported_logits(sweep_on(data, folder, text_weight=weight, **options), tmp_path, images)
        for weight in (0, 0.5)
    )
    tokens = SimpleTokenizer()(["a photo of a a.", "a cracked tile", "a photo of a c."])
    length = model.encode_image(pixels_of(data / "train")).norm(dim=1).mean()
    texts = model.logit_scale.exp() * model.encode_text(tokens, normalize=True)
    zero_shot = model.encode_image(images) / length @ texts.T
    expected = 0.5 * (zero_shot - zero_shot.mean(dim=1, keepdim=True))
    assert expected.std() > 0.05
    assert torch.allclose(anchored - plain, expected, atol=1e-3)


def test_names_without_meaning_change_no_prediction(data, clip, tmp_path):
    run_here(sweep_on(data, clip[1]), tmp_path / "named")
    run_here(sweep_on(data, clip[1], text_weight=0), tmp_path / "plain")
    assert set(table(tmp_path / "named", "search").text_weight) == {0, 0.25, 0.5, 1}
    assert table(tmp_path / "named", "predictions").equals(table(tmp_path / "plain", "predictions"))


def test_fine_tuning_starts_from_the_anchored_head(data, clip, tmp_path):
    images, options = pixels_of(data / "test"), {"penalty": 10, "text_weight": 1}
    probed = exported_logits(sweep_on(data, clip[1], **options), tmp_path, images)
    hardly = sweep_on(data, clip[1], "LP+FT", **options) | {"ft": {"epochs": 1, "lr": 1e-12}}
    assert torch.allclose(exported_logits(hardly, tmp_path, images), probed, atol=1e-3)


def test_a_description_of_an_unknown_class_is_refused(data, clip, tmp_path):
    sweep = sweep_on(data, clip[1], descriptions={"bb": "a cracked tile"})
    (file := tmp_path / "s.yaml").write_text(json.dumps(sweep))
    assert 'lp.descriptions: there is no class "bb"' in refusal("check", file, "--out", tmp_path)
