"""Fused GPU kernels: one module for each op, imported at its first CUDA call.

The kernels work in their inputs' type, float32 or float64, and take 64-bit offsets. They loop with
``while``, because Triton's interpreter cannot use a loaded value in ``range`` under NumPy 2.4.
"""
