"""A transferred attack of a few steps, for the many tests that do not judge its strength."""

from functools import partial
from unittest.mock import patch

from robustgnn.attack import PRBCD
from robustgnn.attack._stand_ins import trained_surrogate
from robustgnn.attack.search import _transferred
from robustgnn.graph.cache import ContentCache


def _briefly_trained(*args):
    with patch("robustgnn.models._networks.GCN.default_epochs", 30, create=True):
        return trained_surrogate(*args)


short_surrogate = partial(
    patch.multiple,
    _transferred,
    trained_surrogate=_briefly_trained,
    PRBCD=partial(PRBCD, epochs=15),
    _found=ContentCache(capacity=16),  # apart from the results of the full attack
)
