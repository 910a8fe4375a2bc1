"""A model from its settings."""

import os

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_mmrec import schema
from pyg_mmrec.datasets.pretrained import read_embeddings
from pyg_mmrec.errors import InputError
from pyg_mmrec.models import RecommenderModel
from pyg_mmrec.training.capacity import check_training_memory
from pyg_mmrec.training.settings import Settings
from pyg_mmrec.utils.devices import fork_seeded_rng, resolve_device


def build_model(
    data: HeteroData,
    settings: Settings,
    init: str | os.PathLike[str] | Tensor | None = None,
) -> RecommenderModel:
    """The untrained model that `settings` describe. It never sees held-out pairs.

    Args:
        data: The split data.
        settings: The settings.
        init: The initial item table: a pre-training run, whose embeddings are matched
            by ID, or one row for each item. Other items are initialized as usual.

    Raises:
        InputError: If the pre-training run has seen held-out pairs of `data`, or
            training the model would not fit in memory.
    """
    data = schema.to_interaction_data(data)
    settings, model_class = settings.sized_for(data), settings.model_class
    check_training_memory(data, settings)
    if init is not None and not isinstance(init, Tensor):
        init = read_embeddings(init, data)[0]
    data = schema.without_held_out(data)
    device = resolve_device(settings.device) if model_class.uses_features else "cpu"
    with fork_seeded_rng(settings.seed):
        model = model_class.from_config(data.to(device), settings.make_config())
    if init is not None:
        if (table := model.get_item_table()) is None:
            raise InputError(
                f"`init` requires item embeddings; model={settings.model} has none"
            )
        _initialize_table(table, init)
    return model.to(device)


@torch.no_grad()
def _initialize_table(table: Tensor, embeddings: Tensor) -> None:
    """Wider embeddings are reduced to their principal directions."""
    embeddings = embeddings.to(table)
    if embeddings.size(1) > table.size(1):
        directions = torch.linalg.eigh(embeddings.T @ embeddings).eigenvectors
        embeddings = F.normalize(embeddings @ directions[:, -table.size(1) :])
    is_known = embeddings.any(1)
    table[is_known, : embeddings.size(1)] = embeddings[is_known]
