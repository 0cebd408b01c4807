import functools
import os
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from hypothesis import settings
from threadpoolctl import threadpool_limits

from tests.support import OFFLINE, save_random_weights, shared_folder, write_classes

os.environ.update(OFFLINE)
torch.set_num_threads(1)  # As in a trial, whose results depend on the thread count.
threadpool_limits(1)  # The other cores run other tests.
settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _cache(tmp_path_factory):
    os.environ["ADAPTSWEEP_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ADAPTSWEEP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(params=["cpu", "cuda"][: 1 + torch.cuda.is_available()])
def device(request):
    return torch.device(request.param)


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """Three classes of small images, a shift, anomalies, and weights for tiny backbones."""

    def fill(root):
        write_classes(root / "train", ["a", "b", "c"], 20, seed=0)
        write_classes(root / "test", ["a", "b", "c"], 8, seed=1)
        write_classes(root / "shift", ["b", "c"], 6, seed=2, side=48)
        write_classes(root / "odd", ["x"], 10, seed=3)
        for name in ("test_resnet", "test_convnext", "test_vit"):
            save_random_weights(name, root / f"{name}.safetensors")

    return shared_folder(tmp_path_factory, "data", fill)


@pytest.fixture
def serve():
    """Starts loopback servers, each for a folder or a handler class, and gives their addresses."""
    servers = []

    def start(folder=None, handler=None):
        handler = handler or functools.partial(SimpleHTTPRequestHandler, directory=folder)
        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), handler))
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        return f"http://127.0.0.1:{server.server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()
