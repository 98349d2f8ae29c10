import json
import shlex
import shutil

import dask
import pytest

from dask_twelm import LRTELMClassifier, write_zarr
from dask_twelm._cli import main
from tests.cli.samples import SETTINGS, SPECIES, X


@pytest.fixture(scope="session")
def model():
    return LRTELMClassifier(**SETTINGS).fit(X, SPECIES)


@pytest.fixture
def command(tmp_path, tmp_path_factory, monkeypatch, capsys):
    """Runs a command in an empty folder, and gives its JSON result. It must leave no scratch."""
    monkeypatch.chdir(tmp_path)
    scratch = tmp_path_factory.mktemp("scratch")

    def run(line):
        local = [] if "--scheduler" in line or line.startswith("info") else ["--workers=0"]
        with dask.config.set({"temporary-directory": str(scratch)}):
            main([*shlex.split(line), *local, "--json"])
        output, run.stderr = capsys.readouterr()
        return json.loads(output)

    yield run
    assert not [*scratch.iterdir(), *tmp_path.glob(".*")]


@pytest.fixture
def refusal(command, capsys):
    """Runs a command that must fail, and gives its message."""

    def run(line):
        with pytest.raises(SystemExit):
            command(line)
        return capsys.readouterr().err.splitlines()[-1]

    return run


@pytest.fixture(scope="session")
def iris_files(tmp_path_factory, model):
    folder = tmp_path_factory.mktemp("iris")
    write_zarr(folder / "iris.zarr", X, SPECIES, chunk_rows=40)
    model.save(folder / "iris.twelm")
    return folder


@pytest.fixture
def run(command, iris_files):
    """`command`, in a folder that holds iris.zarr and iris.twelm."""
    shutil.copytree(iris_files, ".", dirs_exist_ok=True)
    return command
