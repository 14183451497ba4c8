from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from .. import ops
from ..graph import EdgeType, GraphLike, check_metapaths


def metapath_prior(
    edge_index_dict: Mapping[EdgeType, GraphLike], metapath: Sequence[EdgeType]
) -> tuple[Tensor, Tensor]:
    """The ``edge_index`` of the pairs that a metapath joins, and each one's transition prior.

    The prior is the chance that a walk from the target, back along the path, ends at the source.
    The product is computed once for each graph; any edit is noticed.
    """
    (path,) = check_metapaths([metapath])
    paths = ops.Metapaths.of([path], {}, edge_index_dict, None, torch.get_default_dtype())
    return paths.product(path, True).to_edges()
