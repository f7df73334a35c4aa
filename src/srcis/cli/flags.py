"""The arguments that commands share, and a flag for each setting, made from its declaration."""

import inspect
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Argument, Option

from srcis.errors import SettingsError
from srcis.settings import BaseSettings

MemoryPath = Annotated[str, Argument(metavar="MEMORY", help="The memory's directory.")]
Data = Annotated[
    str, Argument(metavar="DATA", help="A folder of class folders, or a table of path or text, and label.")
]
LabelColumn = Annotated[str | None, Option(help="The column that has the labels.", show_default="label")]
Config = Annotated[Path | None, Option(help="A TOML file of settings. Flags override it.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
TextColumn = Annotated[str | None, Option(help="The column that has the texts.", show_default="text")]
PromptColumn = Annotated[
    str | None, Option(help="The column that has the questions, which are not learned.", show_default="prompt")
]
Report = Annotated[Path | None, Option(help="Also write an HTML report to this file.")]
Work = Annotated[Path, Option(help="Where finished steps are kept, to resume.")]

ANSWERING = ("backbone", "other_backbones", "effort", "unknown_share", "gamma", "steps", "reasoner", "top_k")
"""The settings that matter to a memory that only answers."""


def with_settings[F: Callable[..., None]](
    kind: type[BaseSettings], names: Collection[str] | None = None
) -> Callable[[F], F]:
    """Turns a command's `**settings` into flags. A flag that is not given arrives as None."""

    def decorate(command: F) -> F:
        signature = inspect.signature(command)
        own = [parameter for parameter in signature.parameters.values() if parameter.name != "settings"]
        # Inherited settings come last, since they are the least used.
        parameters = own + [
            _flag(kind, name)
            for name in sorted(names or kind.model_fields, key=lambda n: n not in kind.__annotations__)
        ]
        command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate


def parse_seeds(text: str) -> int | list[int]:
    try:
        numbers = [int(part) for part in text.split(",") if part.strip()]
    except ValueError as error:
        raise SettingsError(f"--seeds {text} is neither a count nor a list such as 0,1,2.") from error
    return numbers if "," in text or numbers in ([], [0]) else numbers[0]


def _flag(kind: type[BaseSettings], name: str) -> inspect.Parameter:
    def shown(value: object, empty: str = "") -> str:
        return (",".join(value) if isinstance(value, tuple) else str(value)) or empty

    field = kind.model_fields[name]
    choices = [choice for choice in get_args(field.annotation) if isinstance(choice, str)]
    others = [
        f"{when}: {shown(preset[name], 'all' if name == 'lora_targets' else 'none')}"
        for when, preset in kind.presets().items()
        if name in preset
    ]
    option = Option(
        help=f"{field.description} {'One of: ' + ', '.join(choices) + '.' if choices else ''}",
        show_default="; ".join([shown(field.default), *others]) or False,
        rich_help_panel=kind.traits(name)["group"],
    )
    given: Any = field.annotation if field.annotation in (int, float) else str
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[given | None, option]
    )
