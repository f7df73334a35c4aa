"""The cache of compiled networks. It is outside every memory, and deleting it loses nothing."""

import hashlib
import os
from contextlib import suppress
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from zipfile import ZipFile

import torch
from huggingface_hub import constants
from torch import Tensor, nn

from srcis.errors import SettingsError
from srcis.models.compiler import Compiled, Graph, traced
from srcis.models.hub import quiet
from srcis.models.runtime import Runtime
from srcis.paths import replacing
from srcis.progress import log

WORTH_COMPILING = 100
"""Images in a job. Compiling also takes seconds off each later start, so this job need not repay all of it."""
LEAST_WEIGHTS = 5_000_000
_KEPT = 12


class Cached:
    """The compiled form of the network that `identity` describes, as the present code and libraries make it."""

    def __init__(self, runtime: Runtime, *identity: object) -> None:
        self._runtime, self._identity, self._tried = runtime, (*identity, runtime.dtype), False

    @cached_property
    def network(self) -> Compiled | None:
        """None until it is made, and where this machine gains nothing by it."""
        if not self._runtime.compiles:
            return None
        try:
            with ZipFile(self._file) as archive:
                graph = Graph(*map(archive.read, Graph._fields))
        except Exception:  # It is missing, or damaged in one of the ways that a zip file checks.
            return None
        with suppress(OSError):
            os.utime(self._file)
        return Compiled(graph, self._runtime.threads)

    @property
    def lacking(self) -> bool:
        """Whether `make` is worth calling."""
        return self._runtime.compiles and not self.network and not self._tried

    def make(self, name: str, network: nn.Module, example: Tensor, delicate: str | None) -> None:
        log.info(f"Compiling {name} for this processor. This happens once, and takes a few seconds.")
        self._tried, folder = True, self._file.parent
        try:
            with quiet():
                graph = traced(network, example, delicate, bf16=self._runtime.dtype == torch.bfloat16)
            self.network = Compiled(graph, self._runtime.threads)
        except Exception as error:  # A checkpoint may ask for a layer that OpenVINO lacks.
            log.warning(f"Can't compile {name}, so it runs a little slower: {error!s:.200}")
            return
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with replacing(self._file) as draft, ZipFile(draft, "w") as archive:
                for part, content in graph._asdict().items():
                    archive.writestr(part, content)
        except OSError, SettingsError:
            log.warning(f"Can't write to {folder}, so it will be compiled again. Set HF_ASSETS_CACHE to another place.")
        with suppress(OSError):  # Another process may be clearing up too.
            for unused in sorted(folder.glob("*.zip"), key=os.path.getmtime)[:-_KEPT]:
                unused.unlink()

    @property
    def _file(self) -> Path:
        digest = hashlib.sha256(repr((self._identity, _makers())).encode()).hexdigest()
        return Path(constants.HF_ASSETS_CACHE, "srcis", f"{digest[:32]}.zip")


@cache
def _makers() -> tuple[object, ...]:
    code = [file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py"))]
    return *map(version, ("openvino", "torch", "transformers")), *code
