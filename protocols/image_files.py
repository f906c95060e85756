"""An image as the base64 of a PNG or JPEG file. Pillow is imported late, since a policy's environment may lack it."""

import base64
import io

import numpy as np


def encode_image(image: np.ndarray, image_format: str) -> str:
    from PIL import Image

    stream = io.BytesIO()
    # PNG's default level is several times slower, for the same pixels.
    Image.fromarray(image.squeeze()).save(stream, image_format, compress_level=1, quality=95)
    return base64.b64encode(stream.getbuffer()).decode()


def decode_image(text: str, height: int, width: int) -> np.ndarray:
    """Raises ValueError for anything but an image of that size, before it takes the memory for one."""
    from PIL import Image

    try:
        with Image.open(io.BytesIO(base64.b64decode(text)), formats=("PNG", "JPEG")) as image:
            if image.size != (width, height):
                raise ValueError(f"it is {image.height}×{image.width}")
            return np.atleast_3d(np.asarray(image))
    except (OSError, TypeError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError("it is not the base64 of a PNG or JPEG file") from error
