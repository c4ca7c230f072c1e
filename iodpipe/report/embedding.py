"""Files inside the page, so that it opens offline."""

import base64
import io

from PIL import Image

LONG_SIDE = 360
"""Of a photo."""


def data_url(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def picture_url(picture: Image.Image) -> str:
    picture.save(content := io.BytesIO(), "WEBP", quality=75)
    return data_url(content.getvalue(), "image/webp")
