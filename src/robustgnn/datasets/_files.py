"""Finds a published file on disk, or downloads it."""

from __future__ import annotations

import hashlib
import json
import os
import urllib.request
from functools import cache
from http.client import HTTPException
from importlib.resources import files
from pathlib import Path

from tqdm import tqdm

from .._files import atomic

HOST = "https://raw.githubusercontent.com"
_HETEROBUST = "GemsLab/HeteRobust/93f99e0ac8e9af437fbfbb9a492732dcff159d74"
_PROGNN = "ChandlerBang/Pro-GNN/90e11956bf8145dc2ff441fc9923bc95b535f289"
_HECO = "liun-online/HeCo/20e8ca2042838877b2c815279920218b6bbea1db"

Root = str | os.PathLike[str] | None


@cache
def checksums() -> dict[str, str]:
    return json.loads(files(__package__).joinpath("checksums.json").read_bytes())


def url(name: str) -> str:
    dataset, file = name.split("/")
    if dataset in ("acm", "dblp", "aminer"):
        return f"{HOST}/{_HECO}/data/{name}"
    for word in ("meta", "nettack", "splits"):
        if f"_{word}" in file:
            return f"{HOST}/{_PROGNN}/{word}/{file}"
    return f"{HOST}/{_HETEROBUST}/datasets/data/{file}"


def fetch(name: str, root: Root) -> Path:
    """The verified file ``<data set>/<file>``. Only the user's cache is ever written to."""
    root = root or os.environ.get("ROBUSTGNN_DATA")
    if root and (path := Path(root).expanduser() / name).exists():
        if not _is_intact(path.read_bytes(), name):
            raise ValueError(
                f"{path} is not the published file: its SHA-256 checksum differs. Replace it from "
                f"{url(name)}, or read your own graph with datasets.read_npz"
            )
        return path
    path = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "robustgnn" / name
    if not (path.exists() and _is_intact(path.read_bytes(), name)):
        try:
            _download(name, path)
        except (OSError, HTTPException) as error:
            raise OSError(
                f"Could not download {url(name)} to {path}: {error}. To work offline, save it as "
                f"{Path(root or '<folder>') / name}, and name the folder in root= or ROBUSTGNN_DATA"
            ) from error
    return path


def _is_intact(content: bytes, name: str) -> bool:
    return hashlib.sha256(content).hexdigest() == checksums()[name]


def _download(name: str, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        urllib.request.urlopen(url(name), timeout=60) as response,
        tqdm.wrapattr(response, "read", total=response.length, desc=name) as source,
    ):
        content = b"".join(iter(lambda: source.read(2**16), b""))
    if not _is_intact(content, name):
        raise OSError("what arrived has the wrong SHA-256 checksum")
    with atomic(path) as file:
        file.write(content)
