import hashlib
import os
import struct
import sys
from contextlib import suppress

import imagecodecs
import numpy as np
import pillow_heif
import pydicom
import pytest
import tifffile
from PIL import Image
from pydicom.pixels import apply_modality_lut, apply_voi_lut

from adaptation import InputError
from adaptation.images.decoding import decode
from adaptation.images.fingerprints import fingerprint_images, require_readable
from adaptation.images.formats import Unreadable
from adaptation.images.pixel_cache import PixelCache
from adaptation.images.pixels import read_image
from adaptation.images.rgb import to_rgb
from adaptation.sources.listing import Listing
from tests.support import picture

RGB = picture(np.random.default_rng(0))
RAMP = np.arange(1024).reshape(32, 32)


def errors(*paths):
    with pytest.raises(InputError) as raised:
        names = list(map(str, paths))
        require_readable(names, [each.error for each in fingerprint_images(names)])
    return str(raised.value)


def write_dicom(path, values=RAMP, photometric="MONOCHROME2", **tags):
    record = pydicom.Dataset()
    record.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    record.set_pixel_data(values.astype(np.uint16), photometric, 12)
    record.update(tags)
    record.save_as(path, enforce_file_format=True)
    return record


def test_dicom_is_rescaled_and_windowed_as_pydicom_does_it(tmp_path):
    tags = {
        "RescaleSlope": 2,
        "RescaleIntercept": -1000,
        "WindowCenter": [40, 9],
        "WindowWidth": [400, 9],
    }
    record = write_dicom(tmp_path / "IM0001", **tags)
    shown = apply_voi_lut(apply_modality_lut(record.pixel_array, record), record)
    grey = np.asarray(read_image(tmp_path / "IM0001"))[..., 0]
    assert np.abs(grey - 255 * (shown - shown.min()) / np.ptp(shown)).max() <= 0.51


def test_monochrome1_is_inverted_and_further_frames_are_named(tmp_path):
    write_dicom(tmp_path / "a.dcm", np.stack([RAMP, RAMP]), "MONOCHROME1")
    found = decode(tmp_path / "a.dcm")
    assert list(np.asarray(to_rgb(found.image, "bit_depth"))[[0, -1], [0, -1], 0]) == [255, 0]
    assert "first frame" in found.warning


def test_heic_is_read_upright(tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    image = Image.fromarray(picture(np.random.default_rng(0), 128)[:64])
    pillow_heif.from_pillow(image).save(tmp_path / "a.HEIC", quality=95, exif=exif.tobytes())
    found = np.asarray(decode(tmp_path / "a.HEIC").image).astype(int)
    assert np.abs(found - np.rot90(image, -1)).mean() < 4


def test_a_missing_extra_is_named_once_for_all_its_files(tmp_path, monkeypatch):
    for number in range(9):
        write_dicom(tmp_path / f"{number}.dcm")
    pillow_heif.from_pillow(Image.fromarray(RGB)).save(tmp_path / "a.heic")
    for module in ("pydicom", "pillow_heif"):
        monkeypatch.setitem(sys.modules, module, None)
    message = errors(*tmp_path.iterdir())
    assert message.count("adaptsweep[dicom]") == message.count("adaptsweep[heic]") == 1
    assert "9 files" in message
    assert len(message.splitlines()) == 4


@pytest.mark.parametrize(
    ("kind", "nodata"), [("f4", -9999), ("f4", np.nan), ("u2", 65535), ("i2", -32768)]
)
def test_nodata_is_black_and_takes_no_part_in_the_range(kind, nodata, tmp_path):
    values = (RAMP + 5000).astype(kind)
    values[5, 5] = nodata
    tifffile.imwrite(tmp_path / "a.tif", values, extratags=[(42113, "s", 0, str(nodata))])
    image = decode(tmp_path / "a.tif").image
    assert image.extent == pytest.approx((5000, 6023), abs=5)
    assert np.asarray(to_rgb(image, image.extent))[5, 5, 0] == 0


NIR = np.dstack([RGB, RAMP // 8]).astype(np.uint8)
TIFFS = {
    "red, green and blue": (RGB.transpose(2, 0, 1), {"imagej": True, "metadata": {"axes": "CYX"}}),
    "fourth band": (NIR, {"photometric": "rgb", "extrasamples": ["unassalpha"]}),
    "first three bands": (NIR, {"photometric": "rgb", "extrasamples": ["unspecified"]}),
    "first page": (np.stack([RGB, RGB // 2]), {"photometric": "rgb"}),
    "": (RGB.astype(np.uint16) * 257, {"photometric": "rgb"}),
}


@pytest.mark.parametrize("warning", TIFFS)
def test_a_tiffs_colours_are_found_and_what_is_dropped_is_named(warning, tmp_path):
    values, options = TIFFS[warning]
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    found = decode(tmp_path / "a.tif")
    assert (np.asarray(to_rgb(found.image, "bit_depth")) == RGB).all()
    assert warning in found.warning
    assert bool(warning) == bool(found.warning)


@pytest.mark.filterwarnings("ignore")
def test_a_damaged_tiff_is_read_or_refused_and_raises_nothing_else(tmp_path):
    tifffile.imwrite(file := tmp_path / "a.tif", RGB)
    whole, rng = np.fromfile(file, np.uint8), np.random.default_rng(0)
    for _ in range(200):
        damaged = whole.copy()
        damaged[rng.integers(4, 200, 3)] = rng.integers(256, size=3)
        damaged.tofile(file)
        with suppress(Unreadable):
            assert to_rgb(decode(file).image, "bit_depth").mode == "RGB"


def test_a_tiff_whose_pages_form_a_loop_is_refused(tmp_path):
    tifffile.imwrite(file := tmp_path / "a.tif", RGB)
    content = bytearray(file.read_bytes())
    link = 10 + 12 * content[8]  # The offset of the next page follows the first page's tags.
    content[link] = 8
    file.write_bytes(content)
    assert "damaged" in errors(file)


def test_losslessly_compressed_dicom_is_read_with_the_extras_codecs(tmp_path):
    record = write_dicom(tmp_path / "plain.dcm")
    syntaxes = {
        pydicom.uid.JPEGLSLossless: imagecodecs.jpegls_encode(RAMP.astype(np.uint16)),
        pydicom.uid.JPEGLosslessSV1: imagecodecs.ljpeg_encode(RAMP.astype(np.uint16)),
    }
    for syntax, frame in syntaxes.items():
        record.file_meta.TransferSyntaxUID = syntax
        record.PixelData = pydicom.encaps.encapsulate([bytes(frame)])
        record.save_as(tmp_path / "packed.dcm", enforce_file_format=True)
        assert (decode(tmp_path / "packed.dcm").image.values[..., 0] == RAMP).all()


def test_a_jpeg_with_a_mistyped_exif_tag_is_still_turned_upright(tmp_path):
    orientation = struct.pack("<HHIHH", 0x0112, 3, 1, 6, 0)
    make_as_float = struct.pack("<HHIf", 0x010F, 11, 1, 1.5)
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + make_as_float + orientation + bytes(4)
    Image.new("RGB", (40, 20)).save(tmp_path / "a.jpg", exif=exif)
    assert read_image(tmp_path / "a.jpg").size == (20, 40)


def test_a_pipe_is_refused_unopened(tmp_path):
    os.mkfifo(tmp_path / "pipe.png")
    assert "no regular file" in errors(tmp_path / "pipe.png")


def test_an_image_replaced_at_the_same_size_and_mtime_is_noticed(tmp_path):
    Image.fromarray(RGB).save(path := tmp_path / "a.bmp")
    (before,), status = fingerprint_images([str(path)]), path.stat()
    while path.stat().st_ctime_ns == status.st_ctime_ns:  # Until the clock has ticked.
        Image.fromarray(255 - RGB).save(path)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert fingerprint_images([str(path)])[0].digest != before.digest


@pytest.mark.parametrize(
    ("bands", "kind", "cause"), [(5, "u2", "5 bands"), (13, "u2", "13 bands"), (3, "f4", "32 bits")]
)
def test_a_tiff_that_is_not_read_is_refused_with_its_bands(bands, kind, cause, tmp_path):
    options = {"photometric": "minisblack", "planarconfig": "contig"}
    tifffile.imwrite(tmp_path / "a.tif", np.ones((8, 8, bands), kind), **options)
    assert cause in errors(tmp_path / "a.tif")


def test_a_file_keeps_its_hash_unless_it_is_read_otherwise_than_pillow_reads_it(tmp_path):
    cut_out = np.dstack([RGB, 255 * (RAMP > 500)]).astype(np.uint8)
    for name, values, same in (
        ("cut.tif", cut_out, True),
        ("nir.tif", NIR, False),
        ("nir.png", NIR, True),
    ):
        Image.fromarray(values).save(path := tmp_path / name)
        (found,) = fingerprint_images([str(path)])
        assert (found.digest == hashlib.sha256(path.read_bytes()).hexdigest()[:32]) == same
        assert bool(found.warning) == (values is NIR)


@pytest.mark.parametrize("fit", ["crop", "pad"])
def test_a_large_image_is_decoded_once_to_the_pixels_that_a_second_pass_gives(fit, tmp_path):
    Image.fromarray(picture(np.random.default_rng(0), 900)[:600]).save(
        path := tmp_path / "a.jpg", quality=95
    )
    spooled = Listing.of([str(path)]).fingerprinted(PixelCache([16, 32], lambda *_: fit))
    expected = [next(Listing.of([str(path)]).fingerprinted().decoded(n, fit)) for n in (16, 32)]
    path.unlink()
    for side, pixels in zip((16, 32), expected, strict=True):
        assert (next(spooled.decoded(side, fit)) == pixels).all()


def test_previews_and_masks_in_a_tiff_are_no_pages(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(RGB)
        file.write(RGB[::2, ::2], subfiletype=1)
        file.write(RAMP > 9, photometric="mask", subfiletype=4)
    found = decode(tmp_path / "a.tif")
    assert (np.asarray(found.image) == RGB).all()
    assert not found.warning


@pytest.mark.parametrize("same_stamp", [False, True])
def test_an_image_that_changes_after_it_is_hashed_is_not_stored_as_the_old(same_stamp, tmp_path):
    Image.fromarray(RGB).save(path := tmp_path / "a.bmp")
    listing, before = Listing.of([str(path)]).fingerprinted(), path.stat()
    Image.fromarray(255 - RGB).save(path)
    if same_stamp:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(InputError, match=r"a\.bmp changed"):
        next(listing.decoded(8))
    again = Listing.of([str(path)]).fingerprinted()
    assert again.table.digest[0] == hashlib.sha256(path.read_bytes()).hexdigest()[:32]
    assert next(again.decoded(8)).shape == (1, 8, 8, 3)
