"""How settings are declared, given, checked and revised."""

import difflib
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from srcis.errors import SettingsError
from srcis.paths import user_path

NONE = "none"
"""Stands in for a model's name to turn that part off."""


def _anchored(value: object) -> object:
    """A memory is opened from any directory, so a model's folder is kept as an absolute path."""
    if isinstance(value, str) and value.lower() in (NONE, ""):
        return value.lower()
    if isinstance(value, str | Path) and os.path.isdir(user_path(value)):
        return str(user_path(value).resolve())
    return str(value) if isinstance(value, Path) else value


def _split(value: object) -> object:
    return [name.strip() for name in value.split(",") if name.strip()] if isinstance(value, str) else value


ModelName = Annotated[str, Field(min_length=1), BeforeValidator(_anchored)]
Commas = BeforeValidator(_split)
"""Lets a tuple be given as one comma-separated string."""


def setting(default: Any, group: str, text: str, *, fixed: bool = False, **limits: Any) -> Any:
    """A field. What is learned under a `fixed` setting has no meaning under another value of it."""
    return Field(default, description=text, json_schema_extra={"group": group, "fixed": fixed}, **limits)


class BaseSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    command: ClassVar[str] = "srcis learn"
    """The command that has a flag for each."""

    @classmethod
    def presets(cls) -> Mapping[str, Mapping[str, Any]]:
        """Other defaults, by when they hold."""
        return {}

    @classmethod
    def traits(cls, name: str) -> dict[str, Any]:
        """A setting's `group`, and whether it is `fixed`."""
        extra = cls.model_fields[name].json_schema_extra
        assert isinstance(extra, dict)
        return extra

    @classmethod
    def given(cls, config: str | Path | None, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """What the user set: a TOML file's keys, then flags or keywords on top."""
        try:
            table = {} if config is None else tomllib.loads(Path(config).read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise SettingsError(f"Can't read the settings in {config}: {error}. Give a TOML file.") from error
        pairs = (*table.items(), *overrides.items())
        given = {key.replace("-", "_"): value for key, value in pairs if value is not None}
        for name in given.keys() - cls.model_fields.keys():
            near = difflib.get_close_matches(name, cls.model_fields, n=1)
            remedy = f"Did you mean '{near[0]}'?" if near else f"`{cls.command} --help` lists them."
            raise SettingsError(f"There is no setting '{name}'{f' ({config})' * (name in table)}. {remedy}")
        return given

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """The settings of a new memory: the defaults, overridden by those given."""
        try:
            return cls(**given)
        except ValidationError as error:
            faults = [
                f"{fault['loc'][0]} = {fault['input']!r}: {fault['msg']}"
                if fault["loc"]
                else fault["msg"].removeprefix("Value error, ")
                for fault in error.errors()
            ]
            raise SettingsError(f"Invalid settings: {'; '.join(faults)}.") from error

    def revised(self, given: Mapping[str, Any]) -> Self:
        """The settings of an existing memory, overridden by those given."""
        new = self.of({**self.model_dump(), **given})
        for name in given:
            was, now = getattr(self, name), getattr(new, name)
            if was != now and self.traits(name)["fixed"]:
                raise SettingsError(
                    f"This memory was learned with {name} = {was!r}, which can't change to {now!r}. "
                    "Leave the setting out, or start another memory."
                )
        return new
