"""What a fit tells its user: progress, and warnings."""

from __future__ import annotations

import inspect
import logging
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

logger = logging.getLogger("dask_twelm")

_SECONDS_BETWEEN_LINES = 10.0


class Progress:
    """Bars in a terminal or a notebook, plain lines elsewhere, and nothing unless `verbose`."""

    def __init__(self, verbose: bool | int = False) -> None:
        self.verbose = bool(verbose)

    def say(self, message: str) -> None:
        logger.info(message)
        if self.verbose:
            print(message, file=sys.stderr, flush=True)

    @contextmanager
    def phase(self, name: str, n_blocks: int = 0) -> Iterator[Callable[[], object]]:
        """Time a phase; the caller calls what is yielded once for each finished block."""
        started = time.perf_counter()
        if not (self.verbose and n_blocks):
            yield lambda: None
        elif sys.stderr.isatty() or "ipykernel" in sys.modules:
            from tqdm.auto import tqdm

            with tqdm(total=n_blocks, desc=name, unit="block", leave=False) as bar:
                yield bar.update
        else:
            yield _Lines(name, n_blocks).update
        seconds = time.perf_counter() - started
        logger.debug("%s took %.3f s", name, seconds, extra={"phase": name, "seconds": seconds})


class _Lines:
    """A progress bar for log files: a line now and then, and one at the end."""

    def __init__(self, name: str, total: int) -> None:
        self.name, self.total, self.done = name, total, 0
        self.started = self.shown = time.perf_counter()

    def update(self) -> None:
        self.done += 1
        now = time.perf_counter()
        if self.done < self.total and now - self.shown < _SECONDS_BETWEEN_LINES:
            return
        self.shown, spent = now, now - self.started
        left = spent * (self.total - self.done) / self.done
        line = f"{self.name}: {self.done}/{self.total} blocks in {spent:.1f} s"
        print(line + (f", {left:.0f} s left" if left else ""), file=sys.stderr, flush=True)


# scikit-learn and contextlib wrap some of our methods, so their frames are not the caller's either.
_NOT_THE_CALLER = ("dask_twelm", "sklearn", "contextlib")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _NOT_THE_CALLER:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
