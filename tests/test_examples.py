import re
import runpy
import sys
from pathlib import Path

import pytest
from sklearn.metrics import roc_auc_score

ROOT = Path(__file__).parent.parent


def run(script, *args, monkeypatch, capsys):
    """The example's table, as each row's means by its name."""
    monkeypatch.setattr(sys, "argv", [script, *map(str, args)])
    runpy.run_path(str(ROOT / "examples" / script), run_name="__main__")
    lines = [line for line in capsys.readouterr().out.splitlines()[2:] if "±" in line]
    return {line[:24].strip(): list(map(float, re.findall(r"([\d.]+) ±", line))) for line in lines}


def test_hardening_beats_the_plain_gcn_under_attack(monkeypatch, capsys):
    rows = run("compare.py", "--seeds", 1, "--nodes", 400, monkeypatch=monkeypatch, capsys=capsys)
    clean, attacked = rows.pop("GCN")
    assert len(rows) == 5 and attacked < clean - 20
    assert all(row[1] > attacked + 5 for row in rows.values())


def test_nettack_adds_heterophilous_edges(data_root, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", "--data", "cora", "snap", "--seeds", "1"])
    runpy.run_path(str(ROOT / "examples" / "attack_homophily.py"), run_name="__main__")
    shares = list(map(float, re.findall(r"([\d.]+)%", capsys.readouterr().out)))
    assert len(shares) == 6 and min(shares[0::3] + shares[2::3]) > 90


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_the_docs_run_and_their_links_lead_somewhere(page, request, tmp_path, monkeypatch):
    text, scope = page.read_text(encoding="utf-8"), {}
    for link in re.findall(r"\]\(([^):#]+)[#)]", text):
        assert (page.parent / link).exists()
    monkeypatch.chdir(tmp_path)
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        if "datasets.load(" in block:
            request.getfixturevalue("data_root")
        exec(block, scope)


def test_the_reproduction_page_shows_the_stored_results(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "reproduction")
    page = runpy.run_path(str(ROOT / "reproduction" / "page.py"))
    text = "".join(path.read_text(encoding="utf-8") for path in page["PAGES"])
    assert page["rewritten"](text) == text and all(t in text for t in page["tables"]().values())


def test_a_link_predictor_is_attacked_through_a_task_of_its_own():
    made = runpy.run_path(str(ROOT / "examples" / "link_prediction.py"))
    data, model = made["flips"].apply(made["data"]), made["model"].eval()
    first, second = model(data.x, data.edge_index)[data.edge_label_index[:, data.test_mask]]
    by_hand = roc_auc_score(data.edge_label[data.test_mask], (first * second).sum(1).detach())
    assert made["attacked"] == pytest.approx(by_hand) and by_hand < made["clean"] - 0.15
