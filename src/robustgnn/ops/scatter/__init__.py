"""The definition of each op, on gathers and segment reductions.

These run on any device and are twice differentiable. Each module has the ``forward`` of the
module of the same name in the fused back ends, and returns the op's result alone.
"""
