import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import dask_twelm

PACKAGE = Path(dask_twelm.__file__).parent
LIBRARY = "import numba\n\n@numba.njit(cache=True)\ndef double(x):\n    return 2 * x\n"
SCRIPT = """
from _jit import compiled, import_compiled
import ours

assert ours.double(2) == 4
assert import_compiled("library").double(3) == 6
"""


def test_code_compiles_where_no_cache_can_be_written(tmp_path):
    shutil.copy(PACKAGE / "_jit.py", tmp_path)
    (tmp_path / "library.py").write_text(LIBRARY)
    ours = LIBRARY.replace("numba.njit(cache=True)", "compiled()")
    (tmp_path / "ours.py").write_text("from _jit import compiled\n" + ours)
    # A file in the place of each folder stops root too, which permissions would not.
    (blocked := tmp_path / "__pycache__").touch()
    nowhere = {"HOME": str(blocked), "XDG_CACHE_HOME": str(blocked), "NUMBA_CACHE_DIR": ""}
    subprocess.run(
        [sys.executable, "-c", SCRIPT], cwd=tmp_path, env=os.environ | nowhere, check=True
    )


def test_no_module_insists_on_a_cache():
    insists = re.compile(r"cache=True|^\s*(from|import) pynndescent", re.MULTILINE)
    assert [p.name for p in PACKAGE.rglob("*.py") if insists.search(p.read_text())] == ["_jit.py"]
