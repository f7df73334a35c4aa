"""The models of a process. Each is loaded when it is first asked for, and kept."""

import threading

from srcis.data.images import Picture
from srcis.errors import SettingsError
from srcis.models.encoder import Encoder
from srcis.models.generator import Generator
from srcis.models.graphs import WORTH_COMPILING
from srcis.models.image_encoder import ImageEncoder
from srcis.models.reasoner import Reasoner
from srcis.models.record import EncoderRecord
from srcis.models.runtime import Runtime
from srcis.models.tagger import Tagger
from srcis.models.text_encoder import TextEncoder
from srcis.settings import NONE, Settings


class Models:
    """Give one to several classifiers to share weights, or to choose the device and precision."""

    def __init__(self, device: str | None = None, precision: str | None = None) -> None:
        self.runtime = Runtime.choose(device, precision)
        self._loading, self._busy = threading.Lock(), False
        self._encoders: dict[tuple[tuple[str | int, ...], EncoderRecord | None], Encoder] = {}
        self._reasoners: dict[str, Reasoner] = {}
        self._generators: dict[str, Generator] = {}
        self._taggers: dict[str, Tagger] = {}

    def encoder(self, settings: Settings, view: int = 0, recorded: EncoderRecord | None = None) -> Encoder:
        """A view's encoder as a memory has `recorded` it, or as it is today for a new memory."""
        name = settings.encoders[view]
        key = name, settings.inputs, settings.framing, settings.dinov2_size
        if (key, recorded) not in self._encoders:
            with self._loading:
                kind = ImageEncoder if settings.inputs == "images" else TextEncoder
                encoder = self._encoders.get((key, recorded))
                encoder = encoder or self._loaded(kind(name, settings, recorded, self.runtime))
                self._encoders[key, recorded] = self._encoders[key, encoder.record] = encoder
        self._encoders[key, recorded].busy = self._busy
        return self._encoders[key, recorded]

    def expect(self, count: int | None) -> None:
        """Says that a job of `count` inputs, or of an unknown number, comes next. A large one compiles its encoders."""
        self._busy |= count is None or count >= WORTH_COMPILING

    def reasoner(self, name: str, remedy: str) -> Reasoner:
        """`remedy` says how to do without it, should it fail to load."""
        if name not in self._reasoners:
            with self._loading:
                self._reasoners[name] = self._reasoners.get(name) or Reasoner(name, self.runtime, remedy)
        return self._reasoners[name]

    def describe(self, settings: Settings, picture: Picture, label: str) -> str:
        """A scenario description, from which the generator can draw the picture again."""
        remedy = "It writes the descriptions. Give --reasoner another, or pass `--descriptions 0 --generator none`."
        if settings.reasoner == NONE:
            raise SettingsError(f"This recipe needs a reasoner. {remedy}")
        return self.reasoner(settings.reasoner, remedy).describe(picture, label)

    def generator(self, name: str) -> Generator:
        if name not in self._generators:
            self._generators[name] = Generator(name, self.runtime)
        return self._generators[name]

    def tagger(self, name: str) -> Tagger:
        if name not in self._taggers:
            self._taggers[name] = Tagger(name, self.runtime)
        return self._taggers[name]

    def _loaded(self, encoder: Encoder) -> Encoder:
        """For a subclass to wrap."""
        return encoder
