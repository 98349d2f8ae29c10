import threading
from collections import Counter
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from dask_twelm._storage import locations


@pytest.fixture
def site(tmp_path, monkeypatch):
    """`tmp_path` on a loopback server with no byte ranges and no listings.

    `fault(path, times asked)` may give a status to answer with, or "drop" to hang up.
    """
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(locations, "_PAUSES", (0,) * 4)
    site = SimpleNamespace(fault=lambda path, count: None, asked=Counter())

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            site.asked[self.path] += 1
            fault = site.fault(self.path, site.asked[self.path])
            if fault == "drop":
                return None
            return self.send_error(fault) if fault else super().send_head()

        def list_directory(self, path):
            self.send_error(404)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        site.url = f"http://127.0.0.1:{server.server_port}"
        yield site
        server.shutdown()
