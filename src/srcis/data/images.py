"""An image from any source, decoded to what a viewer would show."""

import io
import os
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image, ImageCms, UnidentifiedImageError

from srcis.errors import DataError, UnreadableError, some_of
from srcis.progress import log

pillow_heif.register_heif_opener()

_SMALL = 100
MOST_PIXELS, LARGEST_FILE = 256_000_000, 10**9
# Pillow refuses twice its limit, which by default is less than the 200 megapixels of some phones.
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MOST_PIXELS // 2)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, append=True)

# Pillow also opens documents, video and scientific formats, and runs Ghostscript for one of them.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "GIF", "BMP", "TIFF", "PPM", "JPEG2000")
SUFFIXES = frozenset({".mpo", *(suffix for suffix, kind in Image.registered_extensions().items() if kind in _FORMATS)})

_ORIENTATION = 0x0112
_TURNS = dict(enumerate(map(Image.Transpose, (0, 3, 1, 5, 4, 6, 2)), 2))
"""What makes an image upright, by its EXIF orientation."""

_REMEDY = "Replace or remove what can't be read, or pass --skip-unreadable."

# A Pillow object reads its file on first use, and one object may be given twice in a call.
_first_use = threading.Lock()


@dataclass(frozen=True, slots=True)
class Picture:
    """An image that has not been decoded yet, and the name that messages and results give it.

    `source` is a `Path`, a Pillow image, an array, encoded bytes, or a function that returns one.
    """

    source: object
    name: str
    faults: list[DataError] | None = field(default=None, compare=False)
    """Where there is this list, an image that can't be read is noted in it and opens blank."""

    @property
    def is_encoded(self) -> bool:
        return isinstance(self.source, Path | bytes)

    def open(self, at_least: int | None = None) -> Image.Image:
        """Upright sRGB. A large image may come reduced, to no less than `at_least` a side and as a rule twice that."""
        try:
            return _decode(self.source() if callable(self.source) else self.source, at_least)
        except DataError:
            raise
        except Exception as error:  # A dozen decoders, each with errors of its own.
            fault = self.fault(error)
            if self.faults is None:
                raise fault from error
            self.faults.append(fault)
            return Image.new("RGB", (1, 1))

    def fault(self, error: Exception) -> DataError:
        reason = getattr(error, "strerror", None) or str(error).strip().rstrip(".") or "there is not enough memory"
        if isinstance(error, Image.DecompressionBombError):
            reason = f"it has over {MOST_PIXELS // 10**6} megapixels"
        fault = DataError(
            f"{self.name} is damaged or is not an image."
            if isinstance(error, UnidentifiedImageError)
            else f"Can't read the image {self.name}: {reason}."
        )
        fault.input = self.name
        return fault


@dataclass(frozen=True)
class SharedPicture(Picture):
    """It is decoded once for all who ask for the same size."""

    decoded: dict[int | None, Image.Image] = field(default_factory=dict, compare=False)

    def open(self, at_least: int | None = None) -> Image.Image:
        if at_least not in self.decoded:
            self.decoded[at_least] = super().open(at_least)
        return self.decoded[at_least]


def fault_in(item: object) -> DataError | None:
    """Decodes an image, as small as it can be had, so that damage shows before any long work."""
    try:
        if isinstance(item, Picture):
            item.open(_SMALL)
    except DataError as fault:
        return fault
    return None


class Unreadable:
    """The images of a job that can't be read. They stop it, or with `skip` are named and left out."""

    def __init__(self, *, skip: bool) -> None:
        self.names: list[str] = []
        self._skip = skip
        self._first: list[DataError] = []

    def note(self, fault: DataError, *, last: bool = False) -> None:
        """With `last`, looking for more would take as long as the job."""
        self.names.append(fault.input)
        self._first = self._first or [fault]
        if self._skip:
            log.warning(f"{fault} It is left out.")
        elif last:
            self.settle()

    def settle(self) -> None:
        if self.names and not self._skip:
            others = self.names[1:]
            more = f" Nor can {len(others)} more be read: {some_of(others, 20)}." * bool(others)
            raise UnreadableError(f"{self._first[0]}{more} {_REMEDY}")

    def watched[T](self, outcomes: Iterable[T]) -> Iterator[T]:
        """Passes all on, faults too, and settles after the last."""
        for outcome in outcomes:
            if isinstance(outcome, DataError):
                self.note(outcome)
            yield outcome
        self.settle()


def check_size(source: Path | bytes) -> None:
    if (len(source) if isinstance(source, bytes) else source.stat().st_size) > LARGEST_FILE:
        raise ValueError(f"it is over {LARGEST_FILE // 10**9} GB")
    if isinstance(source, Path) and not source.is_file():
        raise ValueError("it is not a plain file")


def _decode(source: object, at_least: int | None) -> Image.Image:
    if isinstance(source, Image.Image):
        with _first_use:
            source.load()
        return _as_shown(source, at_least)
    if isinstance(source, str | os.PathLike | bytes):
        check_size(file := source if isinstance(source, bytes) else Path(source))
        with Image.open(io.BytesIO(file) if isinstance(file, bytes) else file, formats=_FORMATS) as image:
            # A JPEG can be decoded at a fraction of its size. A phone's HEIC can't, but has a small copy inside.
            if at_least and not image.draft(None, (2 * at_least, 2 * at_least)):
                image.draft(None, (at_least, at_least))
            return _as_shown(image, at_least)
    return _as_shown(_from_array(np.asarray(source)), at_least)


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


def _as_shown(image: Image.Image, at_least: int | None) -> Image.Image:
    given, profile = image, image.info.get("icc_profile")
    image.load()
    turn = None
    with suppress(Exception):  # Like a viewer, it shows an image whose metadata is damaged.
        turn = _TURNS.get(image.getexif().get(_ORIENTATION, 1))
    image = image if turn is None else image.transpose(turn)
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
        layer, image = image.convert("RGBA"), Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    if image.mode not in ("RGB", "CMYK"):
        image = image.convert("RGB")
    if at_least and (factor := min(image.size) // (2 * at_least)) > 1:
        image = image.reduce(factor)
    if transform := isinstance(profile, bytes) and _to_srgb(profile, image.mode):
        image = transform.apply(image)
    image = image if image.mode == "RGB" and image is not given else image.convert("RGB")  # That makes a copy.
    image.info = {}  # It may be opened again, and must then stay as it is.
    return image


@lru_cache(16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Like a viewer, it ignores a profile that is broken or is for other channels."""
    with suppress(ImageCms.PyCMSError):
        flags = ImageCms.Flags.NOCACHE  # Its cache is not for threads.
        return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB", flags=flags)
    return None
