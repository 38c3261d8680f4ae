"""Turns a chat's images into upright RGB pixels.

That happens in child processes: some decoders hold the GIL, and a small file can take minutes.
"""

import asyncio
import binascii
import math
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from hashlib import sha256
from io import BytesIO

from PIL import AvifImagePlugin, Image, ImageOps, UnidentifiedImageError

from tokenq_schemas import limits
from tokenq_schemas.errors import InvalidRequest
from tokenq_schemas.images import base64_start
from tokenq_worker.engines.subprocesses import QUICK_PROCESSES, Budget, Subprocesses

FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "AVIF", "BMP", "TIFF")
MOST_PIXELS = 4096 * 4096
"""A larger image is scaled down. No model's processor keeps more by default."""
SMALL_JOBS, LARGE_JOBS = 8, 1
"""That hold pixels at once. A large one has more than `MOST_PIXELS` in all."""

_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_BUDGET = Budget(
    quick_seconds=2,
    seconds=limits.MAX_IMAGE_SECONDS,
    memory=limits.MAX_IMAGE_MEMORY,
    complaint=f"the image takes over {limits.MAX_IMAGE_SECONDS} s or {limits.MAX_IMAGE_MEMORY}"
    " bytes to decode: save it smaller, as a JPEG",
)


@dataclass(frozen=True, slots=True)
class Pixels:
    size: tuple[int, int]
    rgb: bytes
    digest: bytes
    """Of the file."""


class ImageDecoder:
    def __init__(self) -> None:
        self._children = Subprocesses(_BUDGET)
        self._small, self._large = asyncio.Semaphore(SMALL_JOBS), asyncio.Semaphore(LARGE_JOBS)

    @property
    def steps(self) -> int:
        """Rises while jobs that wait for their images are being served."""
        return self._children.finished

    async def warm_up(self) -> None:
        run = self._children.run
        await asyncio.gather(*(run("", count_pixels, {}) for _ in range(QUICK_PROCESSES)))

    @asynccontextmanager
    async def room_for(self, images: Mapping[str, str]) -> AsyncIterator[None]:
        """Checks the headers of a job's images, and waits for its turn to hold their pixels."""
        pixels = await self._children.run("messages", count_pixels, images)
        async with self._large if pixels > MOST_PIXELS else self._small:
            yield

    async def decode(self, field: str, data: str) -> Pixels:
        return await self._children.run(field, decode, field, data)


def no_vision(field: str) -> InvalidRequest:
    return InvalidRequest(f"{field}: is an image, and this model takes only text")


def count_pixels(images: Mapping[str, str]) -> int:
    """Reads only headers."""
    total = 0
    for field, data in images.items():
        with _blaming(field):
            width, height = _open(_file_of(data)).size
        total += width * height
        named = f"{field}: the image has {width}x{height} pixels"
        if total > limits.MAX_IMAGE_PIXELS:
            most = limits.MAX_IMAGE_PIXELS
            raise InvalidRequest(f"{named}; the limit is {most} for a chat's images together")
        if max(width, height) > limits.MAX_IMAGE_ASPECT * min(width, height):
            raise InvalidRequest(f"{named}; the limit is a shape of {limits.MAX_IMAGE_ASPECT} to 1")
    return total


def decode(field: str, data: str) -> Pixels:
    """As a viewer shows it on a white page. Of an animation, the first frame."""
    with _blaming(field):
        file = _file_of(data)
        image = _open(file)
        image.draft(None, _fitted(image.size))  # a JPEG decodes at a fraction of its size
        image.load()
        with suppress(Exception):  # broken metadata, which viewers ignore too
            ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I;16"):  # which `convert` would clip to white
            image = image.convert("I").point(lambda value: value / 257)
        mode = "RGBA" if image.has_transparency_data else "RGB"
        image = image if image.mode == mode else image.convert(mode)
        if image.width * image.height > MOST_PIXELS:
            image = image.resize(_fitted(image.size), Image.Resampling.HAMMING)
        if mode == "RGBA":
            image, above = Image.new("RGB", image.size, "white"), image
            image.paste(above, mask=above)
        return Pixels(image.size, image.tobytes(), sha256(file).digest())


def _file_of(data: str) -> bytes:
    text = data[base64_start(data) :].encode().translate(_URL_SAFE, b" \t\r\n").rstrip(b"=")
    return binascii.a2b_base64(text + b"=" * (-len(text) % 4), strict_mode=True)


def _open(file: bytes) -> Image.Image:
    Image.MAX_IMAGE_PIXELS = None  # `count_pixels` has the limit
    AvifImagePlugin.DEFAULT_MAX_THREADS = 1
    try:
        return Image.open(BytesIO(file), formats=FORMATS)
    except UnidentifiedImageError:
        raise ValueError(
            f"it has no header of {', '.join(FORMATS)}; convert a HEIC, SVG or PDF file first"
        ) from None


def _fitted(size: tuple[int, int]) -> tuple[int, int]:
    scale = min(math.sqrt(MOST_PIXELS / math.prod(size)), 1)
    return int(size[0] * scale), int(size[1] * scale)


@contextmanager
def _blaming(field: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except binascii.Error as error:
        raise InvalidRequest(f"{field}: the image is not valid base64: {error}") from None
    except Exception as error:  # Pillow's readers raise many kinds
        raise InvalidRequest(f"{field}: the image cannot be read: {error}") from None
