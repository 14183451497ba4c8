import os
import subprocess
import sys
import textwrap

import pytest
import torch
from hypothesis import strategies as st
from torch_geometric import EdgeIndex
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor

from robustgnn.graph import prepare


def edges(text):
    """``0-1`` is an undirected edge, and ``0>1`` a directed one."""
    pairs = []
    for word in text.replace(",", " ").split():
        a, b = map(int, word.replace(">", "-").split("-"))
        pairs += [(a, b)] if ">" in word else [(a, b), (b, a)]
    return torch.tensor(pairs, dtype=torch.long).view(-1, 2).t()


def random_graph(targets=9, count=30, sources=None, seed=0):
    """Directed and weighted, with repeats and self-loops; the last target receives nothing."""
    generator = torch.Generator().manual_seed(seed)
    source = torch.randint(sources or targets, (count,), generator=generator)
    target = torch.randint(targets - 1, (count,), generator=generator)
    weight = torch.rand(count, generator=generator, dtype=torch.float64) + 0.1
    return torch.stack([source, target]), weight


@st.composite
def graphs(draw, max_nodes=12, max_edges=60):
    """The node count, ``edge_index`` and ``edge_weight``. It also seeds PyTorch."""
    count, seed = draw(st.integers(2, max_nodes)), draw(st.integers(0, 10**6))
    torch.manual_seed(seed)
    return count, *random_graph(count, draw(st.integers(0, max_edges)), seed=seed)


def _coo(edge_index, weight, size):
    return torch.sparse_coo_tensor(edge_index.flip(0), weight, size[::-1])


def _sparse_tensor(edge_index, weight, size):
    if not WITH_TORCH_SPARSE:
        pytest.skip("needs torch-sparse")
    return (SparseTensor.from_edge_index(edge_index.flip(0), weight, size[::-1]),)


FORMATS = {
    "int64": lambda e, w, size: (e, w),
    "int32": lambda e, w, size: (e.int(), w),
    "strided": lambda e, w, size: (e.t().contiguous().t(), w.repeat_interleave(2)[::2]),
    "EdgeIndex": lambda e, w, size: (EdgeIndex(e.contiguous(), sparse_size=size), w),
    "coo": lambda *args: (_coo(*args),),
    "csr": lambda *args: (_coo(*args).coalesce().to_sparse_csr(),),
    "SparseTensor": _sparse_tensor,
    "prepared": lambda e, w, size: (prepare(e, w, size),),
}
"""From ``edge_index``, weights and (sources, targets) to a layer's graph arguments."""


def run_python(code, **env):
    """Runs code in a fresh process, and returns what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(code)]
    env = {**os.environ, **env}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def peak_megabytes(setup, job):
    """How far ``job`` raises the peak memory of a fresh process."""
    if sys.platform != "linux":
        pytest.skip("reads the peak memory from /proc")
    return float(
        run_python(
            "import torch\nfrom robustgnn import graph, nn, ops\n"
            "peak = lambda: int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])\n"
            f"{textwrap.dedent(setup)}\nbefore = peak()\n{textwrap.dedent(job)}\n"
            "print((peak() - before) / 1024)"
        )
    )


def assert_same_gradients(ours, expected, leaves, **tolerance):
    torch.testing.assert_close(ours, expected.to(ours), **tolerance)
    grad = torch.randn_like(ours)
    options = {"allow_unused": True, "materialize_grads": True}
    found = torch.autograd.grad(ours, leaves, grad, **options)
    wanted = torch.autograd.grad(expected, leaves, grad.to(expected), **options)
    torch.testing.assert_close(found, wanted, **tolerance)
