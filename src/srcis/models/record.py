"""What a memory records of its encoder: enough to compute the same features again."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class Preprocessing(BaseModel):
    """Resize to `resize` squared, keep the central `size` squared, scale to 0..1 and standardise."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    resize: int = Field(gt=0, le=4096)
    size: int = Field(gt=0, le=4096)
    resample: int = Field(ge=0, le=5)
    """A Pillow filter."""
    mean: tuple[float, float, float]
    std: tuple[float, float, float]


class ModelRecord(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    revision: str
    """The Hugging Face commit, or for a folder the digest."""
    digest: str


class ImageRecord(ModelRecord):
    preprocessing: Preprocessing
    patch_layer: int = Field(gt=0)
    """The block after which the patch tokens are averaged."""


Pooling = Literal["mean", "cls", "max", "lasttoken"]


class TextRecord(ModelRecord):
    window: int = Field(ge=4, le=8192)
    """The most tokens that are read at once."""
    pooling: Pooling
    lower_case: bool
    inner_layer: int = Field(gt=0)
    """The block after which the tokens are also averaged."""


EncoderRecord = ImageRecord | TextRecord
