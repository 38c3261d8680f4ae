"""Images in chats. They are inside the request, and only a worker decodes them."""

import base64
import re
from typing import Annotated, Literal, NotRequired

from pydantic import AfterValidator, Field
from typing_extensions import TypedDict

from tokenq_schemas import limits
from tokenq_schemas.fields import strict_dict

IMAGE_TOKENS = 1024
"""What an image is taken to cost until a worker has read it. Models make 64 to a few thousand."""

_DATA_URL = re.compile(r"data:[^,]{0,256};base64,", re.IGNORECASE)


def base64_start(url: str) -> int:
    head = _DATA_URL.match(url)
    return head.end() if head else 0


def image_bytes(url: str) -> int:
    """The size of the file that it holds."""
    start = base64_start(url)
    breaks = sum(url.count(mark, start) for mark in "\r\n" if mark in url)
    return (len(url) - start - breaks - url.count("=", -4)) * 3 // 4


def check_inline(url: str) -> str:
    start = base64_start(url)
    if not url.isascii() or url.find(":", start) >= 0 or url.find(".", start) >= 0:
        raise ValueError(
            "must hold the image itself, as data:image/jpeg;base64,... or plain base64: nothing is"
            " fetched, and no file is read"
        )
    return url


ImageData = Annotated[
    str, Field(min_length=1, max_length=limits.MAX_BODY_BYTES), AfterValidator(check_inline)
]


@strict_dict
class ImageUrl(TypedDict):
    url: ImageData
    """A data URL or plain base64. The format is read from the data, not from the media type."""
    detail: NotRequired[Literal["auto", "low", "high", "original"] | None]
    """Ignored: the model's processor decides the resolution."""


@strict_dict
class ImagePart(TypedDict):
    type: Literal["image_url"]
    image_url: ImageUrl


def image_part(data: bytes) -> ImagePart:
    """A part of a message's content, from the bytes of an image file."""
    return {"type": "image_url", "image_url": {"url": base64.b64encode(data).decode()}}


def check_images(urls: list[str]) -> None:
    if len(urls) > limits.MAX_IMAGES:
        raise ValueError(f"messages: has {len(urls)} images; the limit is {limits.MAX_IMAGES}")
    if (size := sum(map(image_bytes, urls))) > limits.MAX_IMAGE_BYTES:
        raise ValueError(
            f"messages: has {size} bytes of images; the limit is {limits.MAX_IMAGE_BYTES}"
        )
