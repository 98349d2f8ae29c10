"""The `dask-twelm` command: its results go to stdout, and whatever goes wrong is one line."""

from __future__ import annotations

import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import click

from .commands import commands


def main(arguments: Sequence[str] | None = None) -> None:
    # Batch systems end a job with SIGTERM: it should tidy up as it does after Ctrl-C.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say(f"Warning: {message}")
            commands.main(arguments, prog_name="dask-twelm", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except click.Abort:
        _fail("Interrupted.", 130)
    except Exception as error:
        if os.environ.get("DASK_TWELM_TRACEBACK"):
            raise
        _fail(_describe(error).replace("overwrite=True", "--overwrite"), 1)
    finally:
        signal.signal(signal.SIGTERM, previous)


def _describe(error: Exception) -> str:
    message = " ".join([str(error), *getattr(error, "__notes__", ())]).strip()
    if isinstance(error, MemoryError):
        return f"Out of memory. {message or 'Check the shape and the chunks of the data.'}"
    if message and isinstance(error, ValueError | TypeError | OSError | ImportError):
        return message
    return f"{type(error).__name__}: {message} (DASK_TWELM_TRACEBACK=1 shows more)"


def _fail(message: str, status: int) -> NoReturn:
    _say(f"Error: {message}")
    sys.exit(status)


def _say(message: str) -> None:
    click.echo(" ".join(message.split()), err=True)
