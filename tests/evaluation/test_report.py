import csv
import io
import json
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import pytest

from robustgnn.cli._outputs import REPORTS
from robustgnn.evaluation import Report

STORED = Path(__file__).parents[1] / "stored" / "audit-1.json"


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_a_stored_file_opens_whole_and_prints(version, tmp_path):
    path = STORED.with_name(f"audit-{version}.json")
    stored, report = json.loads(path.read_bytes()), Report.load(path)
    written = json.loads(report.to_json(tmp_path / "again.json"))
    assert (stored["version"], written["version"]) == (version, 4)
    for old, new in zip(stored["cells"], written["cells"], strict=True):
        assert old.items() <= new.items()
    assert all(written[key] == stored[key] for key in stored.keys() - {"version", "cells"})
    assert Report.load(tmp_path / "again.json") == report
    first = report.cells[0]
    clean = [c.accuracy for c in report.cells if (c.model, c.test) == (first.model, "clean")]
    assert report.score(first.model, "clean").mean == pytest.approx(sum(clean) / len(clean))
    assert all(first.model in text for text in (str(report), report.to_html()))
    for kind, words in REPORTS.items():
        assert words in getattr(report, f"to_{kind}")().encode()[:512]


def test_bad_files_are_named(tmp_path):
    text = STORED.read_text(encoding="utf-8")
    for content, cause in (
        (text[:99], "Cannot read"),
        (text.replace('"accuracy": 0.', '"accuracy": 9.'), "'accuracy'"),
        (text.replace('"version": 1', '"version": 99'), "Upgrade"),
    ):
        (tmp_path / "r").write_text(content, encoding="utf-8")
        with pytest.raises(ValueError, match=cause):
            Report.load(tmp_path / "r")


def test_users_text_stays_text():
    name, report = '=1+1<script src="x">\x1b[2J', Report.load(STORED)
    cells = [replace(c, model=name, note=name) if c.model == "gcn" else c for c in report.cells]
    report, tags, texts = replace(report, cells=cells), set(), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.update([tag, *dict(attributes)])
    parser.handle_data = texts.append
    parser.feed(report.to_html())
    assert name in texts and {"svg", "table"} <= tags and not tags & {"script", "src", "href"}
    rows = list(csv.DictReader(io.StringIO(report.to_csv())))
    assert rows[0]["model"] == rows[0]["note"] == f"'{name}" and "\x1b" not in str(report)
    assert [float(row["accuracy"]) for row in rows[:4]] == [cell.accuracy for cell in cells[:4]]


def test_a_failed_attack_leaves_the_worst_case_unknown():
    report = Report.load(STORED)
    report.cells[1] = replace(report.cells[1], status="failed", accuracy=None, note="Oops")
    assert report.table()[-1][:2] == ["gcn", "failed"] and "gcn (evasion) failed: Oops" in str(
        report
    )
