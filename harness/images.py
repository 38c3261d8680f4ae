"""Pictures to send to a model."""

import base64
import random
from io import BytesIO

from PIL import Image, ImageDraw


def picture(seed=0, size=(96, 64)):
    """Coloured boxes, so that no turn or mirror of it looks the same."""
    numbers, image = random.Random(seed), Image.new("RGB", size, "white")
    for _ in range(6):
        left, top = (numbers.randrange(side) for side in size)
        box = left, top, left + size[0] // 3, top + size[1] // 3
        ImageDraw.Draw(image).rectangle(box, tuple(numbers.randbytes(3)))
    return image


def saved(image, format="PNG", **options):
    file = BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def data_url(file, media_type="image/png"):
    return f"data:{media_type};base64,{base64.b64encode(file).decode()}"


def about(*urls, text="What is in the picture?"):
    """A chat of one message, with these images before its text."""
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return [{"role": "user", "content": [*parts, {"type": "text", "text": text}]}]
