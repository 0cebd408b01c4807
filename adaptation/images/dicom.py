"""Decoding DICOM images to the pixels that a viewer shows by default."""

import warnings
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageOps

from adaptation.images.deep import DeepImage
from adaptation.images.formats import Unreadable, needs_extra
from adaptation.images.rgb import Rendering


def render_dicom(stream: BinaryIO) -> Rendering:
    try:
        import pydicom
    except ImportError:
        raise needs_extra("DICOM") from None
    warnings.filterwarnings("ignore", module="pydicom")  # They are about tags that are not used.
    try:
        record = pydicom.dcmread(stream)
        image = _image(record, pydicom.pixels.pixel_array(record, index=0))
    except Exception as error:  # pydicom raises many kinds.
        if "plugins" in str(error) and "missing" in str(error):
            raise needs_extra("DICOM") from None
        detail = " ".join(str(error).split()).rstrip(".")
        raise Unreadable(f"DICOM that cannot be decoded ({detail}). Replace or remove it") from None
    several = int(record.get("NumberOfFrames") or 1) > 1
    return Rendering(image, "only the first frame of a DICOM file is read" if several else "")


def _image(record: Any, stored: np.ndarray) -> Image.Image | DeepImage:
    from pydicom import pixels

    if record.PhotometricInterpretation == "PALETTE COLOR":
        stored = pixels.apply_color_lut(stored, record)
    if stored.ndim == 3:
        return Image.fromarray(stored) if stored.dtype == np.uint8 else DeepImage.of(stored)
    values = pixels.apply_modality_lut(stored, record)
    inverted = record.PhotometricInterpretation == "MONOCHROME1"
    if record.get("VOILUTSequence"):
        levels = 2 ** record.VOILUTSequence[0].LUTDescriptor[2]
        image = _windowed(pixels.apply_voi_lut(values, record), levels / 2, levels)
    elif record.get("WindowWidth"):
        image = _windowed(values, _first(record.WindowCenter), _first(record.WindowWidth))
    else:
        return DeepImage.of(values, inverted)
    return ImageOps.invert(image) if inverted else image


def _first(values: Any) -> float:
    return float(np.ravel(values)[0])


def _windowed(values: np.ndarray, centre: float, width: float) -> Image.Image:
    """Apply DICOM's linear window, which gives a value the same grey in every image."""
    grey = np.clip((values - (centre - 0.5)) / max(width - 1, 1e-6) + 0.5, 0, 1)
    return Image.fromarray((255 * grey).round().astype(np.uint8))
