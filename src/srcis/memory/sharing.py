"""A copy of a memory for others, with only what prediction needs."""

from srcis.memory.buffer import Buffer
from srcis.memory.manifest import Manifest

_FOR_PREDICTION = ("prototypes-", "projection-", "names-", "long-term-")


def for_sharing(manifest: Manifest) -> Manifest:
    """Without statistics, hashes, history, descriptions, stored texts or short-term adapters."""
    return manifest.model_copy(
        update={
            "for_sharing": True,
            "files": {part: file for part, file in manifest.files.items() if part.startswith(_FOR_PREDICTION)},
            "history": [],
            "scenarios": {},
            "buffer": Buffer(),
            "short_term_adapters": 0,
        }
    )
