"""Compiles every Triton kernel for the GPU named on the command line, without needing one.

The ops run on CPU tensors with each launch turned into a compilation, so that the kernels get the
argument types and specialisations that they get in use. Prints each kernel's name.
"""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget

from robustgnn.graph import pointers
from robustgnn.ops._backend import implementation


class Driver:
    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", int(sys.argv[1]), 32)


def compile_only(self, *args, warmup, run=triton.JITFunction.run, **options):
    assert run(self, *args, warmup=True, **options).asm["cubin"]
    print(self.__name__)


def exercise(degrees, width, heads, dtype):
    indptr = pointers(torch.tensor(degrees))
    col = torch.zeros(sum(degrees), dtype=torch.long)
    x, weight = torch.ones(len(degrees), width, dtype=dtype), torch.ones(len(col), dtype=dtype)
    h, keep = x.view(len(x), heads, -1), weight.unsqueeze(1).repeat(1, heads)
    for name, args in {
        "weighted_sum": (x, weight, indptr, col),
        "soft_medoid": (x, weight, indptr, col, 1.0),
        "soft_median": (x, weight, indptr, col, 1.0),
        "masked_attention": (h, h, keep, indptr, col),
    }.items():
        out, *saved = implementation(name, "triton").forward(*args)
        implementation(name, "triton").backward(out, saved, [True, True], *args)
    implementation("top_k", "triton").forward(weight, indptr, heads)


if __name__ == "__main__":
    triton.runtime.driver.set_active(Driver())
    triton.JITFunction.run = compile_only
    torch.empty = torch.zeros  # nothing fills the buffers
    exercise([3, 64, 500, 3000], 64, 8, torch.float32)  # every class of rows
    exercise([3, 4], 6, 2, torch.float64)
    torch.use_deterministic_algorithms(True)
    exercise([1], 1, 1, torch.float32)  # Triton turns an argument of 1 into a constant
