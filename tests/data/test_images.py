import numpy as np
import pytest
from PIL import ExifTags, Image

from iodpipe.data import images
from iodpipe.messages.errors import UserError


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize(("orientation", "size", "bright"), [(1, (40, 20), (0, 0)), (6, (20, 40), (0, -1))])
def test_size_and_pixels_agree_on_exif_rotation(tmp_path, suffix, orientation, size, bright):
    image, exif = Image.new("RGB", (40, 20)), Image.Exif()
    image.paste("white", (0, 0, 8, 8))
    exif[ExifTags.Base.Orientation] = orientation
    image.save(path := str(tmp_path / f"a.{suffix}"), exif=exif)
    pixels = images.decode(path)
    assert images.sizes([path]) == images.sizes([path], decode=True) == [size] == [pixels.shape[1::-1]]
    assert pixels[bright].min() > 200


@pytest.mark.parametrize(
    ("mode", "colour", "suffix", "rgb"),
    [
        ("RGB", (255, 0, 0), "png", (255, 0, 0)),
        ("L", 100, "jpg", (100, 100, 100)),
        ("RGBA", (0, 0, 255, 255), "png", (0, 0, 255)),
        ("CMYK", (0, 255, 255, 0), "jpg", (255, 0, 0)),
        ("I;16", 100 * 256, "png", (100, 100, 100)),
    ],
)
def test_every_mode_decodes_to_rgb(tmp_path, mode, colour, suffix, rgb):
    Image.new(mode, (8, 8), colour).save(path := str(tmp_path / f"a.{suffix}"))
    pixels = images.decode(path)
    assert (pixels.shape, pixels.dtype) == ((8, 8, 3), np.uint8)
    assert pixels[4, 4].tolist() == pytest.approx(rgb, abs=2)


def test_too_many_pixels_are_refused(tmp_path):
    Image.new("1", (9000, 9000)).save(path := str(tmp_path / "a.png"))
    with pytest.raises(UserError, match="over the limit"):
        images.sizes([path], decode=True)
