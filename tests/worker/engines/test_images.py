import base64
import struct
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageChops, ImageStat

from harness.images import data_url, picture, saved
from tokenq_schemas import limits
from tokenq_schemas.errors import InvalidRequest
from tokenq_worker.engines import images

UPRIGHT = picture()
PNG = saved(UPRIGHT)


def decoded(data):
    with TemporaryDirectory() as folder:
        (file,) = images.unpack({"field": data}, Path(folder))
        return images.take(images.decode(file))


def distance(one, other):
    assert one.size == other.size
    return max(ImageStat.Stat(ImageChops.difference(one, other)).mean)


def sideways(format):
    """As a phone saves it."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return saved(UPRIGHT.transpose(Image.Transpose.ROTATE_90), format, exif=exif, quality=95)


def cut_out():
    """What was white is transparent, and black underneath."""
    image = UPRIGHT.convert("RGBA")
    image.putdata([(0,) * 4 if p == (255,) * 4 else p for p in image.get_flattened_data()])
    return image


def header_of(width, height):
    """A PNG that claims this size, and has the pixels of a small one."""
    chunk = b"IHDR" + struct.pack(">II", width, height) + PNG[24:29]
    return data_url(PNG[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + PNG[33:])


FILES = {
    **{format: saved(UPRIGHT, format, quality=95) for format in ("JPEG", "WEBP", "AVIF")},
    **{format: saved(UPRIGHT, format) for format in ("PNG", "GIF", "BMP", "TIFF")},
    **{f"sideways {format}": sideways(format) for format in ("JPEG", "WEBP", "PNG", "AVIF")},
    **{f"transparent {format}": saved(cut_out(), format) for format in ("PNG", "GIF", "WEBP")},
    "CMYK": saved(UPRIGHT.convert("CMYK"), "JPEG", quality=95),
    "progressive": saved(UPRIGHT, "JPEG", progressive=True, quality=95),
    "animated": saved(UPRIGHT, "GIF", save_all=True, append_images=[picture(1)]),
    "with a depth map": saved(
        UPRIGHT, "MPO", save_all=True, append_images=[picture(1)], quality=95
    ),
    "with a video after it": saved(UPRIGHT, "JPEG", quality=95) + b"\0\0\0\x18ftypmp42" * 100,
    "broken EXIF": saved(UPRIGHT, "JPEG", quality=95, exif=b"Exif\0\0nonsense"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_as_people_save_it_looks_the_same(name):
    assert distance(decoded(data_url(FILES[name])), UPRIGHT) < 5


def test_sixteen_bits_of_grey_are_not_clipped():
    grey = UPRIGHT.convert("L")
    deep = grey.convert("I").point(lambda value: value * 257).convert("I;16")
    assert distance(decoded(data_url(saved(deep))), grey.convert("RGB")) < 1
    clear = saved(Image.new("I;16", (9, 9), 1000), transparency=1000)
    assert decoded(data_url(clear)).getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize(
    "data",
    [
        base64.b64encode(PNG).decode(),
        base64.urlsafe_b64encode(PNG + b"\0").decode().rstrip("="),
        base64.urlsafe_b64encode(PNG).decode().rstrip("="),
        "data:image/png;base64," + base64.encodebytes(PNG).decode(),
        "DATA:image/png;charset=utf-8;BASE64,"
        + base64.encodebytes(PNG).decode().replace("\n", "\r\n"),
        data_url(PNG, "image/jpeg"),
        data_url(PNG, ""),
    ],
    ids=range(7),
)
def test_base64_as_people_write_it(data):
    assert distance(decoded(data), UPRIGHT) == 0


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (data_url(PNG[: len(PNG) // 2]), "cannot be read: image file is truncated"),
        (data_url(b"\0\0\0\x18ftypheic" + bytes(99)), "no header of JPEG.*HEIC"),
        (data_url(b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n"), "no header"),
        ("data:image/png;base64,", "no header"),
        (f"data:image/png;base64,{base64.b64encode(PNG)}", "not valid base64"),
        (data_url(saved(Image.new("F", (9, 9), 0.5), "TIFF")), "save it with 8 or 16"),
    ],
    ids=range(6),
)
def test_what_is_no_image_is_refused_by_name(data, message):
    with pytest.raises(InvalidRequest, match=f"^field: the image .*{message}"):
        decoded(data)


@given(st.sampled_from(sorted(FILES)), st.floats(0, 1), st.binary(max_size=4), st.booleans())
def test_a_damaged_file_is_read_or_refused(name, share, noise, is_cut):
    at = int(share * len(FILES[name]))
    data = data_url(FILES[name][:at] + noise + (b"" if is_cut else FILES[name][at + len(noise) :]))
    try:
        with mock.patch.object(limits, "MAX_IMAGE_PIXELS", 10**6):
            assert decoded(data).mode == "RGB"
    except InvalidRequest as error:
        assert str(error).startswith("field: the image")  # noqa: PT017


def test_pixels_are_limited_by_their_headers(tmp_path):
    assert images.unpack({"a": header_of(16320, 12240)}, tmp_path)[0].pixels == 16320 * 12240
    with pytest.raises(InvalidRequest, match=rf"^b: .* 16320x12240 .* {limits.MAX_IMAGE_PIXELS}"):
        images.unpack(dict.fromkeys("ab", header_of(16320, 12240)), tmp_path)
    with pytest.raises(InvalidRequest, match=rf"^a: .* 1x9000 .* {limits.MAX_IMAGE_ASPECT} to 1"):
        images.unpack({"a": header_of(1, 9000)}, tmp_path)


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_a_huge_image_is_scaled_down(monkeypatch, format):
    monkeypatch.setattr(images, "MOST_PIXELS", 96 * 64)
    assert distance(decoded(data_url(saved(UPRIGHT.resize((480, 320)), format))), UPRIGHT) < 5


async def test_no_file_outlasts_its_job(tmp_path):
    decoder = images.ImageDecoder(tmp_path)
    chat = {"whole": data_url(PNG), "cut": data_url(PNG[:99])}
    with pytest.raises(InvalidRequest, match=r"^cut: "):  # noqa: PT012
        async with decoder.unpacked(chat) as files:
            for file in files:
                assert tmp_path in (await decoder.decode(file)).parents
    assert list(tmp_path.iterdir()) == []
