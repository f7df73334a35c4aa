"""Results on standard output, for people and for programs."""

import csv
import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from srcis.bench.figures import Column, table_rows
from srcis.cli import printable
from srcis.errors import some_of
from srcis.progress import console
from srcis.results import Evaluation, Lesson, Prediction

_WEAKEST = 10
_END = 60


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], leading: int = 0) -> None:
    from rich.console import Console
    from rich.table import Table

    table = Table(box=None, pad_edge=False, padding=(0, 1, leading, 1))
    for title in header:
        table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 10_000).print(table)


def print_predictions(predictions: Iterable[Prediction], form: str) -> None:
    """CSV and JSON Lines are written as the answers come, unless they would cross the progress bar."""
    if sys.stdout.isatty() and console().is_terminal:
        predictions = list(predictions)
    if form == "jsonl":
        for prediction in predictions:
            row = {"input": prediction.input, **vars(prediction)}
            row["alternatives"] = [alternative._asdict() for alternative in prediction.alternatives]
            print(json.dumps(row), flush=True)
    elif form == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        for index, p in enumerate(predictions):
            if not index:
                writer.writerow(["input", "label", "confidence", "route", "unknown", "alternatives"])
            cells = [
                p.input,
                p.label,
                str(p.confidence),
                p.route,
                str(p.unknown).lower(),
                _runners_up(p, None),
            ]
            writer.writerow(map(_not_a_formula, cells))
    else:
        rows = [
            (
                _shortened(p.input),
                p.label + " (unknown?)" * p.unknown,
                f"{p.confidence:.1%}",
                p.route,
                _runners_up(p, 2),
            )
            for p in predictions
        ]
        print_table(["input", "label", "confidence", "route", "alternatives"], rows)


def _shortened(text: str) -> str:
    """Keeps both ends, so that a file is still told by its name."""
    return text if len(text) <= 2 * _END + 1 else f"{text[:_END]}…{text[-_END:]}"


def _runners_up(prediction: Prediction, most: int | None) -> str:
    return "; ".join(f"{label} {confidence:.1%}" for label, confidence in prediction.alternatives[:most])


def _not_a_formula(cell: str) -> str:
    """A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first."""
    cell = printable(cell)
    return f"'{cell}" if re.match(r"\s*[=+@-]", cell) and not re.fullmatch(r"-\d+(\.\d+)?", cell) else cell


def print_lesson(lesson: Lesson, info: dict[str, Any]) -> None:
    found, classes, unit = lesson.findings, len(info["classes"]), info["settings"]["inputs"][:-1]
    lines = [f"Learned {lesson.examples} {unit}(s) in {lesson.seconds:.1f} s. The memory has {classes} class(es)."]
    if lesson.skipped:
        lines.append(f"Skipped {lesson.skipped} that it had learned before.")
    for title, names in (("New classes", lesson.new_classes), ("More examples of", lesson.extended_classes)):
        if names:
            lines.append(f"{title}: {some_of(names, 12)}")
    if found.accuracy is not None:
        lines.append(f"Tested {found.examples} of them as if they were new: {found.accuracy:.0%} got the right class.")
    if found.confusions:
        pairs = [f"{label} for {other} ({share:.0%})" for label, other, share in found.confusions]
        lines.append(f"Often mistaken: {some_of(pairs)}. More examples of those may help.")
    if trial := found.adapter:
        lines.append(
            f"Tried an adapter for the new classes. On {trial.examples} {unit}(s) that it had not seen, the share "
            f"right went from {trial.before:.0%} to {trial.after:.0%}, so it was "
            + ("kept. It can't spoil the answers for earlier classes." if trial.accepted else "dropped.")
        )
    if found.auditions:
        lines.append(f"Tested the multimodal model on {found.auditions} hard case(s).")
    print("\n".join(map(printable, [*lines, _steps(info["steps"])])))


def _steps(steps: dict[str, Any]) -> str:
    views = [f"{name} ({share:.0%})" for name, share in steps["views"].items()] * (
        list(steps["views"]) != [steps["first"]]
    )
    others = {"names": "class names", "adapters": f"{steps['adapters']} adapter(s)", "reasoner": "the multimodal model"}
    slow = ", ".join(views + [words for step, words in others.items() if steps[step]])
    return f"{steps['first']} answers first." + f" Hard cases go to: {slow}." * bool(slow)


def print_evaluation(result: Evaluation, inputs: str) -> None:
    print(f"Accuracy: {result.accuracy:.1%} of {result.examples} {inputs[:-1]}(s), in {result.seconds:.1f} s")
    if result.slow_share:
        print(f"Fast path alone: {result.fast_accuracy:.1%}")
        print(
            f"Escalated: {result.slow_share:.1%}. Accuracy on those: {result.slow_accuracy_before:.1%} before, "
            f"{result.slow_accuracy_after:.1%} after"
        )
    print(f"Expected calibration error: {result.ece:.1%}")
    weakest = sorted((accuracy, label) for label, accuracy in result.per_class.items() if accuracy < 1)[:_WEAKEST]
    if weakest:
        print()
        print_table(["weakest classes", "accuracy"], [(label, f"{accuracy:.1%}") for accuracy, label in weakest])


def print_info(info: dict[str, Any]) -> None:
    adapters, classes = info["adapters"], info["classes"]
    print(f"{len(classes)} class(es) from {sum(classes.values())} example(s), in {info['lessons']} lesson(s)")
    print(f"Recipe: {info['settings']['recipe']}, for {info['settings']['inputs']}")
    for encoder in info["encoders"]:
        print(printable(f"Encoder: {encoder['name']} at {encoder['revision'][:19]}"))
    print(printable(_steps(info["steps"])))
    if info["stored_texts"]:
        print(f"Stored texts: {info['stored_texts']}")
    if adapters["long_term"]:
        print(f"Adapters: {adapters['short_term']} short-term, {adapters['long_term']} long-term")
    print(f"Size: {info['bytes'] / 1e6:.1f} MB, format {info['format_version']}\n")
    print_table(["class", "examples"], sorted(classes.items()))


def print_language_info(info: dict[str, Any]) -> None:
    settings = info["settings"]
    print(f"{info['texts']} text(s) learned, in {info['lessons']} lesson(s) and {info['steps']} step(s)")
    print(printable(f"Language model: {settings['model']} at {info['model']['revision'][:19]}"))
    print(f"Tuning: {settings['tuning']}\nStored texts: {info['stored_texts']}")
    print(f"Size: {info['bytes'] / 1e6:.1f} MB, format {info['format_version']}")


def print_scenarios(scenarios: dict[str, list[str]]) -> None:
    if scenarios:
        print_table(
            ["class", "description"],
            [(label, text) for label in sorted(scenarios) for text in scenarios[label]],
        )
    else:
        print("This memory has no scenario descriptions. The paper recipe writes them.")


def print_benchmark(result: dict[str, Any], caption: str, columns: Mapping[str, Column], across: int) -> None:
    """In tables of `across` columns, so that each fits a terminal."""
    print(printable(caption))
    keys = list(columns)
    for start in range(0, len(keys), across):
        some = {key: columns[key] for key in keys[start : start + across]}
        print()
        print_table(["method", *(column.title for column in some.values())], table_rows(result, some))


def print_abstractions(pairs: Sequence[tuple[str, str]]) -> None:
    """In two wrapped columns on a terminal, and otherwise as two lines for each text."""
    if sys.stdout.isatty():
        print_table(["text", "abstraction"], pairs, leading=1)
    else:
        print("\n\n".join(f"{printable(text)}\n{printable(version)}" for text, version in pairs))
