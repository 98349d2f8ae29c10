import json

import pytest

from benchmarks import harness, report, scale, tabular


def keep(folder, suite, results):
    (folder / f"{suite}.json").write_text(json.dumps({"settings": {}, "results": results}))


def line(folder, table, start):
    page = report.rewritten(f"<!-- table: {table} -->\nstale\n<!-- end of table -->", folder)
    assert "stale" not in page
    [found] = [line for line in page.splitlines() if line.startswith(f"| {start}")]
    return [cell.strip() for cell in found.split("|")[2:-1]]


@pytest.mark.parametrize("page", report.PAGES, ids=lambda page: page.name)
def test_the_tables_of_a_page_are_those_of_the_results(page):
    text = page.read_text("utf-8")
    assert "<!-- table: " in text
    assert report.rewritten(text, harness.RESULTS) == text, "run: python -m benchmarks tables"


def test_every_table_is_on_a_page():
    pages = "".join(page.read_text("utf-8") for page in report.PAGES)
    tables = [*report.TABLES, *report.FROM_FILES]
    assert [name for name in tables if pages.count(f"<!-- table: {name} -->") != 1] == []


def test_results_name_their_setting_and_no_path():
    for path in harness.RESULTS.glob("*.json"):
        kept, suite = harness.read(harness.RESULTS, path.stem), report.SUITES[path.stem]
        assert suite.any_size or set(kept["results"]) <= set(suite.cases)
        for methods in kept["results"].values():
            assert set(methods) <= set(suite.methods)
            assert all(kept["settings"][each["setting"]]["commit"] for each in methods.values())
        assert '"/' not in path.read_text()


def test_the_headline_has_geometric_means_of_whole_groups_only(tmp_path):
    peer = {"lightgbm": {"loss": 2, "seconds": 1}}
    results = {
        "rain_australia@group": peer | {"local": {"loss": 1, "seconds": 2}},
        "nls_wages@group": peer | {"local": {"loss": 16, "seconds": 8}},
        "flights@time": peer | {"local": {"loss": 1, "seconds": 1}},
    }
    keep(tmp_path, "everyday", results)
    assert line(tmp_path, "headline", "2 everyday") == ["by group", "2.00", "–", "4.0"]
    assert line(tmp_path, "headline", "5 everyday") == ["in time", "–", "–", "–"]


def test_a_win_is_a_lower_loss(tmp_path):
    losses = [{"local": {"loss": 1}, "catboost": {"loss": loss}} for loss in [2] * 3 + [0.5] * 11]
    keep(tmp_path, "everyday", dict(zip(tabular.EVERYDAY, losses, strict=True)))
    assert line(tmp_path, "everyday", "Tasks") == ["–"] * 5 + ["3", "–"]


def test_the_projection_extends_known_lines():
    def run(millions, workers):
        return {
            "rows": 10**6 * millions,
            "workers": workers,
            "workers_cpu": 30 * millions,
            "workers_sent_mb": 125 * millions,
            "tasks": (tasks := 100 + 10 * millions + 50 * workers),
            "scheduler_cpu": 0.01 * tasks * (millions < 4),  # lost in the noise of a long run
            "scheduler_sent_mb": 1.25 * workers,
            "driver_cpu": 38,
        }

    terms = {"workers": 300, "traffic": 10, "scheduler": 151 + 1, "driver": 38}
    found = scale.projection([run(1, 2), run(4, 2), run(1, 16)])
    assert found == pytest.approx(terms | {"total": 500, "serial": 38})
    assert scale.projection([run(1, 2), run(1, 16)]) == {}
