"""Results on standard output, for people and for programs."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from srcis.bench.figures import Column, table_rows
from srcis.errors import some_of
from srcis.formats import as_data, printable, runners_up, write_csv
from srcis.progress import console
from srcis.results import Evaluation, Lesson, Prediction, Relabelling

_WEAKEST, _SUSPECTS, _CHANGES = 10, 20, 10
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


def say(*lines: str) -> None:
    print("\n".join(map(printable, lines)))


def print_predictions(predictions: Iterable[Prediction], form: str) -> None:
    """CSV and JSON Lines are written as the answers come, unless they would cross the progress bar."""
    if form != "table" and not (sys.stdout.isatty() and console().is_terminal):
        return _print_predictions(predictions, form)
    gathered: list[Prediction] = []
    try:
        gathered += predictions
    finally:  # An image that can't be read does not cost the answers for the others.
        if gathered:
            _print_predictions(gathered, form)


def _print_predictions(predictions: Iterable[Prediction], form: str) -> None:
    if form == "jsonl":
        for prediction in predictions:
            print(json.dumps({"input": prediction.input, **as_data(prediction)}), flush=True)
    elif form == "csv":
        write_csv(predictions, sys.stdout)
    else:
        rows = [
            (_shortened(p.input), p.label + " (unknown?)" * p.unknown, f"{p.confidence:.1%}", p.route, runners_up(p, 2))
            for p in predictions
        ]
        print_table(["input", "label", "confidence", "route", "alternatives"], rows)


def _shortened(text: str) -> str:
    """Keeps both ends, so that a file is still told by its name."""
    return text if len(text) <= 2 * _END + 1 else f"{text[:_END]}…{text[-_END:]}"


def print_lesson(lesson: Lesson, info: dict[str, Any]) -> None:
    found, classes, unit = lesson.findings, len(info["classes"]), info["settings"]["inputs"][:-1]
    lines = [f"Learned {lesson.examples} {unit}(s) in {lesson.seconds:.1f} s. The memory has {classes} class(es)."]
    if lesson.skipped:
        lines.append(f"Skipped {lesson.skipped} that it had learned before.")
    if lesson.unreadable:
        lines.append(f"NOT learned, because they can't be read: {some_of(lesson.unreadable, 20)}")
    for title, names in (("New classes", lesson.new_classes), ("More examples of", lesson.extended_classes)):
        if names:
            lines.append(f"{title}: {some_of(names, 12)}")
    if found.accuracy is not None:
        lines.append(f"Tested {found.examples} of them as if they were new: {found.accuracy:.0%} got the right class.")
    if found.confusions:
        pairs = [
            f"{label} for {'' if other in lesson.new_classes else 'the earlier '}{other} ({share:.0%})"
            for label, other, share in found.confusions
        ]
        lines.append(f"Often mistaken: {some_of(pairs)}. More examples of those may help.")
    if found.suspects:
        lines.append(f"{len(found.suspects)} may be mislabelled. If so, `srcis relabel` moves them:")
        lines += [
            f"  {_shortened(s.input)}: labelled {s.label}, looks like {s.likelier} ({s.confidence:.0%})"
            for s in found.suspects[:_SUSPECTS]
        ]
        lines += [f"  and {len(found.suspects) - _SUSPECTS} more"] * (len(found.suspects) > _SUSPECTS)
    if trial := found.adapter:
        lines.append(
            f"Tried an adapter for the new classes. On {trial.examples} {unit}(s) that it had not seen, the share "
            f"right went from {trial.before:.0%} to {trial.after:.0%}, so it was "
            + ("kept. It can't spoil the answers for earlier classes." if trial.accepted else "dropped.")
        )
    if found.auditions:
        lines.append(f"Tested the multimodal model on {found.auditions} hard case(s).")
    say(*lines, _steps(info["steps"]))


def _some(inputs: Sequence[str]) -> str:
    return some_of(list(map(_shortened, inputs)))


def print_relabelling(outcome: Relabelling) -> None:
    lines = [f"Moved {outcome.moved} example(s). {outcome.unchanged} had the right label already."]
    if outcome.unseen:
        lines.append(f"Left out {len(outcome.unseen)} that it has never learned: {_some(outcome.unseen)}. Use `learn`.")
    for title, names in (("New classes", outcome.new_classes), ("Left empty, and gone", outcome.emptied_classes)):
        if names:
            lines.append(f"{title}: {some_of(names, 12)}")
    say(*lines)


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
    print(f"Size: {info['bytes'] / 1e6:.1f} MB, format {info['format_version']}")
    print("This is a copy for sharing, which only predicts.\n" * info["for_sharing"])
    print_table(["class", "examples"], sorted(classes.items()))
    print()
    changes = [(change["time"], change["action"], change["details"]) for change in info["history"][-_CHANGES:]]
    print_table(["when", "change", ""], changes)
    if info["can_undo"]:
        print("`srcis undo` takes back the last one.")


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
