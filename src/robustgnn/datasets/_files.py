"""Finds a published file on disk, or downloads it."""

from __future__ import annotations

import hashlib
import json
import os
from functools import cache
from importlib.resources import files
from pathlib import Path

HOST = "https://raw.githubusercontent.com"
_HETEROBUST = "GemsLab/HeteRobust/93f99e0ac8e9af437fbfbb9a492732dcff159d74"
_PROGNN = "ChandlerBang/Pro-GNN/90e11956bf8145dc2ff441fc9923bc95b535f289"
_HECO = "liun-online/HeCo/20e8ca2042838877b2c815279920218b6bbea1db"
_RETRIES = 2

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
                f"{url(name)}, or read your own graph with datasets.read"
            )
        return path
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "robustgnn"
    try:
        return _cached(name, folder)
    except (OSError, ValueError) as error:
        cause = error if isinstance(error, OSError) else "what arrived has the wrong checksum"
        raise OSError(
            f"Could not download {url(name)} to {folder / name}: {cause}. To work offline, save it "
            f"as {Path(root or '<folder>') / name}, and name the folder in root= or ROBUSTGNN_DATA"
        ) from error


def _is_intact(content: bytes, name: str) -> bool:
    return hashlib.sha256(content).hexdigest() == checksums()[name]


def _cached(name: str, folder: Path) -> Path:
    """The file in the cache, downloaded if it is absent or damaged."""
    import pooch

    store = pooch.Pooch(
        folder, "", {name: checksums()[name]}, {name: url(name)}, retry_if_failed=_RETRIES
    )
    return Path(store.fetch(name, downloader=pooch.HTTPDownloader(progressbar=True, timeout=60)))
