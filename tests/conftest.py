import gc
import importlib.util
import os
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

HAS_TRITON = importlib.util.find_spec("triton") is not None
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # before PyG, which imports Triton's standard library

from robustgnn import _jit, ops  # noqa: E402
from tests.short_surrogate import short_surrogate  # noqa: E402

if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):
    torch.set_num_threads(max(torch.get_num_threads() // int(workers), 1))
    os.environ["OMP_NUM_THREADS"] = str(torch.get_num_threads())  # for the tests' subprocesses

pytest.register_assert_rewrite("tests.nn.contract", "tests.helpers")
settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _seeded(request, monkeypatch):
    """Also fills the kernels' output buffers with NaN, so that an unwritten entry shows."""
    torch.manual_seed(0)
    empty = torch.empty

    def poisoned(*args, **kwargs):
        out = empty(*args, **kwargs)
        from_launcher = sys._getframe(1).f_globals["__name__"].endswith(("._launch", "._jit"))
        return out.fill_(torch.nan) if from_launcher and out.is_floating_point() else out

    if "compiles" not in request.keywords:  # the compiler must meet the real function
        monkeypatch.setattr(torch, "empty", poisoned)


@pytest.fixture(autouse=True)
def _short_surrogate(request):
    with nullcontext() if "full_surrogate" in request.keywords else short_surrogate():
        yield


def pytest_collection_finish():
    gc.freeze()  # or each collection of garbage walks through all of torch, and every test


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")


@pytest.fixture(params=["numba", "scatter"])
def cpu_backend(request):
    with ops.use_backend(request.param):
        yield request.param


@pytest.fixture(params=["numba", "scatter", "triton"])
def backend(request):
    """Triton's kernels run in its interpreter here; tests/test_cuda.py runs them on a GPU."""
    if request.param == "triton":
        request.getfixturevalue("interpreter")
    with ops.use_backend(request.param):
        yield request.param


@pytest.fixture
def interpreter():
    if not (HAS_TRITON and os.environ.get("TRITON_INTERPRET")):
        pytest.skip("needs Triton's interpreter")


@pytest.fixture
def small_chunks(monkeypatch):
    """Makes small inputs take the paths of large ones: several threads, and several chunks."""
    monkeypatch.setattr(_jit, "_MIN_WORK", 1)
    monkeypatch.setattr(_jit, "_LONG_WORK", 1)
    monkeypatch.setattr("robustgnn.ops.scatter._segments.CHUNK", 2000)
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def data_root():
    root = os.environ.get("ROBUSTGNN_DATA")
    if not root or not Path(root, "cora").is_dir():
        pytest.skip("needs the published data sets: set ROBUSTGNN_DATA")
    return Path(root)


@pytest.fixture
def deterministic(monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)
