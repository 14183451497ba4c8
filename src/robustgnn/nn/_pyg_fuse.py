"""Keeps a stock layer with our aggregator from breaking other instances of its class.

PyG generates one ``propagate`` for each class, from the first instance that is made or unpickled.
An instance with a custom aggregator leaves the sparse-matrix branch out, and a later, ordinary
instance then fails on ``adj_t``. The generated code checks ``self.fuse`` on every call anyway, so
it is safe always to generate that branch.
"""

from __future__ import annotations

from functools import cache, wraps
from typing import Any

from torch_geometric.nn import MessagePassing


@cache
def install() -> None:
    """Patches PyG, once. A process that makes none of our aggregators never calls this."""
    generate = MessagePassing._set_jittable_templates

    @wraps(generate)
    def generate_both_branches(self: MessagePassing, *args: Any, **kwargs: Any) -> None:
        fuse, self.fuse = self.fuse, self.inspector.implements("message_and_aggregate")
        try:
            generate(self, *args, **kwargs)
        finally:
            self.fuse = fuse

    MessagePassing._set_jittable_templates = generate_both_branches
