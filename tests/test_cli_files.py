"""The files that the command reads and writes."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from robustgnn.cli import _commands, main
from robustgnn.cli._factories import recipe
from robustgnn.evaluation import Report
from tests.victims import small

NET = """
import layers
from parts.size import SIZE
def make():
    from late import LATE
    return layers.Conv(), SIZE, LATE
"""
LAYERS = """
from torch_geometric.nn import MessagePassing
class Conv(MessagePassing):
    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)
    def message(self, {0}):
        return {0}
"""


@pytest.fixture(autouse=True)
def _in_a_users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("path", "meta_path"):
        monkeypatch.setattr(sys, name, list(getattr(sys, name)))


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def run(line):
    return main(line.split())


def test_two_folders_with_modules_of_the_same_names(capsys):
    for size, (folder, sender) in enumerate({"old": "x_j", "new": "x_i"}.items()):
        files = {"net": NET, "layers": LAYERS.format(sender), "late": f"LATE = {folder!r}"}
        files["parts/size"] = f"SIZE = {size}"
        write({f"{folder}/{name}.py": text for name, text in files.items()})
    old, new = (make() for make in [recipe("old/net.py:make"), recipe("new/net.py:make")])
    assert (old[1:], new[1:]) == ((0, "old"), (1, "new"))
    x, edge = torch.tensor([[2.0], [3.0]]), torch.tensor([[0], [1]])
    assert (old[0](x, edge)[1], new[0](x, edge)[1]) == (2, 3)
    assert run("audit --models old/net.py:make absent/net.py:make") == 2
    assert "no file" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("attack --model net.py:make --out net.py", "net.py"),
        ("attack --targets 3 4 --out out", "out/4.npz"),
        ("attack --targets 3 --out out", "out"),
        ("certify --out weights.pt", "weights.pt"),
        ("certify --checkpoint notes.txt", "notes.txt"),
        ("certify g.npz --checkpoint g.npz", "g.npz"),
        ("audit --out out", "out/report.csv"),
        ("audit --out out", "out/report.json"),
        ("audit --out out", "out/report.html"),
        ("audit --out out/deeper", "out"),
    ],
)
def test_a_foreign_file_is_refused_before_any_work(line, file, monkeypatch, capsys):
    monkeypatch.setattr(_commands._data, "load", lambda _: pytest.fail("the work started"))
    write({file: "model,accuracy"})
    assert run(line) == 2 and Path(file).read_text() == "model,accuracy"
    assert Path(file).name in capsys.readouterr().err


def test_only_our_output_of_the_same_kind_is_replaced():
    for line in (
        "audit --models gcn --seeds 1 --tests clean --out out",
        "attack --attack random --out flips",
        "certify --samples 20 --checkpoint votes --out cert",
    ):
        assert [run(f"{line} --epochs 1") for _ in range(2)] == [0, 0]
    for line in ("attack --out cert", "certify --out votes", "certify --out a --checkpoint ./a"):
        assert run(line) == 2


def test_a_files_keys_and_splits(capsys):
    data = small()
    ids = np.arange(data.num_nodes)
    splits = {"train_masks": [ids < 10] * 2, "val_masks": [ids // 10 == 1] * 2}
    splits["test_masks"] = [ids // 10 == 2, (ids >= 20) & (ids < 43)]
    np.savez("g.npz", edges=data.edge_index.t(), x=data.x, kind=data.y, note=[1], **splits)
    line = "audit g.npz --models gcn --seeds 1 --tests clean --epochs 1 --out out"
    assert run(line) == 2 and "--key y=" in capsys.readouterr().err
    for option, scored in {"": 10, "--split 1": 23, "--split 25/25/50": len(ids) // 2}.items():
        assert run(f"{line} --key y=kind {option}") == 0
        assert f"the {scored} nodes" in Report.load("out/report.json").about["scored"]
        assert "unread: note" in capsys.readouterr().out
    assert run(f"{line} --key y=kind --split 2") == run("audit --split 1") == 2
