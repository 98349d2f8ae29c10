import re

import pytest

import dask_twelm
import dask_twelm.plot
from tests.manual import ROOT, code_blocks

PAGES = [
    "README.md",
    "CONTRIBUTING.md",
    *sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("docs/**/*.md")),
]


@pytest.mark.parametrize("page", [page for page in PAGES if code_blocks(page)])
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    # mlflow-skinny has no database, so the recipe logs to a folder.
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    names = {"__name__": "__main__"}
    for block in code_blocks(page):
        exec(compile(block, page, "exec"), names)
    assert len(names) > 2


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", (ROOT / page).read_text(), flags=re.DOTALL)
    links = re.findall(r"\]\((?!http)([^)#]+)", prose)
    assert [link for link in links if not (ROOT / page).parent.joinpath(link).exists()] == []


@pytest.mark.parametrize("module", [dask_twelm, dask_twelm.plot], ids=lambda m: m.__name__)
def test_every_public_name_is_in_the_reference(module):
    pages = "".join(path.read_text() for path in ROOT.glob("docs/reference/*.md"))
    assert [name for name in module.__all__ if f"::: {module.__name__}.{name}\n" not in pages] == []


@pytest.mark.parametrize("page", ["docs/architecture.md", "CONTRIBUTING.md"])
def test_the_source_files_that_a_page_names_exist(page):
    named = re.findall(r"`(_[\w/]+\.pyi?)`", (ROOT / page).read_text())
    assert named
    assert [name for name in named if not (ROOT / "dask_twelm" / name).exists()] == []
