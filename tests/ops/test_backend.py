import os
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.loader import DataLoader

from robustgnn import _jit, datasets, ops
from robustgnn.nn import GDC
from robustgnn.ops import _backend
from tests.helpers import random_graph, run_python


def test_the_fused_kernels_are_the_default():
    args = torch.randn(9, 3), *random_graph()
    with ops.use_backend("scatter"):
        ops.soft_medoid(*args)
        assert ops.last_backend() == "scatter"
    ops.soft_medoid(*args)
    assert ops.last_backend() == ops.last_backend("soft_medoid") == "numba"


@pytest.mark.parametrize("op", [ops.weighted_sum, ops.soft_medoid, ops.soft_median])
def test_torch_func_gives_the_gradient_or_an_error(op):
    x, (edge_index, weight) = torch.randn(9, 3).double(), random_graph()

    def loss(x, weight):
        return op(x, edge_index, weight).square().sum()

    leaves = x.clone().requires_grad_(), weight.clone().requires_grad_()
    expected = torch.autograd.grad(loss(*leaves), leaves)
    loss(x, weight)  # fills the caches
    assert_close(torch.func.grad(loss, (0, 1))(x, weight), expected)
    with torch.autograd.forward_ad.dual_level():
        dual = loss(x, torch.autograd.forward_ad.make_dual(weight, torch.ones_like(weight)))
        assert_close(torch.autograd.forward_ad.unpack_dual(dual).tangent, expected[1].sum())
    with ops.use_backend("numba"), pytest.raises(RuntimeError, match=r"torch\.func"):
        torch.func.grad(loss)(x, weight)


def test_one_thread_means_one_thread(small_chunks, monkeypatch):
    args = torch.randn(9, 3), *random_graph()
    expected = ops.soft_medoid(*args)
    assert torch.get_num_threads() == 3
    torch.set_num_threads(1)
    monkeypatch.setattr(_jit, "_pool", None)
    assert_close(ops.soft_medoid(*args), expected, atol=0, rtol=0)
    assert torch.get_num_threads() == 1


def test_kernels_from_two_threads(small_chunks):
    x = torch.randn(200, 8)

    def job(seed):
        return ops.soft_medoid(x, *random_graph(200, 3000, seed=seed % 3))

    with ThreadPoolExecutor(2) as pool:
        assert_close(list(pool.map(job, range(12))), [job(seed) for seed in range(12)])


class Diffused(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, seed):
        return GDC(k=5)(datasets.synthetic(300, seed=seed))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_workers_after_the_parent(small_chunks):
    expected = [graph.edge_weight for graph in DataLoader(Diffused())]
    assert_close(
        [g.edge_weight for g in DataLoader(Diffused(), num_workers=2, timeout=120)], expected
    )


def test_offsets_past_two_billion(tmp_path):
    rows, width = 2**21 + 2, 1024
    x = torch.from_numpy(np.memmap(tmp_path / "holes", np.float32, "w+", shape=(rows, width)))
    x[-1] = 3
    for op in (ops.weighted_sum, ops.soft_medoid, ops.soft_median):
        assert op(x, torch.tensor([[rows - 1], [0]]), num_targets=1).eq(3).all()


def test_no_writable_cache_and_a_broken_torch_sparse(tmp_path):
    (tmp_path / "torch_sparse.py").write_text("raise OSError('undefined symbol')")
    printed = run_python(
        """
        import numba.core.caching, torch

        def refuse(self):
            raise PermissionError("read-only file system")

        numba.core.caching._CacheLocator.ensure_cache_path = refuse
        import robustgnn

        out = robustgnn.ops.weighted_sum(torch.ones(2, 1), torch.tensor([[0, 1], [1, 1]]))
        print(out.tolist(), robustgnn.ops.last_backend())
        """,
        PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path]),
    )
    assert printed == "[[0.0], [2.0]] numba"


def test_work_is_split_evenly_where_numpy_counts_in_32_bits(small_chunks, monkeypatch):
    """As NumPy 1 does on Windows."""
    arange = np.arange
    monkeypatch.setattr(np, "arange", lambda *args, dtype=np.int32: arange(*args, dtype=dtype))
    for each in (10**7, 10**9):
        work = _jit.running_total(np.full(120, each, np.int32))
        ranges = _jit.in_parallel(lambda start, stop: (start, stop), work)
        assert ranges == [(start, start + 10) for start in range(0, 120, 10)]


@pytest.mark.parametrize(("capability", "expected"), [((7, 5), "scatter"), ((8, 0), "triton")])
def test_triton_needs_compute_capability_8(capability, expected, monkeypatch):
    triton = Mock()
    triton.knobs.runtime.interpret = False
    monkeypatch.setattr(_backend, "import_module", lambda name: triton)
    monkeypatch.setattr(_backend, "_probe_triton", _backend._probe_triton.__wrapped__)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: capability)
    assert _backend.choose("soft_medoid", torch.device("cuda", 0), None) == expected


def test_a_processor_whose_features_llvm_cannot_read():
    printed = run_python("""
        import llvmlite.binding

        def refuse():
            raise RuntimeError("failed to get host cpu features.")

        llvmlite.binding.get_host_cpu_features = refuse
        from robustgnn.ops.numba import _vectors

        print(_vectors.LONG)
    """)
    assert printed == "8"
