"""The part of the model card that gives every step from a file to an answer, in words and code."""

from pathlib import Path

from adaptation.images.pixels import OVERSAMPLING
from adaptation.images.rgb import WHITE
from adaptation.inference.exported import member_folders
from adaptation.inference.metadata import ModelMetadata, OperatingPoint
from adaptation.models.backbones import Backbone
from adaptation.settings import ValueRange
from evaluation.formatting import to_markdown

_SQUARING = {
    "crop": (
        "Crop the largest square from its centre, and resize that to {side} px",
        """short = min(image.size)
    left, top = (image.width - short) // 2, (image.height - short) // 2
    box = left, top, left + short, top + short
    image = image.resize(({side}, {side}), Image.BILINEAR, box)""",
    ),
    "pad": (
        "Resize its longer side to {side} px, and centre it on a grey (128) square",
        """width, height = (max(round({side} * n / max(image.size)), 1) for n in image.size)
    resized = image.resize((width, height), Image.BILINEAR)
    image = Image.new("RGB", ({side}, {side}), (128, 128, 128))
    image.paste(resized, (({side} - width) // 2, ({side} - height) // 2))""",
    ),
    "squash": (
        "Resize both of its sides to {side} px",
        "image = image.resize(({side}, {side}), Image.BILINEAR)",
    ),
}
_DEPTHS = {
    "bit_depth": (
        "divide it by the first of 1, 255, 1023, 4095, 16383 and 65535 that is at least all but "
        "its brightest 0.1%, and multiply by 255. If it has negative values or larger ones, "
        "stretch its own range over 0 to 255",
        """ranked = np.sort(values, axis=None)
        odd = min(max(values.size // 1000, 4), values.size // 20)
        low, high = ranked[odd], ranked[-1 - odd]
        if low >= 0:
            limits = (1, 255, 1023, 4095, 16383, 65535)
            low, high = 0, next((limit for limit in limits if high <= limit), high)""",
    ),
    "each_image": (
        "stretch grey over its own range, and take the top 8 bits of colour",
        "low, high = values.min(), values.max()",
    ),
}
_CODE = """\
```python
import numpy as np
from PIL import Image, ImageOps


def pixels_of(path):
    image = Image.open(path)
    image.draft(None, ({draft}, {draft}))
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image, np.float32)
        {ends}
        scaled = (values - low) * (255 / (high - low or 1))
        image = Image.fromarray(scaled.clip(0, 255).round().astype(np.uint8))
    for colour in ("white", "black"):
        laid = Image.alpha_composite(Image.new("RGBA", image.size, colour), image.convert("RGBA"))
        if np.asarray(laid).min() < {white}:
            break
    image = laid.convert("RGB")
    {squaring}
    return np.asarray(image)
```"""


def steps_in_words(metadata: ModelMetadata) -> str:
    side = metadata.stored_size
    steps = [
        "Decode the image, and turn it upright as its EXIF data say. A large JPEG is decoded at a "
        f"half, a quarter or an eighth of its size, while that leaves {OVERSAMPLING * side} px.",
        f"If it has more than 8 bits, {_depth(metadata.value_range)[0]}. Clip, and round.",
        f"Lay anything transparent on white, or on black if white leaves no value under {WHITE}. "
        "Convert to RGB, and apply no colour profile.",
        f"{_SQUARING[metadata.fit][0].format(side=side)}, with Pillow's bilinear filter.",
        _scaling_of_all(metadata),
        f"Divide the logits by the temperature, {metadata.temperature:.6g}, before the softmax.",
        _flagging(metadata),
        *([_reviewing(metadata.operating_point)] if metadata.operating_point else ()),
    ]
    return "\n".join(f"{number}. {step}" for number, step in enumerate(steps, 1))


def steps_as_code(metadata: ModelMetadata) -> str:
    """Return a function for steps 1 to 4, as a block of Markdown."""
    side, ends = metadata.stored_size, _depth(metadata.value_range)[1]
    squaring = _SQUARING[metadata.fit][1].format(side=side)
    return _CODE.format(draft=OVERSAMPLING * side, ends=ends, white=WHITE, squaring=squaring)


def _depth(value_range: ValueRange) -> tuple[str, str]:
    if isinstance(value_range, str):
        return _DEPTHS[value_range]
    low, high = value_range
    return f"scale {low:.9g} to 0 and {high:.9g} to 255", f"low, high = {low:.9g}, {high:.9g}"


def _scaling_of_all(metadata: ModelMetadata) -> str:
    side, backbone = metadata.stored_size, metadata.backbone
    if not backbone.members:
        return _scaling(backbone, side)
    each = zip(member_folders(Path(), backbone), backbone.members, strict=True)
    return "Give it to each member, and add up their logits." + "".join(
        f"\n   - `{place}`: {_scaling(member, side)}" for place, member in each
    )


def _scaling(backbone: Backbone, side: int) -> str:
    mean, std = (", ".join(f"{v:g}" for v in each) for each in (backbone.mean, backbone.std))
    scaling, size = f"Divide by 255, subtract ({mean}) and divide by ({std}).", backbone.image_size
    if size == side:
        return scaling
    how = f"{backbone.interpolation}, {'with' if side > size else 'without'} antialiasing"
    return f"{scaling} Resize to {size} px with torch's `interpolate` ({how})."


def _flagging(metadata: ModelMetadata) -> str:
    if metadata.anomaly_threshold is None:
        return "Flag no image as an anomaly: there were too few validation images for a threshold."
    meaning = " That is minus the log-odds of its top class, before scaling."
    return (
        f"Flag the image as an anomaly if its {metadata.anomaly_score} score is above "
        f"{metadata.flag_above:.6g}.{meaning if metadata.anomaly_score == 'msp' else ''}"
    )


def _reviewing(point: OperatingPoint) -> str:
    rules = []
    if point.threshold is not None:
        rules.append(f"at most {point.threshold:.6g}")
    if point.normal is not None and point.normal_threshold is not None:
        own = to_markdown(point.normal)
        rules.append(f'at most {point.normal_threshold:.6g} while that class is "{own}"')
    if not rules:
        return "Send no image for review, as the model keeps its promise without."
    return (
        "Send the image for review if log(p / (1 - p)), for the probability p of its top class, is "
        f"{', or '.join(rules)}."
    )
