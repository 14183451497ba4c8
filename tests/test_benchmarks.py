"""The peers compute what we compute, and the GPU script runs. Nothing here looks at a timing."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

from benchmarks import graphs, peers
from robustgnn import ops
from robustgnn.graph import prepare
from tests.helpers import assert_same_gradients


@pytest.mark.parametrize("op", ["soft_medoid", "soft_median", "attention"])
def test_the_peers_agree_with_us(op):
    x = torch.randn(40, 6, dtype=torch.float64, requires_grad=True)
    edge_index = graphs.power_law(40, 200)
    graph = prepare(edge_index, torch.rand(edge_index.size(1)).double(), 40).normalized("row")
    if op == "attention":
        h, plain = x.view(40, 2, 3), partial(peers.padded_attention, heads=2, top_t=3)
        ours = ops.purified_attention(h, h, [graph], 3)[0].flatten(1)
    else:
        ours, plain = getattr(ops, op)(x, graph), getattr(peers, op)
    found = peers.in_groups(plain, x, peers.padded_by_degree(graph), op == "attention")
    assert_same_gradients(ours, found, [x])


def test_the_gpu_script_writes_its_table(interpreter, tmp_path):
    script, out = Path(peers.__file__).with_name("gpu.py"), tmp_path / "table.md"
    subprocess.run([sys.executable, script, "--dry-run", "--out", out], check=True)
    text = out.read_text(encoding="utf-8")
    assert text.count("| tiny |") == 3 and "failed" not in text
