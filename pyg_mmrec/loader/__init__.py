"""Loaders turn data into batches."""

from pyg_mmrec.loader.context import to_context
from pyg_mmrec.loader.interaction_loader import InteractionLoader
from pyg_mmrec.loader.mcn_link_loader import MCNLinkLoader
from pyg_mmrec.loader.mcn_loader import MCNLoader

__all__ = ["InteractionLoader", "MCNLinkLoader", "MCNLoader", "to_context"]
