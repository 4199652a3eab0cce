import gc
import os

import pytest

# Before anything loads them: no windows, no sound, and no start-up messages from TensorFlow.
os.environ.setdefault("MPLBACKEND", "Agg")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Test arrays are small, and test processes run in parallel, so more threads are slower.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# With PyTorch, TensorFlow and Numba loaded, the default threshold spends 9% of the time collecting.
gc.set_threshold(20_000)


def pytest_addoption(parser):
    group = parser.getgroup("conformance")
    group.addoption("--agent-seed", type=int, default=0, help="the seed of every agent")
    group.addoption(
        "--all-backends",
        action="store_true",
        help="repeat every guarantee on TensorFlow, not only its agreement with PyTorch (slow)",
    )


@pytest.fixture
def gpu(monkeypatch):
    """The name of a GPU with float32 convolutions. Without one, a CPU emulates its back end."""
    import torch

    from tests.nn import emulated_cuda

    if torch.cuda.is_available():
        monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    else:
        emulated_cuda.install(monkeypatch)
    return "cuda"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The executor of a real Dask scheduler with two worker processes, on the loopback address."""
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=tmp_path_factory.mktemp("dask"),
        ) as local,
        distributed.Client(local, set_as_default=False) as client,
    ):
        yield client.get_executor(pure=False)
