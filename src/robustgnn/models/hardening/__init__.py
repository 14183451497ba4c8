"""One call that makes a user's model robust."""

from ._harden import harden
from ._hardened import Hardened, load_hardened
from ._report import HardeningReport

__all__ = ["Hardened", "HardeningReport", "harden", "load_hardened"]
