from functools import partial

import numpy as np
import pytest
import scipy.sparse
import torch
from torch_geometric.nn import GCN

from robustgnn import fit
from robustgnn.attack import Perturbation
from robustgnn.certify import Certificate
from robustgnn.cli import main
from robustgnn.datasets import read_npz
from robustgnn.evaluation import Report, build_model, score
from robustgnn.threats import Edges, Features, Injection
from tests.hetero import IN, WRITES, authors
from tests.victims import dense, small


@pytest.fixture(autouse=True)
def _in_a_users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)  # so that the path is restored
    data = small()
    adj = scipy.sparse.csr_array(dense(data).numpy())
    parts = {f"adj_{key}": getattr(adj, key) for key in ("data", "indices", "indptr", "shape")}
    np.savez("g.npz", attr_matrix=data.x.numpy(), labels=data.y.numpy(), **parts)
    (tmp_path / "nets.py").write_text(
        "from torch_geometric.nn import GCN\n"
        "def make(features, classes): return GCN(features, 8, 2, classes)\n"
        "def broken(): return GCN(1, 8, 2, 3)\n"
    )


def run(line):
    try:
        return main(line.split())
    except SystemExit as stop:
        return stop.code


def test_audit_keeps_what_worked_and_exits_with_1(capsys):
    line = "audit g.npz --models nets:make nets.py:broken --seeds 1 --epochs 5 --out out"
    assert run(f"{line} --budgets 2% --tests poisoning") == 1
    report, (out, err) = Report.load("out/report.json"), capsys.readouterr()
    assert str(report) in out and err.count("\n") == 1 and "2 of 6 tests failed" in err
    assert report.score("nets:make", "poisoning", 0.02).mean > 0


def test_audit_reads_threats_and_unseen_nodes(tmp_path, capsys):
    unseen = read_npz("g.npz").test_mask.nonzero().flatten()[:7].tolist()
    (tmp_path / "new.txt").write_text("\n".join(map(str, unseen)))
    line = "audit g.npz --models gcn --seeds 1 --epochs 5 --tests clean --out out --threats edges"
    line += " edges:3,per_node=1,attackers=val_mask+features:epsilon=0.5,columns=0:4 injection:2,3"
    assert run(f"{line} --unseen new.txt") == 0 and "Inductive:" in capsys.readouterr().out
    about = Report.load("out/report.json").about
    both = Edges(3, per_node=1, attackers="val_mask") + Features(epsilon=0.5, columns=slice(0, 4))
    assert [t["threat"] for t in about["threats"]] == list(
        map(repr, [Edges(0.05), both, Injection(2, 3)])
    )
    assert about["scored_nodes"] == [unseen]


def test_attack_and_certify_write_what_they_report(capsys):
    assert run("attack g.npz --attack dice --budget 7 --epochs 5 --out p") == 0
    data = read_npz("g.npz")
    assert (dense(Perturbation.load("p").apply(data)) != dense(data)).sum() == 14
    assert run("attack g.npz --attack random --budget 2 --targets 4 6 --epochs 5 --out t") == 0
    assert Perturbation.load("t/6.npz").target == 6
    assert run("certify g.npz --model nets:make --samples 99 --epochs 5 --out c") == 0
    assert str(Certificate.load("c")) in capsys.readouterr().out


def test_the_commands_take_a_metric_and_a_trained_model(tmp_path, capsys):
    data = read_npz("g.npz")
    fit(model := build_model(partial(GCN, 10, 8, 2, 3), data, 0), data, epochs=30)
    torch.save(model.state_dict(), "weights.pt")
    (tmp_path / "live.py").write_text(
        "import nets, torch\n"
        "def load():\n"
        "    model = nets.make(10, 3)\n"
        "    model.load_state_dict(torch.load('weights.pt', weights_only=True))\n"
        "    return model\n"
    )
    own = score(model, data, metric="f1")
    line = "audit g.npz --models live.py:load gcn --seeds 1 --epochs 5 --tests clean --metric f1"
    assert run(f"{line} --trained --class-weight 1,2,3 --out out") == 0
    report = Report.load("out/report.json")
    assert report.score("live.py:load").mean == own
    assert report.about["training"] == {"live.py:load": "instance", "gcn": "fit", "mlp": "fit"}
    fit(gcn := build_model("gcn", data, 0), data, epochs=5, metric="f1", class_weight=[1, 2, 3])
    assert report.score("gcn").mean == score(gcn, data, metric="f1")
    line = "attack g.npz --model live.py:load --attack random --metric f1"
    assert run(line) == 2 and "Pass --trained" in capsys.readouterr().err
    assert run(f"{line} --trained") == 0 and f"clean     {own:.1%}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "command"),
        ("audit corra", "'corra' is no file"),
        ("audit nets.py", "nets.py"),
        ("audit --models gnc", "no model 'gnc'"),
        ("audit --models nets:nothing", "Cannot load nets:nothing"),
        ("audit --trained", "--trained needs"),
        ("audit --metric auc", "roc_auc"),
        ("audit --class-weight 1,2", "'class_weight'"),
        ("audit --budgets lots", "lots"),
        ("audit --threats words", "edges, features, injection"),
        ("audit --threats features:2,3", "got '3'"),
        ("audit --threats edges:mode=cut", "'mode'"),
        ("audit --unseen new", "no file of node ids"),
        ("audit --unseen nets.py", "node ids as text"),
        ("attack g.npz --out g.npz", "names the input"),
        ("certify --out nowhere/c", "no folder"),
        ("certify --p-del 40", "'p_del'"),
        ("certify --device abacus", "abacus"),
    ],
)
def test_bad_input_is_one_line_and_exit_code_2(line, cause, capsys):
    assert run(line) == 2
    err = capsys.readouterr().err
    assert cause in err and err.count("\n") == 1


def test_info_and_help(capsys):
    assert [run(line) for line in ("info", "audit -h", "attack -h", "certify -h")] == [0] * 4
    out = capsys.readouterr().out
    assert torch.__version__.split("+")[0] in out and "numba back end" in out and "5%" in out


def test_the_commands_take_a_heterogeneous_graph(monkeypatch, capsys):
    monkeypatch.setattr("robustgnn.datasets.load", lambda _: authors())
    assert run("audit dblp --models han --seeds 1 --targets 3 --budgets 1 --epochs 5") == 0
    assert "from a HAN" in capsys.readouterr().out
    assert run("attack dblp --model gtn --relation writes --targets 60 --budget 2 --out flips") == 0
    assert Perturbation.load("flips/60.npz").relation == WRITES
    assert (
        run("certify dblp --model gtn --relation in --samples 20 --train-with-noise --out c") == 0
    )
    assert Certificate.load("c").relation == IN
    for line in (
        "attack dblp",
        "attack dblp --attack nettack --targets 1",
        "certify g.npz --relation in",
    ):
        assert run(line) == 2
