"""Keep the finished phases of a fit, so that a new driver can take over."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import fsspec
from fsspec.implementations.local import LocalFileSystem

from .._io.archive import read_archive, write_archive
from .._solvers.objective import Plane
from .._types import Place
from .encoding import Arrays, decode, encode

Result = TypeVar("Result")

_FORMAT, _VERSION = "dask-twelm checkpoint", 1
# These change how long a fit runs or what it says, not what it aims at.
_FREE_SETTINGS = ("checkpoint", "verbose", "max_iter", "tol")
_PLANE_STATE = ("coef", "own_gram", "active_gram", "gram_coef", "gram_share")


class Checkpoint:
    """A folder with a file for each phase. Without a path it keeps nothing."""

    def __init__(self, path: Place | None = None) -> None:
        self._path = None if path is None else os.fspath(path).rstrip("/")
        self._settings: dict[str, str] = {}
        if self._path is not None:
            filesystem, folder = fsspec.url_to_fs(self._path)
            if filesystem.isfile(folder):
                raise ValueError(f"checkpoint must be a folder, but {folder} is a file.")
            if isinstance(filesystem, LocalFileSystem):
                filesystem.makedirs(folder, exist_ok=True)

    def phase(self, name: str, compute: Callable[[], Result]) -> Result:
        """The stored result of a phase, or else the computed one, now stored."""
        stored = self.read(name)
        if stored is None:
            self.write(name, stored := compute())
        return stored

    def require_settings(self, model: Any) -> None:
        if self._path is not None:
            self._settings = hashes = _digests(model)
            stored = self.read("settings") or hashes
            if changed := sorted(k for k in hashes if stored.get(k) != hashes[k]):
                raise self._foreign(f"settings ({', '.join(changed)})")

    def begin(self, seed: int) -> None:
        """Keep the settings that were required, and the seed."""
        self.phase("settings", lambda: self._settings)
        self.phase("seed", lambda: seed)

    def require_data(self, fingerprints: list[Any], name: str = "data") -> None:
        if self.phase(name, lambda: fingerprints) != fingerprints:
            raise self._foreign("data")

    def save_planes(self, planes: Sequence[Plane]) -> None:
        self.write("planes", [[getattr(p, name) for name in _PLANE_STATE] for p in planes])

    def restore_planes(self, planes: Sequence[Plane]) -> None:
        for plane, state in zip(planes, self.read("planes") or (), strict=False):
            vars(plane).update(zip(_PLANE_STATE, state, strict=True))

    def has(self, name: str) -> bool:
        if self._path is None:
            return False
        filesystem, file = fsspec.url_to_fs(f"{self._path}/{name}.npz")
        return bool(filesystem.exists(file))

    def read(self, name: str) -> Any:
        if not self.has(name):
            return None
        header, arrays = read_archive(f"{self._path}/{name}.npz", _FORMAT, _VERSION)
        return decode(header["value"], arrays)

    def write(self, name: str, value: Any) -> None:
        if self._path is not None:
            arrays: Arrays = {}
            header = {"format": _FORMAT, "version": _VERSION, "value": encode(value, name, arrays)}
            write_archive(f"{self._path}/{name}.npz", header, arrays)

    def _foreign(self, what: str) -> ValueError:
        return ValueError(
            f"The checkpoint belongs to a fit with other {what}. Delete it, or give another path."
        )


def _digests(model: Any) -> dict[str, str]:
    settings = model.get_params(deep=False).items()
    digests = {name: _digest(name, v) for name, v in settings if name not in _FREE_SETTINGS}
    return digests | {"the estimator": type(model).__name__}


def _digest(name: str, value: Any) -> str:
    arrays: Arrays = {}
    try:
        text = json.dumps(encode(value, name, arrays)).encode()
    except ValueError:
        raise ValueError(
            f"A checkpoint holds no code, so it cannot keep this {name}. "
            "Use a built-in choice, or drop checkpoint."
        ) from None
    return hashlib.sha256(text + b"".join(a.tobytes() for a in arrays.values())).hexdigest()
