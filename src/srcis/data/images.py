"""An image from any source, decoded to what a viewer would show."""

import io
import os
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image, ImageOps, UnidentifiedImageError

from srcis.errors import DataError, some_of

pillow_heif.register_heif_opener()

# Pillow also opens documents, video and scientific formats, and runs Ghostscript for one of them.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "GIF", "BMP", "TIFF", "PPM", "JPEG2000")
SUFFIXES = frozenset({".mpo", *(suffix for suffix, kind in Image.registered_extensions().items() if kind in _FORMATS)})

_DECODING_ERRORS = (
    OSError,
    ValueError,
    TypeError,
    SyntaxError,
    EOFError,
    RuntimeError,
    Image.DecompressionBombError,
)

# A Pillow object reads its file on first use, and one object may be given twice in a call.
_first_use = threading.Lock()


@dataclass(frozen=True, slots=True)
class Picture:
    """An image that has not been decoded yet, and the name that messages and results give it.

    `source` is a `Path`, a Pillow image, an array, encoded bytes, or a function that returns one.
    """

    source: object
    name: str

    def open(self, at_least: int | None = None) -> Image.Image:
        """Upright RGB. A large image may come reduced, to no less than `at_least` a side and as a rule twice that."""
        try:
            image = _decode(self.source() if callable(self.source) else self.source, at_least)
        except UnidentifiedImageError as error:
            raise DataError(
                f"{self.name} is damaged or is not an image. Replace it or take it out, then run again."
            ) from error
        except _DECODING_ERRORS as error:
            reason = getattr(error, "strerror", None) or str(error).strip().rstrip(".")
            raise DataError(
                f"Can't read the image {self.name}: {reason}. Replace it or take it out, then run again."
            ) from error
        factor = min(image.size) // (2 * at_least) if at_least else 0
        return image.reduce(factor) if factor > 1 else image


def check_headers(items: Iterable[object]) -> None:
    """Finds files that are no images in a moment, before any long work. Damage further in shows on decoding."""
    broken = []
    for picture in (item for item in items if isinstance(item, Picture)):
        try:
            if isinstance(picture.source, Path):
                Image.open(picture.source, formats=_FORMATS).close()
        except _DECODING_ERRORS:
            broken.append(picture)
    if len(broken) == 1:
        broken[0].open()  # Raises, with the cause.
    if broken:
        raise DataError(
            f"{len(broken)} files can't be read as images: {some_of([picture.name for picture in broken])}. "
            "Replace them or take them out, then run again."
        )


def _decode(source: object, at_least: int | None) -> Image.Image:
    if isinstance(source, Image.Image):
        with _first_use:
            source.load()
        return _as_shown(source)
    if isinstance(source, str | os.PathLike | bytes):
        file = io.BytesIO(source) if isinstance(source, bytes) else Path(source)
        with Image.open(file, formats=_FORMATS) as image:
            # A JPEG can be decoded at a fraction of its size. A phone's HEIC can't, but has a small copy inside.
            if at_least and not image.draft(None, (2 * at_least, 2 * at_least)):
                image.draft(None, (at_least, at_least))
            return _as_shown(image)
    return _as_shown(_from_array(np.asarray(source)))


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] > 4 and array.shape[0] in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.ndim not in (2, 3) or not array.size:
        raise ValueError(f"expected a path, a Pillow image, or an array of height × width, not {array.shape}")
    if array.dtype.kind == "f":
        if not 0 <= array.min() <= array.max() <= 1:
            raise ValueError("floating-point pixels must be from 0 to 1")
        array = (array * 255).round().astype(np.uint8)
    elif array.dtype.kind in "iu" and array.dtype != np.uint16:
        if not 0 <= array.min() <= array.max() <= 255:
            raise ValueError("integer pixels must be from 0 to 255, or of type uint16")
        array = array.astype(np.uint8)
    return Image.fromarray(array)


def _as_shown(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if not image.width or not image.height:
        raise ValueError("it has no pixels")
    if image.mode == "F":
        image = _from_array(np.asarray(image))
    elif image.mode.startswith("I;16") or (image.mode == "I" and np.asarray(image).max() > 255):
        # Pillow's own conversion clips 16-bit grey at 255, which turns a photo white.
        levels = np.asarray(image)
        levels = np.where(levels == image.info.get("transparency", -1), 65535, levels.clip(0, 65535))
        image = Image.fromarray((levels >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
