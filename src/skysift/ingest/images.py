"""Opening an image file, with every way that can fail turned into a `PhotoError`."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from PIL import Image, TiffImagePlugin, UnidentifiedImageError

from skysift.errors import PhotoError, UnreadableError

MAX_PIXELS = 160_000_000
_TOO_LARGE = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels"


@contextmanager
def opened(source: Path | IO[bytes]) -> Iterator[Image.Image]:
    """Yield the image with only its header read. The guard covers the whole block."""
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(source, "r", ("JPEG", "TIFF", "PNG")) as image,
        ):
            if image.width * image.height > MAX_PIXELS:
                raise PhotoError(_TOO_LARGE)
            yield image
    except PhotoError:
        raise
    except Image.DecompressionBombError:
        raise PhotoError(_TOO_LARGE) from None
    except UnidentifiedImageError:
        raise PhotoError("not a readable JPEG, TIFF or PNG image") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        if isinstance(error, OSError) and error.strerror:
            raise UnreadableError(error) from None
        raise PhotoError("truncated or corrupt") from None


def stored_size(image: Image.Image) -> tuple[int, int]:
    """Return width and height before any EXIF orientation, which Pillow applies to TIFFs unasked."""
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return image.tag_v2[TiffImagePlugin.IMAGEWIDTH], image.tag_v2[TiffImagePlugin.IMAGELENGTH]
    return image.size
