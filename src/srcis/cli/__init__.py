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


def main() -> None:
    # Importing torch and transformers makes a million objects that live to the end. Looking through them for
    # garbage, again and again and once more at exit, costs over a second.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)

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
