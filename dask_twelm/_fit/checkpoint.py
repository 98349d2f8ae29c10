"""Keep the finished phases of a fit, so that a new driver can take over."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import count
from typing import Any, TypeVar

from .._core.codec import NEWEST_FORMAT, Arrays, decode, encode, reading
from .._layers.hidden import HiddenLayer
from .._layers.registry import own_layer
from .._solvers.objective import Plane
from .._storage.archive import archive_exists, prepare_folder, read_archive, write_archive
from .._storage.locations import Location
from .._storage.migrations import old_settings, upgrade_plane
from .._types import Place

Result = TypeVar("Result")

_FORMAT = "dask-twelm checkpoint"
# These change how long a fit runs or what it says, not what it aims at.
_FREE_SETTINGS = ("checkpoint", "verbose", "max_iter", "tol", "decay", "threshold")


class Checkpoint:
    """A folder with a file for each phase. Without a path it keeps nothing."""

    def __init__(self, path: Place | None = None) -> None:
        self._path = None if path is None else os.fspath(path).rstrip("/")
        self._settings: dict[str, str] = {}
        if self._path is not None:
            prepare_folder(self._path)

    def phase(self, name: str, compute: Callable[[], Result]) -> Result:
        """The stored result of a phase, or else the computed one, now stored."""
        stored = self.read(name)
        if stored is None:
            self.write(name, stored := compute())
        return stored

    def journal(self, name: str) -> _Files | None:
        """A phase that is kept piece by piece, as its tasks finish."""
        return None if self._path is None else _Files(self, name)

    def for_tasks(self, name: str) -> Callable[[str, Callable[[], Result]], Result] | None:
        """`phase`, for pieces that grow with the rows, and so must not pass through the driver."""
        if self._path is None:
            return None
        return partial(_kept_by_worker, Location.of(self._path).url, self._identity(), name)

    def _identity(self) -> str:
        return json.dumps([self.read(name) for name in ("settings", "seed", "data")])

    @property
    def version(self) -> int:
        """The format of the release that began this fit."""
        return self._open("settings")[0]["version"] if self.has("settings") else NEWEST_FORMAT

    def released_defaults(self) -> dict[str, object]:
        """If an earlier release began this fit, what it ran with in place of today's defaults."""
        old = old_settings(self.version)
        stored = _digests(old) | (self.read("settings") or {})
        return {
            name: value for name, value in old.items() if stored.get(name) == _digest(name, value)
        }

    def require_settings(self, estimator: str, parameters: Mapping[str, object]) -> None:
        if self._path is None:
            return
        self._settings = digests = _digests(parameters) | {"the estimator": estimator}
        stored = _digests(old_settings(self.version)) | (self.read("settings") or digests)
        if (other := stored.get("the estimator")) != estimator:
            raise _foreign(f"another estimator, {other}")
        given = own_layer(parameters.get("hidden"))
        if given and self.version < NEWEST_FORMAT and self._could_begin_with(given):
            stored["hidden"] = digests["hidden"]
        if changed := sorted(name for name in digests if stored.get(name) != digests[name]):
            raise _foreign(f"other settings ({', '.join(changed)})")

    def _could_begin_with(self, given: HiddenLayer) -> bool:
        """A layer's digest depends on the format, so an older one is compared with what it left."""
        kept = self.read("layer") or given
        kept = kept[0] if isinstance(kept, tuple) else kept
        first, second = (_digest("hidden", [one.scaling, one.units]) for one in (kept, given))
        return first == second

    def begin(self, seed: int) -> None:
        """Keep the settings that were required, and the seed."""
        self.phase("settings", lambda: self._settings)
        self.phase("seed", lambda: seed)

    def require_data(self, fingerprints: list[Any], name: str = "data") -> None:
        if self.phase(name, lambda: fingerprints) != fingerprints:
            raise _foreign("other data")

    def save_planes(self, planes: Sequence[Plane]) -> None:
        self.write("planes", [plane.state() for plane in planes])

    def restore_planes(self, planes: Sequence[Plane]) -> None:
        for plane, state in zip(planes, self.read("planes") or (), strict=False):
            with reading("The phase 'planes' of the checkpoint"):
                plane.restore(upgrade_plane(*state))
            if self.has("spread-layer"):
                plane.forget_grams()  # They hold pseudo-labels, which may have come out otherwise.

    def has(self, name: str) -> bool:
        return self._path is not None and archive_exists(f"{self._path}/{name}.npz")

    def read(self, name: str) -> Any:
        if not self.has(name):
            return None
        header, arrays = self._open(name)
        with reading(f"The phase {name!r} of the checkpoint"):
            return decode(header["value"], arrays)

    def write(self, name: str, value: object) -> None:
        if self._path is not None:
            arrays: Arrays = {}
            header = {"format": _FORMAT, "version": NEWEST_FORMAT}
            header["value"] = encode(value, name, arrays)
            write_archive(f"{self._path}/{name}.npz", header, arrays)

    def _open(self, name: str) -> tuple[dict, dict]:
        return read_archive(f"{self._path}/{name}.npz", _FORMAT, NEWEST_FORMAT)


class _Files:
    """A list with a file for each item, to which only one driver at a time appends."""

    def __init__(self, checkpoint: Checkpoint, name: str) -> None:
        self._checkpoint, self._name = checkpoint, name
        self._count = next(i for i in count() if not checkpoint.has(f"{name}-{i}"))

    def __iter__(self) -> Iterator[Any]:
        return (self._checkpoint.read(f"{self._name}-{i}") for i in range(self._count))

    def append(self, piece: object) -> None:
        self._checkpoint.write(f"{self._name}-{self._count}", piece)
        self._count += 1


def _kept_by_worker(
    path: str, identity: str, name: str, key: str, compute: Callable[[], Result]
) -> Result:
    """Only the driver must be able to use the folder, so no failure to keep a piece is an error."""
    if checkpoint := _as_seen_from_here(path, identity):
        with suppress(Exception):
            if (kept := checkpoint.read(f"{name}-{key}")) is not None:
                return kept
    result = compute()
    if checkpoint:
        with suppress(Exception):
            checkpoint.write(f"{name}-{key}", result)
    return result


@lru_cache(16)
def _as_seen_from_here(path: str, identity: str) -> Checkpoint | None:
    """On another machine, the same path may lead nowhere, or to another fit's folder."""
    with suppress(Exception):
        if archive_exists(f"{path}/data.npz") and Checkpoint(path)._identity() == identity:
            return Checkpoint(path)
    return None


def _foreign(what: str) -> ValueError:
    return ValueError(
        f"The checkpoint belongs to a fit with {what}. Delete it, or give another path."
    )


def _digests(settings: Mapping[str, object]) -> dict[str, str]:
    return {name: _digest(name, v) for name, v in settings.items() if name not in _FREE_SETTINGS}


def _digest(name: str, value: object) -> str:
    arrays: Arrays = {}
    try:
        text = json.dumps(encode(value, name, arrays)).encode()
    except ValueError:
        raise ValueError(
            f"A checkpoint holds no code, so it cannot keep this {name}. "
            "Use a built-in choice, or drop checkpoint."
        ) from None
    return hashlib.sha256(text + b"".join(a.tobytes() for a in arrays.values())).hexdigest()
