import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from robustgnn import ops
from robustgnn.ops.numba import _launch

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
def _seeded(monkeypatch):
    """Also fills the kernels' output buffers with NaN, so that an unwritten entry shows."""
    torch.manual_seed(0)
    empty = torch.empty

    class Poisoning:
        def __getattr__(self, name):
            return getattr(torch, name)

        @staticmethod
        def empty(*args, **kwargs):
            out = empty(*args, **kwargs)
            return out.fill_(torch.nan) if out.is_floating_point() else out

    monkeypatch.setattr(_launch, "torch", Poisoning())


@pytest.fixture(params=["numba", "scatter"])
def backend(request):
    with ops.use_backend(request.param):
        yield request.param


@pytest.fixture
def small_chunks(monkeypatch):
    """Makes small inputs take the paths of large ones: several threads, and several chunks."""
    monkeypatch.setattr(_launch, "_MIN_WORK", 1)
    monkeypatch.setattr(_launch, "_LONG_WORK", 1)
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
