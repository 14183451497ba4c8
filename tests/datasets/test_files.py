import csv
import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pooch
import pytest

from robustgnn.datasets import _files

NAME, BODY = "cora/cora.npz", b"graph" * 1000


@pytest.fixture
def server(monkeypatch, tmp_path):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            httpd.requests += 1
            self.send_response(httpd.status)
            self.send_header("Content-Length", str(len(BODY)))
            self.end_headers()
            self.wfile.write(BODY[:99] if httpd.requests <= httpd.cuts else httpd.body)

    httpd = HTTPServer(("127.0.0.1", 0), Handler)
    httpd.requests, httpd.status, httpd.body = 0, 200, BODY
    httpd.cuts = 0
    threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setattr(_files, "HOST", f"http://127.0.0.1:{httpd.server_port}")
    monkeypatch.setattr(_files, "checksums", lambda: {NAME: hashlib.sha256(BODY).hexdigest()})
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda _: None))
    monkeypatch.setattr(pooch.get_logger(), "disabled", True)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("ROBUSTGNN_DATA", raising=False)
    yield httpd
    httpd.shutdown()
    httpd.server_close()


def test_it_downloads_once_and_repairs_its_cache(server, tmp_path, capsys):
    path = _files.fetch(NAME, tmp_path / "root")
    assert path == tmp_path / "cache/robustgnn" / NAME and not (tmp_path / "root").exists()
    assert "100%" in capsys.readouterr().err
    assert _files.fetch(NAME, None).read_bytes() == BODY and server.requests == 1
    path.write_bytes(b"damaged")
    assert _files.fetch(NAME, None).read_bytes() == BODY


@pytest.mark.parametrize(
    ("status", "body", "message"),
    [(404, BODY, "404"), (200, BODY[:99], "Connection broken"), (200, BODY[::-1], "checksum")],
    ids=["missing", "cut", "wrong"],
)
def test_a_failed_download_leaves_nothing(server, tmp_path, status, body, message):
    server.status, server.body = status, body
    with pytest.raises(OSError, match=f"{message}.*ROBUSTGNN_DATA") as raised:
        _files.fetch(NAME, None)
    assert ("checksum" in str(raised.value)) == (message == "checksum")
    assert list((tmp_path / "cache/robustgnn/cora").iterdir()) == []


def test_a_cut_connection_is_tried_again(server):
    server.cuts = 2
    assert _files.fetch(NAME, None).read_bytes() == BODY and server.requests == 3


def test_the_users_folder_is_only_read(server, tmp_path, monkeypatch):
    monkeypatch.setenv("ROBUSTGNN_DATA", str(tmp_path))
    (tmp_path / "cora").mkdir()
    (tmp_path / NAME).write_bytes(BODY)
    assert _files.fetch(NAME, None) == tmp_path / NAME
    (tmp_path / NAME).write_bytes(b"mine")
    with pytest.raises(ValueError, match="not the published file"):
        _files.fetch(NAME, None)
    assert (tmp_path / NAME).read_bytes() == b"mine" and server.requests == 0


def test_addresses_and_checksums_are_the_published_ones(data_root):
    if not (data_root / "SOURCES.tsv").exists():
        pytest.skip("needs the list of sources")
    for row in csv.DictReader((data_root / "SOURCES.tsv").read_text().splitlines(), delimiter="\t"):
        assert (_files.url(row["file"]), _files.checksums()[row["file"]]) == (
            row["url"],
            row["sha256"],
        )
