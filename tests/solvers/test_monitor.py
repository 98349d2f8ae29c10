from types import SimpleNamespace

import pytest

from dask_twelm._solvers.objective import Monitor


@pytest.mark.parametrize(
    ("factor", "forecast"),
    [(0.5, "at this rate 6 s left"), (0.999, "max_iter comes before tol, in 176 s")],
)
def test_a_long_fit_forecasts_its_end(monkeypatch, factor, forecast):
    said, clock = [], SimpleNamespace(perf_counter=iter(range(2, 100, 2)).__next__)
    monkeypatch.setattr("dask_twelm._solvers.objective.time", clock)
    monitor = Monitor(1e-4, 100, SimpleNamespace(say=said.append), _clock=0)
    for i in range(12):
        monitor.record([SimpleNamespace(objective=1.0, gap=factor**i)])
    assert "rate" not in said[0]
    assert said[-1].endswith(forecast)
