"""An image cube in a Zarr store as the input of a command, and maps on its grid as the output."""

from __future__ import annotations

import json
from collections.abc import Mapping
from functools import partial
from typing import NoReturn

import click
import numpy as np

from .._passes.runner import active_client, watching
from .._storage.drafts import Draft, drafting
from .._storage.locations import Location
from .._storage.store import Store
from .._tables.cubes import Cube, labeled_pixels, pixels_like
from .._tables.table import Table
from .._types import Column
from .inputs import Expected, Selection


def holds_cube(store: Store, selection: Selection) -> bool:
    """Whether xarray wrote the store, and the features are other than one array of rows."""
    chosen = selection.features or ("X",)
    if len(chosen) == 1 and store.has(chosen[0]) and store.stored(chosen[0]).ndim <= 2:
        return False
    arrays = [] if store.is_ours() else [store.stored(name) for name in store.names()]
    return any(
        getattr(array.metadata, "dimension_names", None) or "_ARRAY_DIMENSIONS" in array.attrs
        for array in arrays
        if array.ndim > 1
    )


class CubeInput:
    """It has the methods of a `StoreInput`. The rows are pixels, in an order of our own."""

    def __init__(self, store: Store) -> None:
        try:
            import xarray
        except ImportError:
            raise ValueError(f"{store.location} holds a cube. Install xarray to read it.") from None
        root, self.location = store.root, store.location
        self.scene = xarray.open_zarr(
            root.store, root.path or None, consolidated=False, decode_coords="all"
        )

    def has(self, name: str) -> bool:
        return name in self.scene.data_vars

    def to_fit(
        self, selection: Selection, *_: object, **__: object
    ) -> tuple[Table, dict[str, Column]]:
        return labeled_pixels(*self._chosen(selection))

    def to_apply(
        self, selection: Selection, expected: Expected, *, staged: bool = False
    ) -> tuple[Table, dict[str, Column]]:
        (cube, maps), names = self._chosen(selection), expected.names or None
        if maps:
            return labeled_pixels(cube, maps, names)
        return pixels_like(cube, names, len(expected.kinds)), {}

    def to_store(self, *_: object) -> NoReturn:
        raise click.UsageError(
            f"{self.location} is a cube, which only fit, predict and score take."
        )

    blocks = to_store

    def write(
        self, maps: Mapping[str, Cube], keep: tuple[str, ...], target: Location, overwrite: bool
    ) -> None:
        """The store comes to its place whole or not at all."""
        output = self._variables(keep).assign(maps).drop_encoding()
        with drafting(target, overwrite) as draft, watching(active_client()):
            # xarray replaces the group's attributes, by which a draft is known as ours.
            output.attrs = json.loads(draft.metadata())["attributes"]
            for name, values in maps.items():
                output[name].data = values.data.map_blocks(
                    partial(_reaching, draft), meta=values.data
                )
            # Zarr needs chunks of one size, and a chunk that it omits could as well be lost.
            sizes = {dim: max(c) for m in maps.values() for dim, c in m.chunksizes.items()}
            options = {"mode": "a", "consolidated": False, "write_empty_chunks": True}
            output.chunk(sizes).to_zarr(draft.location.store(), **options)
            draft.finish(list(output), {})

    def _chosen(self, selection: Selection) -> tuple[Cube, dict[str, Cube]]:
        beside = self._variables((*selection.columns.values(), *selection.drop))
        cube = self._variables(selection.features) if selection.features else self.scene
        maps = {role: beside[name] for role, name in selection.columns.items()}
        return cube.drop_vars(list(beside), errors="ignore"), maps

    def _variables(self, names: tuple[str, ...]) -> Cube:
        if absent := [name for name in names if not self.has(name)]:
            raise ValueError(
                f"{self.location} has no variable {absent[0]!r}; it has {list(self.scene)}. "
                "Check the names of --labels and the other options."
            )
        return self.scene[list(names)]


def _reaching(draft: Draft, block: np.ndarray) -> np.ndarray:
    """A worker that does not share the folder would write to one of its own."""
    draft.check_ours()
    return block
