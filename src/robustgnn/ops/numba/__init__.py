"""Fused CPU kernels: one module for each op, imported when that op first runs."""
