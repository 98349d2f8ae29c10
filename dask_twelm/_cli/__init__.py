"""The `dask-twelm` command. Its modules import the library late, so that --help is instant."""

from __future__ import annotations

import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import click

from .convert import convert
from .explain import explain
from .models import export, fit, info
from .predict import predict, score, suggest, suspects
from .update import update

_USER_ERRORS = (ValueError, TypeError, OSError, ImportError)


@click.group(
    commands=[convert, fit, update, predict, score, explain, suggest, suspects, export, info],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="dask-twelm")
def commands() -> None:
    """Train and apply twin extreme learning machines on tables and stores of any size."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. Whatever goes wrong becomes one line on stderr and a non-zero exit."""
    # Batch systems end a job with SIGTERM: it should tidy up as it does after Ctrl-C.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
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
    if message and isinstance(error, _USER_ERRORS):
        return message
    return f"{type(error).__name__}: {message} (DASK_TWELM_TRACEBACK=1 shows more)"


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    click.echo(f"Warning: {_one_line(message)}", err=True)


def _fail(message: str, status: int) -> NoReturn:
    click.echo(f"Error: {_one_line(message)}", err=True)
    sys.exit(status)


def _one_line(message: object) -> str:
    return " ".join(str(message).split())
