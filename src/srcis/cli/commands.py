"""The commands and their arguments."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option
from typer.core import TyperGroup

from srcis.bench.figures import COLUMNS, caption
from srcis.bench.methods import KINDS, USUAL, Evaluate
from srcis.bench.specs import split_methods
from srcis.classifier import Classifier
from srcis.cli import care, language, output
from srcis.cli.flags import (
    ANSWERING,
    Config,
    Data,
    Json,
    LabelColumn,
    MemoryPath,
    PromptColumn,
    Report,
    TextColumn,
    Work,
    parse_seeds,
    with_settings,
)
from srcis.errors import DataError, OtherKindError, SettingsError
from srcis.formats import as_data
from srcis.lm import LanguageModel
from srcis.paths import user_path, writable
from srcis.settings import Settings
from srcis.settings.abstraction import FINDERS, NER_MODEL, PLACEHOLDERS
from srcis.team import Team


class _Commands(TyperGroup):
    def parse_args(self, context: Any, arguments: list[str]) -> list[str]:
        return super().parse_args(context, arguments or ["--help"])

    def format_help(self, *arguments: Any, **keywords: Any) -> None:
        self.rich_markup_mode = None  # Loading rich for a list of commands would take a third of the time.
        super().format_help(*arguments, **keywords)


app = typer.Typer(
    cls=_Commands,
    context_settings={"max_content_width": 120},
    help="A classifier that keeps learning new classes without keeping the data.",
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(care.app)
app.add_typer(language.app, name="lm")

Fast = Annotated[bool, Option("--fast", help="Never take a second look at a hard case.")]

SkipUnreadable = Annotated[bool, Option("--skip-unreadable", help="Name images that can't be read, and go on.")]


@app.command()
@with_settings(Settings)
def learn(
    memory: MemoryPath,
    data: Data,
    text_column: TextColumn = None,
    label_column: LabelColumn = None,
    skip_unreadable: SkipUnreadable = False,
    config: Config = None,
    **settings: Any,
) -> None:
    """Start a memory, or add classes and examples to one. Settings are stored with it."""
    classifier = Classifier(memory, config=config, **settings)
    lesson = classifier.learn(data, text_column=text_column, label_column=label_column, skip_unreadable=skip_unreadable)
    if Team.launched().leads:
        output.print_lesson(lesson, classifier.info())


@app.command()
@with_settings(Settings, ANSWERING)
def predict(
    memory: MemoryPath,
    inputs: Annotated[
        list[str] | None, Argument(metavar="INPUT...", help="Images or .txt files, folders of them, or tables.")
    ] = None,
    text: Annotated[list[str] | None, Option(help="A text to classify. Give it as often as you like.")] = None,
    text_column: TextColumn = None,
    form: Annotated[Literal["table", "csv", "jsonl"], Option("--format", help="How to print the answers.")] = "table",
    fast: Fast = False,
    skip_unreadable: SkipUnreadable = False,
    config: Config = None,
    **settings: Any,
) -> None:
    """Classify images or texts."""
    classifier = Classifier(memory, config=config, **settings)
    if not classifier.classes:
        classifier.info()  # Raises: there is no memory.
    of_texts = classifier.settings.inputs == "texts"
    if text and not of_texts:
        raise DataError("This memory is for images, so it takes no --text. Name image files.")
    if not inputs and not text:
        raise DataError(f"There is nothing to classify. Name files or folders{', or give --text' * of_texts}.")
    if of_texts and (absent := [name for name in inputs or () if not os.path.exists(user_path(name))]):
        raise DataError(f"'{absent[0]}' does not exist. Check the path, or put --text before a text.")
    given = [*(map(Path, inputs or ()) if of_texts else inputs or ()), *(text or ())]
    predictions = classifier.stream(given, fast=fast, text_column=text_column, skip_unreadable=skip_unreadable)
    output.print_predictions(predictions, form)


@app.command()
@with_settings(Settings, ANSWERING)
def evaluate(
    memory: MemoryPath,
    data: Data,
    text_column: TextColumn = None,
    label_column: LabelColumn = None,
    as_json: Json = False,
    report: Report = None,
    fast: Fast = False,
    skip_unreadable: SkipUnreadable = False,
    config: Config = None,
    **settings: Any,
) -> None:
    """Measure accuracy on labelled images or texts."""
    classifier = Classifier(memory, config=config, **settings)
    result = classifier.evaluate(
        data,
        fast=fast,
        text_column=text_column,
        label_column=label_column,
        report=report,
        skip_unreadable=skip_unreadable,
    )
    if not Team.launched().leads:
        return
    if as_json:
        output.print_json(as_data(result))
    else:
        output.print_evaluation(result, classifier.settings.inputs)


@app.command()
def info(
    memory: MemoryPath,
    as_json: Json = False,
    scenarios: Annotated[bool, Option("--scenarios", help="Show the stored descriptions of images.")] = False,
) -> None:
    """Show what a memory holds."""
    try:
        content = Classifier(memory).info()
    except OtherKindError:
        content = LanguageModel(memory).info()
    if as_json:
        output.print_json(content)
    elif content["kind"] == "language model":
        output.print_language_info(content)
    elif scenarios:
        output.print_scenarios(content["scenarios"])
    else:
        output.print_info(content)


@app.command()
@with_settings(Settings, ["backbone"])
def demo(fast: Fast = False, **settings: Any) -> None:
    """Learn handwritten digits in two rounds, and see what is remembered. Needs no data of your own."""
    from srcis import Models
    from srcis.demo import demo

    for line in demo(Models(), settings["backbone"], fast=fast):
        print(line, flush=True)


@app.command()
@with_settings(Settings, [name for name in Settings.model_fields if name != "recipe"])
def bench(
    data: Annotated[
        str, Argument(metavar="DATA", help="A folder with train and test data, or CIFAR-100, ImageNet-R or DomainNet.")
    ],
    methods: Annotated[
        str, Option(help=f"Comma-separated, of: {', '.join(KINDS)}, all. Add changes as in paper:period=2/3/5.")
    ] = ",".join(USUAL),
    tasks: Annotated[int | None, Option(help="Number of tasks.", show_default="10; DomainNet: 5")] = None,
    shots: Annotated[int | None, Option(help="Train on the first examples of each class; the paper uses 20.")] = None,
    classes: Annotated[int | None, Option(help="Use only so many classes.")] = None,
    seeds: Annotated[
        str | None, Option(help="A count, or a list such as 0,1,2.", show_default="1; the paper's data sets: 5")
    ] = None,
    evaluate: Annotated[
        Evaluate, Option(help="Test after every task (slow path at the end only, or throughout), or after the last.")
    ] = "matrix",
    text_column: TextColumn = None,
    label_column: LabelColumn = None,
    fast: Fast = False,
    as_json: Json = False,
    report: Report = None,
    work: Work = Path("srcis-bench"),
    config: Config = None,
    **settings: Any,
) -> None:
    """Compare methods on a stream of tasks. `--generator real` replays real images, as an upper bound."""
    from srcis.bench.run import benchmark

    if report:
        from srcis.bench.report import render

        report = writable(report)
    result = benchmark(
        data,
        methods=split_methods(methods, KINDS),
        tasks=tasks,
        shots=shots,
        classes=classes,
        seeds=None if seeds is None else parse_seeds(seeds),
        evaluate=evaluate,
        text_column=text_column,
        label_column=label_column,
        fast=fast,
        work=work,
        config=config,
        **settings,
    )
    if as_json:
        output.print_json(result)
    else:
        output.print_benchmark(result, caption(result), COLUMNS, 5)
    if report:
        report.write_text(render(result), encoding="utf-8")


@app.command()
def abstract(
    file: Annotated[Path, Argument(metavar="FILE", help="A CSV, TSV, JSON Lines or xlsx table, or a folder of .txt.")],
    text_column: TextColumn = None,
    prompt_column: PromptColumn = None,
    find: Annotated[
        str | None,
        Option(help=f"What to mask, comma-separated, of: {', '.join(FINDERS)}.", show_default="given, or else ner"),
    ] = None,
    placeholder: Annotated[str, Option(help=f"One of: {', '.join(PLACEHOLDERS)}.")] = "entity",
    column: Annotated[str | None, Option(help="Take the abstraction from this column, and mask nothing.")] = None,
    ner: Annotated[str, Option(help="The entity model, by name or folder.")] = NER_MODEL,
    seed: Annotated[int, Option(help="Seed of the random placeholders.")] = 0,
    limit: Annotated[int | None, Option(min=1, help="Only the first so many texts.")] = None,
    to: Annotated[Path | None, Option("--output", help="Write a new .jsonl file with an `abstract` column.")] = None,
) -> None:
    """Show each text beside its abstraction, to check it before training."""
    from srcis.aat.abstraction import Column, Masking
    from srcis.aat.review import abstracted, write_rows
    from srcis.data.texts import read_texts

    if column and (find or placeholder != "entity"):
        raise SettingsError("--column takes the place of masking. Leave out --find and --placeholder.")
    abstraction = Column(column) if column else Masking(find, placeholder, ner=ner, seed=seed)
    pairs = abstracted(
        read_texts(file, text_column, {column: "--column"} if column else {}, prompt_column)[:limit], abstraction
    )
    if to:
        print(f"Wrote {write_rows(pairs, to)} text(s) to {to}.")
    else:
        output.print_abstractions([(text.whole, version.whole) for text, version in pairs])
