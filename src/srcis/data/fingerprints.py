"""What tells that an input has been learned before, whatever it is called now."""

import hashlib
from pathlib import Path

from srcis.data.images import Picture, check_size
from srcis.data.readers import Item


def fingerprint(item: Item) -> int:
    """64 bits of a hash of a file's bytes, an image's pixels or a text."""
    if not isinstance(item, Picture):
        digest = hashlib.sha256(item.whole.strip().encode(errors="surrogatepass"))
    elif isinstance(source := item.source() if callable(item.source) else item.source, bytes):
        digest = hashlib.sha256(source)
    elif isinstance(source, Path):
        try:
            check_size(source)
            with source.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256")
        except (OSError, ValueError) as error:
            raise item.fault(error) from error
    else:
        image = Picture(source, item.name).open()
        digest = hashlib.sha256(f"{image.size}".encode() + image.tobytes())
    return int.from_bytes(digest.digest()[:8], signed=True)
