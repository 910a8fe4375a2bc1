"""Triton kernels. They do not check their indices."""
