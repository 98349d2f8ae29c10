"""The `export` command."""

from __future__ import annotations

import click

import dask_twelm

from . import options


@click.command()
@click.argument("model")
@click.argument("output")
@options.overwrite
@options.as_json
def export(model: str, output: str, overwrite: bool, as_json: bool) -> None:
    """Write MODEL to OUTPUT as an ONNX graph, and list its inputs and outputs."""
    from .._storage.drafts import replacing
    from .._storage.locations import Location

    target = Location.of(output)
    if target == Location.of(model):
        raise ValueError(f"{target} is the model itself; give the ONNX file another name.")
    target.check_file_writable(overwrite)
    proto = dask_twelm.to_onnx(dask_twelm.load(model))
    content = proto.SerializeToString()
    with replacing(target, overwrite) as draft, open(draft, "wb") as file:
        file.write(content)

    from .._onnx.graph import signature

    inputs, outputs = signature(proto.graph.input), signature(proto.graph.output)
    result = {"output": output, "bytes": len(content), "inputs": inputs, "outputs": outputs}
    options.report(result, as_json)
