import numpy as np
import pytest
from PIL import Image

from adaptation import InputError
from adaptation.images.pixels import read_image, square


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        ("L", "a.png"),
        ("P", "a.gif"),
        ("RGBA", "a.png"),
        ("CMYK", "a.jpg"),
        ("RGB", "a.webp"),
        ("RGB", "a.tiff"),
    ],
)
def test_common_modes_and_formats_are_read_as_rgb(mode, name, tmp_path):
    Image.new("RGB", (30, 50), (102, 102, 102)).convert(mode).save(tmp_path / name)
    pixels = square(tmp_path / name, 16)
    assert pixels.shape == (16, 16, 3)
    assert np.abs(pixels.astype(int) - 102).max() <= 3


def test_a_twelve_bit_ramp_keeps_its_contrast(tmp_path):
    Image.fromarray(np.arange(4096, dtype=np.uint16).reshape(64, 64)).save(tmp_path / "ramp.png")
    grey = np.asarray(read_image(tmp_path / "ramp.png"))[..., 0]
    assert np.abs(grey.ravel() - np.linspace(0, 255, 4096)).max() <= 0.5


def test_exif_orientation_is_followed(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (40, 20)).save(tmp_path / "turned.jpg", exif=exif)
    assert read_image(tmp_path / "turned.jpg").size == (20, 40)


def test_square_takes_the_centre_and_is_antialiased():
    wide = np.zeros((64, 256, 3), np.uint8)
    wide[:, 64:192:2] = 254
    assert np.abs(square(wide, 8).astype(int) - 127).max() <= 2


def test_an_image_over_the_pixel_limit_is_refused_from_its_header(tmp_path):
    (tmp_path / "huge.ppm").write_bytes(b"P5 13000 13000 255\n")
    with pytest.raises(InputError, match="limit of 150,000,000 pixels"):
        read_image(tmp_path / "huge.ppm")


@pytest.mark.parametrize(("fit", "kept"), [("crop", 0), ("squash", 1 / 3), ("pad", 1 / 9)])
def test_pad_and_squash_keep_what_lies_at_the_end_of_a_long_image(fit, kept):
    wide = np.zeros((60, 180, 3), np.uint8)
    wide[:, :60, 0] = 255
    red, green, _ = square(wide, 36, fit).transpose(2, 0, 1).astype(float)
    assert (red - green).mean() / 255 == pytest.approx(kept, abs=0.01)


@pytest.mark.parametrize(("shape", "ground"), [(255, 0), (90, 255)])
def test_transparency_is_white_unless_that_would_hide_everything(shape, ground, tmp_path):
    image = Image.new("LA", (8, 8))
    image.paste((shape, 255), (0, 0, 4, 8))
    image.save(tmp_path / "icon.png")
    assert np.asarray(read_image(tmp_path / "icon.png"))[0, ::7, 0].tolist() == [shape, ground]
