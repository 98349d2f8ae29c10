import doctest

import matplotlib.pyplot as plt
import pytest

import dask_twelm
import dask_twelm.plot

PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (dask_twelm, dask_twelm.plot)
    for name in module.__all__
}


@pytest.mark.parametrize("name", PUBLIC)
def test_every_public_name_has_an_example_that_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    # No globals: an example must import what it uses, as a reader who copies it would.
    own, *of_methods = doctest.DocTestFinder(exclude_empty=False).find(PUBLIC[name], name, globs={})
    assert any(example.want for example in own.examples), "Add an example that shows a result."
    runner, report = doctest.DocTestRunner(verbose=False), []
    for docstring in (own, *of_methods):
        runner.run(docstring, out=report.append)
    plt.close("all")
    assert not runner.failures, "".join(report)
