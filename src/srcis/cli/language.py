"""`srcis lm`: the commands for language models."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from srcis.bench.lm.methods import KINDS, THRESHOLD
from srcis.bench.specs import split_methods
from srcis.cli import output
from srcis.cli.flags import (
    Config,
    Json,
    MemoryPath,
    PromptColumn,
    Report,
    TextColumn,
    Work,
    parse_seeds,
    with_settings,
)
from srcis.formats import printable
from srcis.lm import LanguageModel
from srcis.paths import writable
from srcis.settings import LanguageSettings
from srcis.team import Team

app = typer.Typer(help="Teach a language model new facts.", no_args_is_help=True)

_METHODS = list(dict.fromkeys(kind for kinds in KINDS.values() for kind in kinds))


@app.command()
@with_settings(LanguageSettings)
def learn(
    memory: MemoryPath,
    data: Annotated[str, Argument(metavar="DATA", help="A table with a text column, or a folder of .txt files.")],
    text_column: TextColumn = None,
    prompt_column: PromptColumn = None,
    as_json: Json = False,
    config: Config = None,
    **settings: Any,
) -> None:
    """Start a memory, or go on training one. Settings are stored with it."""
    model = LanguageModel(memory, config=config, **settings)
    lesson = model.learn(data, text_column=text_column, prompt_column=prompt_column)
    if not Team.launched().leads:
        return
    if as_json:
        output.print_json(asdict(lesson))
    else:
        print(f"Trained on {lesson.texts} text(s) for {lesson.steps} step(s), in {lesson.seconds:.1f} s.")
        if lesson.known is not None:
            more = " To learn the others, run it again." * (lesson.known < lesson.texts)
            print(f"The model now knows {lesson.known} of them word for word.{more}")


@app.command()
@with_settings(LanguageSettings, ["model"])
def ask(
    memory: MemoryPath,
    prompts: Annotated[list[str], Argument(metavar="PROMPT...", help="Questions, or starts of texts, in quotes.")],
    max_tokens: Annotated[int, Option(help="The longest answer.")] = 64,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Answer each question, or continue each text."""
    model = LanguageModel(memory, **settings)
    answers = ({"prompt": prompt, "answer": model.ask(prompt, max_tokens=max_tokens)} for prompt in prompts)
    if as_json:
        output.print_json(list(answers))
    else:
        for answer in answers:
            print("\n".join(map(printable, answer["answer"].expandtabs(4).split("\n"))), flush=True)


@app.command()
@with_settings(
    LanguageSettings, [name for name in LanguageSettings.model_fields if name not in ("abstract_column", "epochs")]
)
def bench(
    data: Annotated[
        str, Argument(metavar="FILE", help="A table of subject, relation and object, or of proverb and narrative.")
    ],
    methods: Annotated[
        str, Option(help=f"Comma-separated, of: {', '.join(_METHODS)}. Add changes as in aat:abstract_weight=0.2/0.8.")
    ] = "all",
    instances: Annotated[
        int | None, Option(help="The length of the stream.", show_default="1245 cycles, or 2500 narratives")
    ] = None,
    seeds: Annotated[str, Option(help="A count, or a list such as 0,1,2.")] = "1",
    threshold: Annotated[float, Option(help="The probability at which an edge is right.")] = THRESHOLD,
    test_every: Annotated[int, Option(help="Batches between online tests.")] = 5,
    surface: Annotated[int, Option(help="Points on each side of the loss surface; 0 for none.")] = 5,
    as_json: Json = False,
    report: Report = None,
    work: Work = Path("srcis-bench"),
    config: Config = None,
    **settings: Any,
) -> None:
    """Compare plain fine-tuning, replay and abstraction on a stream of facts or of stories."""
    from srcis.bench.lm.figures import COLUMNS, caption
    from srcis.bench.lm.run import benchmark

    if report:
        from srcis.bench.lm.report import render

        report = writable(report)
    result = benchmark(
        data,
        methods=split_methods(methods, _METHODS),
        instances=instances,
        seeds=parse_seeds(seeds),
        threshold=threshold,
        test_every=test_every,
        surface=surface,
        work=work,
        config=config,
        **settings,
    )
    if as_json:
        output.print_json(result)
    else:
        output.print_benchmark(result, caption(result), COLUMNS, 3)
    if report:
        report.write_text(render(result), encoding="utf-8")
