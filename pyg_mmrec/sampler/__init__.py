"""Samplers find indices."""

from pyg_mmrec.sampler.mcn_sampler import MCNSampler
from pyg_mmrec.sampler.negative import NegativeSampler

__all__ = ["MCNSampler", "NegativeSampler"]
