"""The `srcis` command: parse, call, print."""

import atexit
import gc
import io
import logging
import os
import sys

from srcis.errors import SrcisError
from srcis.formats import printable
from srcis.progress import console, log
from srcis.team import Team


class _ToConsole(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        console().print(printable(record.getMessage()))


def run() -> None:
    """`main`, as a process of its own.

    Importing torch and transformers makes a million objects that live to the end. Looking through them for garbage
    again and again costs about a second, and so does taking them apart at exit.
    """
    statuses: list[int] = []

    @atexit.register  # As the first, it runs after the libraries' own.
    def leave() -> None:
        for status in statuses:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status)

    gc.set_threshold(200_000)
    try:
        main()
    except SystemExit as stop:
        statuses += [stop.code] if isinstance(stop.code, int) else []
        raise


def main() -> None:
    from srcis.cli.commands import app

    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if isinstance(sys.stdout, io.TextIOWrapper):  # A label may have letters that the terminal lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    log.handlers, log.propagate = [_ToConsole()], False
    log.setLevel(logging.INFO if Team.launched().leads else logging.ERROR)
    try:
        app()
    except SrcisError as error:
        log.error(f"Error: {error}")
        sys.exit(2)
