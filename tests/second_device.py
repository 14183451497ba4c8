"""A stand-in for a GPU: real values on a device called "sim", which like CUDA refuses to mix its
tensors with the CPU's, and like Apple's MPS has no float64.

Importing it changes PyTorch for good, so it needs a process of its own, and torch 2.10 or later.
Run as a module, it does every job of ``tests/device_jobs.py`` there.
"""

import os
import sys
import traceback

import torch
from torch.utils import backend_registration
from torch.utils._pytree import tree_leaves, tree_map

aten, CpuGenerator, STREAM = torch.ops.aten, torch.Generator, torch.Generator()


class Backend(backend_registration._DummyBackendModule):
    def get_rng_state(self, device=None):
        return STREAM.get_state()

    def set_rng_state(self, state, device=None):
        STREAM.set_state(state)

    def manual_seed_all(self, seed):
        STREAM.manual_seed(seed)

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]


backend_registration._setup_privateuseone_for_python_backend("sim", Backend())
SIM = torch.device("sim", 0)


class OnSim(torch.Tensor):
    """Wraps the CPU tensor ``host``."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    is_mps = True

    def __new__(cls, host):
        if host.dtype == torch.float64:
            raise TypeError("The device has no float64")
        form = {"dispatch_layout": True}
        if host.layout == torch.strided:
            form = {"strides": host.stride(), "storage_offset": host.storage_offset()}
        self = cls._make_wrapper_subclass(cls, host.shape, dtype=host.dtype, device=SIM, **form)
        self.host = host
        return self

    def __repr__(self):
        return f"OnSim({self.host})"

    def tolist(self):
        return self.host.tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("A device's tensor is no array")
        return self.detach().cpu().numpy()

    def __tensor_flatten__(self):
        return ["host"], None

    @staticmethod
    def __tensor_unflatten__(parts, *_):
        return OnSim(parts["host"])

    def __deepcopy__(self, memo):
        twin = self.detach().clone().requires_grad_(self.requires_grad)
        vars(twin).update(vars(self), host=twin.host)
        return twin

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return dispatch(op, args, kwargs or {})


def refuse_mixing(op, args, kwargs):
    name, tensors = op.overloadpacket.__name__, tree_leaves((args, kwargs))
    strays = [t for t in tensors if isinstance(t, torch.Tensor) and not isinstance(t, OnSim)]
    if name.strip("_").startswith("index") and args[1:] and isinstance(args[1], list):
        strays = [t for t in strays if not any(t is index for index in args[1])]
    if not (name.endswith("_") and strays and strays[0] is args[0]):
        strays = [t for t in strays if t.dim()]  # a scalar may stay on the CPU
    if strays and name != "copy_" and any(isinstance(t, OnSim) for t in tensors):
        raise RuntimeError(f"{op} got tensors on both sim and cpu")


def on_host(op, args, kwargs):
    def lowered(value):
        if isinstance(value, torch.device):
            return torch.device("cpu")
        return value.host if isinstance(value, OnSim) else value

    args, kwargs = tree_map(lowered, (args, kwargs))
    if torch.Tag.nondeterministic_seeded not in op.tags or kwargs.get("generator"):
        return op(*args, **kwargs)
    state = torch.get_rng_state()  # the device has a random stream of its own
    torch.set_rng_state(STREAM.get_state())
    out = op(*args, **kwargs)
    STREAM.set_state(torch.get_rng_state())
    torch.set_rng_state(state)
    return out


def dispatch(op, args, kwargs):
    if op is torch.ops.prim.layout.default:
        return args[0].host.layout
    if op.namespace == "robustgnn":  # its Python body must see the device
        return op._op_dk(torch._C.DispatchKey.CompositeExplicitAutograd, *args, **kwargs)
    refuse_mixing(op, args, kwargs)
    out, given = on_host(op, args, kwargs), tree_leaves((args, kwargs))
    if kwargs.get("device") == torch.device("cpu"):
        return out
    edited = {id(t.host): t for t in given if isinstance(t, OnSim) and op._schema.is_mutable}

    def raised(value):
        if not isinstance(value, torch.Tensor) or any(value is t for t in given):
            return value
        if (old := edited.get(id(value))) is not None:
            if value.layout == torch.strided and old.shape != value.shape:
                with torch._C._DisableTorchDispatch():
                    old.data = OnSim(value)
            return old
        if op.is_view and not args[0].is_inference():
            with torch.inference_mode(False):
                return OnSim(value)
        return OnSim(value)

    return tree_map(raised, out)


class _MakesGenerators(type):
    def __instancecheck__(cls, value):
        return isinstance(value, CpuGenerator)

    def __call__(cls, device="cpu"):
        return CpuGenerator()


LIBRARY = torch.library.Library("aten", "IMPL")
_FACTORIES = "empty empty_strided zeros ones full arange rand randn randint randperm eye"
for packet in (getattr(aten, name) for name in [*_FACTORIES.split(), "scalar_tensor"]):
    for op in (getattr(packet, name) for name in packet.overloads() if "name" not in name):
        if any(argument.name == "device" for argument in op._schema.arguments):
            LIBRARY.impl(
                op, lambda *a, op=op, **k: dispatch(op, a, k | {"device": SIM}), "PrivateUse1"
            )
LIBRARY.impl("_copy_from", lambda a, b, *_: dispatch(aten.copy_.default, (b, a), {}), "PrivateUse1")
torch.__future__.set_swap_module_params_on_conversion(True)


if __name__ == "__main__":
    from tests.device_jobs import JOBS
    from tests.short_surrogate import short_surrogate

    short_surrogate().start()
    torch.Generator = _MakesGenerators("Generator", (), {})
    for name in sys.argv[1:] or JOBS:
        try:
            JOBS[name](SIM)
            print("passed", name, flush=True)
        except Exception:
            print("failed", name, traceback.format_exc(), flush=True)
    os._exit(0)  # the back end cannot be shut down
