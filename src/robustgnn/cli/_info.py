"""``robustgnn info``: versions and back ends."""

from __future__ import annotations

import platform
from argparse import Namespace
from importlib import metadata

import torch

from .. import ops


def info(_: Namespace) -> None:
    print(f"{'python':<17}{platform.python_version()}")
    required = "robustgnn", "torch", "torch-geometric", "numpy", "scipy", "numba"
    for name in (*required, "triton", "torch-scatter", "torch-sparse", "matplotlib"):
        found = next(iter(metadata.distributions(name=name)), None)
        print(f"{name:<17}{found.version if found else 'not installed'}")
    devices = {f"cuda:{i}": torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())}
    for device, name in {"cpu": f"{torch.get_num_threads()} threads", **devices}.items():
        ops.weighted_sum(torch.ones(1, 1, device=device), torch.zeros(2, 1, device=device).long())
        print(f"{device:<17}{name}, {ops.last_backend()} back end")
