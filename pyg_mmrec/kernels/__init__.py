"""Numba and Triton kernels. Both libraries load slowly, so import them on first use."""

from pyg_mmrec.kernels.backend import select_backend

__all__ = ["select_backend"]
