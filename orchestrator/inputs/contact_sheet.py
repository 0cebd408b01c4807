"""A contact sheet of what the model will see."""

import io
import textwrap
from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from adaptation.seeding import generator
from adaptation.sources.splits import Splitter
from evaluation.corruptions import CORRUPTIONS, SEVERITIES, corrupt
from orchestrator.inputs.splits import Split, Splits
from orchestrator.spec.sweep import Sweep

_COLUMNS, _TILE, _GAP, _MARGIN = 10, 96, 4, 170
_CHARACTERS = 22  # As many as fit across the margin.
_CLASSES, _GROUPS = 200, 5


def contact_sheet(sweep: Sweep, splits: Splits) -> bytes:
    """Return a PNG with a row for each class, set, large group, augmentation and corruption."""
    return _drawn(_rows(sweep, splits))


def _sample(split: Split) -> np.ndarray:
    return np.concatenate(list(split.limited(_COLUMNS, Splitter(0)).pixels()))


def _rows(sweep: Sweep, splits: Splits) -> list[tuple[str, np.ndarray]]:
    rows = [(f"{split.name}, {split.side} px", _sample(split)) for _, split in splits.with_roles]
    rows = _classes(splits.train) + rows + _largest_groups(splits) + _augmented(sweep, rows[0][1])
    pair = _sample(splits.scored)[:2]
    for name in CORRUPTIONS if sweep.data.corruptions else ():
        levels = np.stack([corrupt(pair, name, severity) for severity in SEVERITIES], axis=1)
        rows.append((f"{name}, 1 to 5", np.concatenate(levels)))
    return rows


def _classes(train: Split) -> list[tuple[str, np.ndarray]]:
    """Return a row of training images for each class, up to a limit that keeps the file small."""
    labels, rows = train.listing.table.label, []
    for name in train.classes[:_CLASSES]:
        if len(own := train.listing[labels == name]):
            rows.append((name, _sample(replace(train, listing=own))))
    if (rest := len(train.classes) - _CLASSES) > 0:
        rows.append((f"and {rest:,} more", np.empty(0)))
    return rows


def _augmented(sweep: Sweep, pixels: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """Return a row for each augmentation that the sweep uses."""
    import torch

    stages = (stage for protocol in sweep.grid.expand() for stage in protocol.stages)
    images, rows = torch.from_numpy(pixels).permute(0, 3, 1, 2), []
    for name in sorted({stage.augmentation for stage in stages if stage.augmentation}):
        augment = getattr(sweep.augmentations, name)
        augmented, _ = augment(images, torch.eye(len(images)), generator("contact sheet", name))
        rows.append((f"train + {name}", augmented.permute(0, 2, 3, 1).numpy()))
    return rows


def _largest_groups(splits: Splits) -> list[tuple[str, np.ndarray]]:
    groups = [
        (size, split, unit)
        for split in splits.main
        for unit, size in split.listing.table.unit.value_counts().head(_GROUPS).items()
        if size > 1
    ]
    rows = []
    for size, split, unit in sorted(groups, key=lambda group: -group[0])[:_GROUPS]:
        members = replace(split, listing=split.listing[split.listing.table.unit == unit])
        rows.append((f"a group of {size:,}", _sample(members)))
    return rows


def _drawn(rows: list[tuple[str, np.ndarray]]) -> bytes:
    from matplotlib import get_data_path

    # Pillow's own font has only Western letters.
    font = ImageFont.truetype(f"{get_data_path()}/fonts/ttf/DejaVuSans.ttf", 12)
    pitch = _TILE + _GAP
    sheet = Image.new("RGB", (_MARGIN + _COLUMNS * pitch, len(rows) * pitch), "white")
    for row, (label, images) in enumerate(rows):
        at = _GAP, row * pitch + _TILE // 2
        text = textwrap.fill(label, _CHARACTERS, max_lines=5, placeholder="…")
        ImageDraw.Draw(sheet).text(at, text, "black", font, anchor="lm")
        for column, pixels in enumerate(images):
            tile = Image.fromarray(pixels).resize((_TILE, _TILE), Image.Resampling.BILINEAR)
            sheet.paste(tile, (_MARGIN + column * pitch, row * pitch))
    sheet.save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()
