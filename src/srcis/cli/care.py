"""The commands that correct a memory, and those that take it elsewhere."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from srcis.classifier import Classifier
from srcis.cli import output
from srcis.cli.flags import ANSWERING, Config, Data, LabelColumn, MemoryPath, TextColumn, with_settings
from srcis.errors import OtherKindError, SettingsError
from srcis.formats import printable
from srcis.memory.manifest import LanguageManifest, Manifest
from srcis.memory.store import Store
from srcis.settings import Settings

app = typer.Typer()

Yes = Annotated[bool, Option("--yes", "-y", help="Don't ask first.")]


def _confirm(question: str) -> None:
    print(printable(question), "[y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline()
    if not answer.endswith("\n") or not sys.stdin.isatty():
        print(file=sys.stderr)
    if answer.strip().lower() not in ("y", "yes"):
        raise SettingsError("Nothing was changed. Answer yes, or pass --yes.")


@app.command()
def rename(
    memory: MemoryPath,
    old: Annotated[str, Argument(metavar="OLD")],
    new: Annotated[str, Argument(metavar="NEW")],
    yes: Yes = False,
) -> None:
    """Give a class another label. Onto an existing label, merge the two."""
    classifier = Classifier(memory)
    old, (new, merges) = classifier.label(old), classifier.renamed(old, new)
    if merges and not yes:
        counts = classifier.classes
        _confirm(f"'{new}' is a class of {counts[new]} example(s). Merge the {counts[old]} of '{old}' into it?")
    classifier.rename(old, new, merge=merges)
    output.say(f"Merged '{old}' into '{new}'." if merges else f"'{old}' is now '{new}'.")


@app.command()
def forget(memory: MemoryPath, label: Annotated[str, Argument(metavar="LABEL")], yes: Yes = False) -> None:
    """Remove a class for good."""
    classifier = Classifier(memory)
    label, info = classifier.label(label, or_earlier=True), classifier.info()
    adapters, count = info["adapters"]["long_term"], info["classes"].get(label)
    what = f"and its {count} example(s)" if count else "from the state that `undo` would restore"
    also = " Every adapter that was trained on it goes too, which may cost other classes accuracy." * bool(adapters)
    if not yes:
        _confirm(f"Forget '{label}' {what}?{also} This can't be undone.")
    classifier.forget(label)
    lost = adapters - classifier.info()["adapters"]["long_term"]
    lines = [f"Forgot '{label}'{f' and {lost} adapter(s)' * bool(lost)}. Copies of the memory still have it."]
    if count and count > 1 and info["settings"]["prototypes"] == "solved":
        lines.append(
            "How its examples differed from each other stays mixed with that of the other classes, "
            f"where they were {count / sum(info['classes'].values()):.0%} of all."
        )
    output.say(*lines)


@app.command()
def relabel(memory: MemoryPath, data: Data, text_column: TextColumn = None, label_column: LabelColumn = None) -> None:
    """Move examples that were learned under a wrong label. DATA has them under the right one."""
    output.print_relabelling(Classifier(memory).relabel(data, text_column=text_column, label_column=label_column))


@app.command()
def undo(memory: MemoryPath) -> None:
    """Take back the last change. A second undo restores it."""
    output.say(f"Took back: {Classifier(memory).undo()}.")


@app.command()
def repair(memory: MemoryPath) -> None:
    """Check every file, and go to the last good state if one is damaged."""
    try:
        output.say(Store(memory, Manifest).repair())
    except OtherKindError:
        output.say(Store(memory, LanguageManifest).repair())


@app.command()
@with_settings(Settings, ANSWERING)
def serve(
    memory: MemoryPath,
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    host: Annotated[str, Option(help="The address to listen on. Any but loopback needs a token.")] = "127.0.0.1",
    token: Annotated[str | None, Option(envvar="SRCIS_TOKEN", help="What clients must send as a bearer token.")] = None,
    allow_host: Annotated[list[str] | None, Option(help="Another name by which clients reach it.")] = None,
    config: Config = None,
    **settings: Any,
) -> None:
    """Serve a memory over HTTP, with a web page to ask, correct and teach it."""
    from srcis.server import serve

    serve(Classifier(memory, config=config, **settings), host, port, token, allow_host or [])


@app.command()
def export(
    memory: MemoryPath,
    file: Annotated[Path, Argument(metavar="FILE.onnx")],
    all_encoders: Annotated[bool, Option("--all-encoders", help="Include every encoder that has a say.")] = False,
) -> None:
    """Write one ONNX model, from pixels or tokens to probabilities."""
    recorded = Classifier(memory).export(file, all_encoders=all_encoders)
    names = ", ".join(name for own in recorded["inputs"] for name in own["names"])
    output.say(f"Wrote {file}: from {names} to the probabilities of {len(recorded['labels'])} class(es).")


@app.command()
def share(memory: MemoryPath, copy: Annotated[str, Argument(metavar="COPY", help="A new directory.")]) -> None:
    """Write a copy for others, with only what prediction needs."""
    Classifier(memory).share(copy)
    output.say(f"Wrote {copy}. It gives the same answers, and can't learn.")
