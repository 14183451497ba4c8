from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def bar(items: Iterable[Any] | None, title: str, progress: bool | None, **options: Any) -> Any:
    """A progress bar that is shown on request or, for None, on a terminal."""
    hidden = None if progress is None else not progress
    return tqdm(items, title, leave=False, disable=hidden, **options)
