import csv
import io
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import pytest

from robustgnn.evaluation import Report

STORED = Path(__file__).parents[1] / "stored" / "audit-1.json"


def test_a_file_of_version_1_opens_whole(tmp_path):
    report = Report.load(STORED)
    assert report.to_json(tmp_path / "again.json") == STORED.read_text(encoding="utf-8").replace(
        '"version": 1', '"version": 2'
    )
    assert Report.load(tmp_path / "again.json") == report and len(report.cells) == 16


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
