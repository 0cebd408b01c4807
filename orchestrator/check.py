"""The `check` command: the audit, and a contact sheet of what the model will see."""

import io

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageDraw

from adaptation.augmentations import Augmentations
from adaptation.seeding import generator
from evaluation.corruptions import CORRUPTIONS, SEVERITIES, corrupt
from orchestrator.audit import audit, class_counts
from orchestrator.ingest import Ingest
from orchestrator.location import Location
from orchestrator.survey import Part, Survey
from orchestrator.sweep import Sweep
from orchestrator.terminal import aligned

_SHEET = "contact-sheet.png"
_COLUMNS, _TILE, _GAP, _MARGIN = 10, 96, 4, 170


def check_data(sweep: Sweep, location: Location) -> str:
    survey = Ingest.prepare(sweep).survey
    location.write(_SHEET, _contact_sheet(_rows(sweep, survey)))
    sets = pd.DataFrame(
        [(p.name, role, len(p.listing), p.dropped, f"{p.side} px") for role, p in survey.parts],
        columns=["set", "role", "images", "dropped", "stored at"],
    )
    counts = class_counts(survey).reset_index(names="class", allow_duplicates=True)
    findings = [f"Warning: {warning}" for warning in audit(survey)]
    verdict = "Every image is readable, and every class is matched."
    lines = [aligned(sets), "", aligned(counts), "", verdict]
    lines += findings or ["No image or group crosses between sets."]
    return "\n".join([*lines, f"What the model will see: {location.show(_SHEET)}"])


def _sample(part: Part) -> np.ndarray:
    return np.concatenate(list(part.limited(_COLUMNS, 0).listing.decoded(part.side)))


def _rows(sweep: Sweep, survey: Survey) -> list[tuple[str, np.ndarray]]:
    rows = [(f"{part.name}, {part.side} px", _sample(part)) for _, part in survey.parts]
    images = torch.from_numpy(rows[0][1]).permute(0, 3, 1, 2)
    for name in Augmentations.model_fields:
        augment = getattr(sweep.augmentations, name)
        augmented, _ = augment(images, torch.eye(len(images)), generator("contact sheet", name))
        rows.append((f"train + {name}", augmented.permute(0, 2, 3, 1).numpy()))
    pair = _sample(survey.test)[:2]
    for name in CORRUPTIONS if sweep.data.corruptions else ():
        levels = np.stack([corrupt(pair, name, severity) for severity in SEVERITIES], axis=1)
        rows.append((f"{name}, 1 to 5", np.concatenate(levels)))
    return rows


def _contact_sheet(rows: list[tuple[str, np.ndarray]]) -> bytes:
    pitch = _TILE + _GAP
    sheet = Image.new("RGB", (_MARGIN + _COLUMNS * pitch, len(rows) * pitch), "white")
    for row, (label, images) in enumerate(rows):
        at = _GAP, row * pitch + _TILE // 2
        ImageDraw.Draw(sheet).text(at, label, "black", anchor="lm", font_size=12)
        for column, pixels in enumerate(images):
            tile = Image.fromarray(pixels).resize((_TILE, _TILE), Image.Resampling.BILINEAR)
            sheet.paste(tile, (_MARGIN + column * pitch, row * pitch))
    sheet.save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()
