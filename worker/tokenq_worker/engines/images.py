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
from pathlib import Path
from tempfile import TemporaryDirectory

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
class ImageFile:
    field: str
    """Its place in the request."""
    path: Path
    digest: bytes
    pixels: int


class ImageDecoder:
    def __init__(self, scratch: Path | None = None) -> None:
        """Images pass through files in `scratch`. Through a pipe, a photo would stall the loop."""
        self._scratch, self._children = scratch, Subprocesses(_BUDGET)
        self._small, self._large = asyncio.Semaphore(SMALL_JOBS), asyncio.Semaphore(LARGE_JOBS)

    @property
    def steps(self) -> int:
        """Rises while jobs that wait for their images are being served."""
        return self._children.finished

    async def warm_up(self) -> None:
        run = self._children.run
        await asyncio.gather(*(run("", unpack, {}, Path()) for _ in range(QUICK_PROCESSES)))

    @asynccontextmanager
    async def unpacked(self, images: Mapping[str, str]) -> AsyncIterator[list[ImageFile]]:
        """Checks the headers of a job's images, and waits for its turn to hold their pixels."""
        with TemporaryDirectory(prefix="tokenq-images-", dir=self._scratch) as folder:
            files = await self._children.run("messages", unpack, images, Path(folder))
            is_large = sum(file.pixels for file in files) > MOST_PIXELS
            async with self._large if is_large else self._small:
                yield files

    async def decode(self, file: ImageFile) -> Path:
        """Gives the path for `take`."""
        return await self._children.run(file.field, decode, file)


def take(decoded: Path) -> Image.Image:
    """Reads in pieces, so on a thread it holds up no other."""
    with Image.open(decoded, formats=["PPM"]) as image:
        image.load()
    decoded.unlink()
    return image


def no_vision(field: str) -> InvalidRequest:
    return InvalidRequest(f"{field}: is an image, and this model takes only text")


def unpack(images: Mapping[str, str], folder: Path) -> list[ImageFile]:
    """Reads only headers."""
    files: list[ImageFile] = []
    for field, data in images.items():
        with _blaming(field):
            width, height = _open(content := _file_of(data)).size
        named = f"{field}: the image has {width}x{height} pixels"
        if width * height + sum(file.pixels for file in files) > limits.MAX_IMAGE_PIXELS:
            most = limits.MAX_IMAGE_PIXELS
            raise InvalidRequest(f"{named}; the limit is {most} for a chat's images together")
        if max(width, height) > limits.MAX_IMAGE_ASPECT * min(width, height):
            raise InvalidRequest(f"{named}; the limit is a shape of {limits.MAX_IMAGE_ASPECT} to 1")
        (path := folder / str(len(files))).write_bytes(content)
        files.append(ImageFile(field, path, sha256(content).digest(), width * height))
    return files


def decode(file: ImageFile) -> Path:
    content, decoded = file.path.read_bytes(), file.path.with_suffix(".ppm")
    with _blaming(file.field):
        image = _as_shown(_open(content))
    image.save(decoded)
    return decoded


def _as_shown(image: Image.Image) -> Image.Image:
    """By a viewer, on a white page. Of an animation, the first frame."""
    if image.mode in ("I", "F"):  # nothing says which value is white
        raise ValueError("its samples are signed or have 32 bits; save it with 8 or 16")
    image.draft(None, _fitted(image.size))  # a JPEG decodes at a fraction of its size
    image.load()
    with suppress(Exception):  # broken metadata, which viewers ignore too
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I;16"):  # which `convert` would clip to white
        image = image.convert("I").point(lambda value: value / 257)
        if "transparency" in image.info:
            image.info["transparency"] //= 257
    mode = "RGBA" if image.has_transparency_data else "RGB"
    image = image if image.mode == mode else image.convert(mode)
    if image.width * image.height > MOST_PIXELS:
        image = image.resize(_fitted(image.size), Image.Resampling.HAMMING)
    if mode == "RGB":
        return image
    page = Image.new("RGB", image.size, "white")
    page.paste(image, mask=image)
    return page


def _file_of(data: str) -> bytes:
    text = data[base64_start(data) :].encode().translate(_URL_SAFE, b" \t\r\n").rstrip(b"=")
    return binascii.a2b_base64(text + b"=" * (-len(text) % 4), strict_mode=True)


def _open(file: bytes) -> Image.Image:
    Image.MAX_IMAGE_PIXELS = None  # `unpack` has the limit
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
