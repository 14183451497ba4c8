import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from robustgnn import ops
from robustgnn.graph import prepare
from robustgnn.ops import _backend
from tests.helpers import assert_same_gradients, edges, random_graph

KERNELS = Path(ops.__file__).parent / "triton"


@pytest.mark.parametrize("capability", [80, 90])
def test_every_kernel_compiles(capability, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    command = [sys.executable, Path(__file__).with_name("gpu_compile.py"), str(capability)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    source = "".join(path.read_text(encoding="utf-8") for path in KERNELS.glob("*.py"))
    assert set(done.stdout.split()) == set(re.findall(r"(?:launch|\.run)\(\s*(_\w+)", source))


@pytest.fixture
def every_class(interpreter, monkeypatch):
    """Shrinks the classes of rows, so that a small graph meets each, and loops in each."""
    tiles = (2, (4, 2, 4), 4), (6, (2, 4, 4), 4), (12, (1, 8, 4), 4), (2**62, (1, 16, 2), 4)
    monkeypatch.setattr("robustgnn.ops.triton._launch.CLASSES", tiles)
    degrees = torch.tensor([0, 1, 2, 3, 6, 7, 12, 13, 40, 1, 5])
    sources = torch.cat([torch.randperm(41)[:count] for count in degrees])
    edge_index = torch.stack([sources, torch.repeat_interleave(degrees)])
    return edge_index, torch.rand(len(sources), dtype=torch.float64).requires_grad_()


@pytest.mark.parametrize("op", [ops.weighted_sum, ops.soft_medoid, ops.soft_median])
def test_every_class_of_rows(every_class, op):
    x = torch.randn(41, 9, dtype=torch.float64).relu().requires_grad_()  # with tied medians
    outs = [op(x, *every_class, num_targets=11, backend=name) for name in ("triton", "scatter")]
    assert_same_gradients(*outs, [x, every_class[1]])


@pytest.mark.parametrize("top_t", [3, 30])
def test_attention_in_every_class(every_class, top_t):
    h = [torch.randn(count, 3, 2, dtype=torch.float64, requires_grad=True) for count in (41, 11)]
    relation, outs = prepare(every_class[0], every_class[1].detach(), (41, 11)), []
    for name in ("triton", "scatter"):
        torch.manual_seed(1)
        outs.append(ops.purified_attention(*h, [relation], top_t, 0.3, name)[0])
    assert_same_gradients(*outs, h)


def test_the_deterministic_path(interpreter, monkeypatch, deterministic):
    monkeypatch.setattr("robustgnn.ops.triton.soft_medoid.CHUNK", 50)
    x, (edge_index, weight) = torch.randn(9, 5).double().requires_grad_(), random_graph()
    weight.requires_grad_()
    outs = [ops.soft_medoid(x, edge_index, weight, backend=name) for name in ("triton", "scatter")]
    assert_same_gradients(*outs, [x, weight])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_accumulates_in_float32(interpreter, dtype):
    star = torch.stack([torch.arange(4096), torch.zeros(4096).long()])
    out = ops.weighted_sum(torch.ones(4096, 1, dtype=dtype), star, num_targets=1, backend="triton")
    assert_close(out, torch.tensor([[4096]], dtype=dtype))


def test_the_choice_on_each_device(monkeypatch):
    cuda = torch.device("cuda", 1)
    monkeypatch.setattr(_backend, "_probe_triton", lambda *_: None)
    assert _backend.choose("soft_medoid", cuda, None) == "triton"
    assert _backend.choose("low_rank_sum", cuda, None) == "scatter"
    assert _backend.choose("soft_medoid", torch.device("mps"), None) == "scatter"
    with pytest.raises(RuntimeError, match="no kernel for low_rank_sum"):
        _backend.choose("low_rank_sum", cuda, "triton")
    with pytest.raises(RuntimeError, match="needs CPU tensors"):
        _backend.choose("soft_medoid", cuda, "numba")


def test_without_triton(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.setattr(_backend, "_probe_triton", _backend._probe_triton.__wrapped__)
    assert _backend.choose("soft_medoid", torch.device("cuda"), None) == "scatter"
    with pytest.raises(RuntimeError, match="cannot start"):
        ops.soft_medoid(torch.ones(2, 1), edges("0-1"), backend="triton")
