"""The inputs of a graph, and the encoding of a raw table."""

from __future__ import annotations

import re
from itertools import groupby
from unicodedata import normalize

import numpy as np

from .._core.labels import GAP_WORDS, NUMBER, identity
from .._layers.hidden import HiddenLayer
from .._progress import warn
from .._tables.encoding import GAP, Categories, Encoding, Timestamp
from .._tables.frames import list_of
from .._tables.words import Words
from .graph import Graph, Tensor

# Further from zero than so many spreads, a column loses more in float32 than a prediction may.
_FARTHEST_IN_FLOAT32 = 100
_TEXT_GAP, _UNKNOWN_TEXT = -2, -1
# Each of the commonest levels is listed in about ten spellings.
_MOST_RESPELT = 20_000


def read_inputs(graph: Graph, layer: HiddenLayer) -> Tensor:
    """The input columns as one float64 matrix. Text is its place among the levels, a gap NaN."""
    encoding = layer.encoding
    if encoding is None or set(encoding.kinds) == {"number"}:
        dtype = np.float32 if _fits_float32(layer) else np.float64
        return graph.input("X", dtype, layer.n_features_in_).astype(float)

    kinds, given, inputs = encoding.kinds, layer.feature_names, {}
    names = [f"x{j}" for j in range(len(kinds))] if given is None else list(given)
    if free := [names[part.column] for part in encoding.parts if isinstance(part, Words)]:
        raise ValueError(
            f"The model reads the words of column {free[0]!r}, and ONNX has no standard operator "
            "that splits text into words. Fit with text_features=[] (--set text_features=[]), or "
            "serve it in Python."
        )
    # The elements of a column of lists share one input.
    owners = [(kind == "number" and list_of(n)) or n for kind, n in zip(kinds, names, strict=True)]
    for name, (first, *others) in groupby(range(len(names)), owners.__getitem__):
        inputs[first] = graph.input(name, "O" if kinds[first] == "text" else "f8", 1 + len(others))
    levels = {part.column: part.levels for part in encoding.parts if isinstance(part, Categories)}
    for j in (j for j in inputs if kinds[j] == "text"):
        inputs[j] = _places(inputs[j], levels.get(j, ()), _respelt(encoding, j))
    return graph.concat(list(inputs.values()))


def encoded(X: Tensor, encoding: Encoding) -> Tensor:
    """`Encoding.__call__`, for the matrix that `read_inputs` gives."""
    columns = [X.take(encoding.numbers, 1)] if len(encoding.numbers) else []
    for part in encoding.parts:
        assert not isinstance(part, Words)
        values = X.take([part.column], 1)
        columns += (
            _timestamp(values, part)
            if isinstance(part, Timestamp)
            else _levels(values, part, encoding)
        )
    if len(encoding.gaps):
        columns.append(X.take(encoding.gaps, 1).test("IsNaN").astype(float))
    return X.graph.concat(columns)


def _fits_float32(layer: HiddenLayer) -> bool:
    """A level must be matched exactly, and other numbers must keep enough of their digits."""
    if layer.encoding and layer.encoding.parts:
        return False
    return bool((abs(layer.scaling.mean) * layer.scaling.scale <= _FARTHEST_IN_FLOAT32).all())


def _respelt(encoding: Encoding, column: int) -> dict[str | float, int]:
    """The place of each usual other spelling of a column's levels.

    Standard operators cannot trim text, and portably fold only ASCII, so the graph lists them.
    """
    known = {} if encoding.seen is None else encoding.known
    if column not in known or (matcher := known[column].levels) is None:
        return {}
    others: set[str | float] = set()
    for level in filter(None, matcher.known[:_MOST_RESPELT]):
        if isinstance(level, float):
            others |= {float(np.float32(level)), float(str(np.float32(level)))}
        else:
            others |= _spellings(str(level))
    if encoding.kinds[column] == "text":
        others |= {spelling for word in GAP_WORDS for spelling in _spellings(word)} | {"NaN", "NaT"}
    places = {other: matcher.level(other) for other in sorted(others)}
    return {other: place for other, place in places.items() if place is not None}


def _spellings(level: str) -> set[str | float]:
    same, bare = identity(level), level.strip()
    plain = {bare, *{"1": ["true"], "0": ["false"]}.get(same, [])}
    if re.fullmatch(NUMBER, same):
        plain |= {same, f"{same}.0", *(same.zfill(len(same) + more) for more in (1, 2))}
    cased = {case(text) for text in plain for case in (str, str.lower, str.upper, str.title)}
    forms = {normalize(form, text) for text in cased for form in ("NFC", "NFD")}
    return {*forms, *(f"{text} " for text in forms), *(f" {text}" for text in forms)}


def _places(text: Tensor, levels: tuple[str | float | None, ...], respelt: dict) -> Tensor:
    """ONNX has no missing string, so the empty one stands for a gap."""
    table = {level: place for place, level in enumerate(levels) if level is not None}
    if "" in table and None in levels:
        warn(
            f"Column {text.name!r} had both gaps and empty text, which ONNX cannot tell apart. The "
            "graph reads empty text as a gap. Replace one of them before the fit."
        )
        table[""] = _TEXT_GAP
    others = {text: _TEXT_GAP if levels[at] is None else at for text, at in respelt.items()}
    places = text.graph.lookup(text, {"": _TEXT_GAP} | others | table, _UNKNOWN_TEXT)
    caseless = {
        word: at
        for word, at in others.items()
        if word.encode().islower() and others.get(word.upper()) == at == others.get(word.lower())
    }
    if caseless:
        # The operator takes a vector, and no empty one. Only the locale "C" is on every system.
        padded = text.reshape(-1).op("Concat", ["-"], axis=0)
        lower = padded.op("StringNormalizer", case_change_action="LOWER", locale="C")
        found = text.graph.lookup(lower, caseless, _UNKNOWN_TEXT).op("Slice", [0], [-1])
        places = places.replaced(places.test("Equal", _UNKNOWN_TEXT), found.unsqueeze(1))
    return places.astype(float).replaced(places.test("Equal", _TEXT_GAP), np.nan)


def _timestamp(seconds: Tensor, part: Timestamp) -> list[Tensor]:
    limits = ("Less", part.first), ("Greater", part.last)
    beyond = [seconds.test(side, limit) for side, limit in limits if np.isfinite(limit)]
    for is_stand_in in beyond:
        seconds = seconds.replaced(is_stand_in, np.nan)
    columns = [(seconds - part.centre) / part.spread]
    if len(part.periods):
        cycles = seconds / part.periods
        cycles -= cycles.op("Floor")
        # Rounded at the same steps as in Python, since a tree may split a sine at exactly zero.
        phases = (cycles * (2 * np.pi)).astype(np.float32).astype(float)
        # A cosine is a shifted sine, and more runtimes have the sine in float64.
        waves = seconds.graph.concat([phases, phases + np.pi / 2]).op("Sin").astype(np.float32)
        waves = (waves * 2**17).op("Round") / 2**17 if part.rounds else waves
        columns += [waves.astype(float), *[cycles] * part.plain_phases]
    return columns + [is_stand_in.astype(float) for is_stand_in in beyond]


def _levels(values: Tensor, part: Categories, encoding: Encoding) -> list[Tensor]:
    graph, unknown = values.graph, len(part.levels)
    others = {} if encoding.kinds[part.column] == "text" else _respelt(encoding, part.column)
    own = {
        GAP if level is None else place if isinstance(level, str) else level: place
        for place, level in enumerate(part.levels)
    }
    places = graph.lookup(values.filled(GAP), {GAP: unknown} | others | own, unknown)
    columns = []
    if part.n_indicators:
        columns.append(places.test("Equal", np.arange(part.n_indicators)).astype(float))
    if n_statistics := part.statistics.shape[1]:
        statistics = graph.constant(np.vstack([part.statistics, np.zeros(n_statistics)]))
        columns.append(statistics.take(places.reshape(-1)))
    return columns
