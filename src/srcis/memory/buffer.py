"""The only place where a memory holds training texts. It is empty unless `buffer_size` is set."""

from pydantic import BaseModel, ConfigDict, NonNegativeInt


class Buffer(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    texts: list[tuple[str, str, NonNegativeInt | None]] = []
    """The text, prompt and class of each."""
    seen: NonNegativeInt = 0
    """The number of texts that these are a uniform sample of."""
