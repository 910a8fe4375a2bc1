"""Refuses a job that cannot fit in memory, before it starts."""

import os

import torch
from torch_geometric.data import HeteroData

from pyg_mmrec import schema
from pyg_mmrec.errors import InputError
from pyg_mmrec.io.memory import get_memory_limit
from pyg_mmrec.models.memory import MemoryEstimate, estimate_model_memory
from pyg_mmrec.training.pretrain_settings import PretrainSettings
from pyg_mmrec.training.settings import Settings
from pyg_mmrec.utils.devices import resolve_device

_PROGRAM_BYTES = 600 << 20


class TooLargeError(InputError):
    """A job would not fit in memory."""


def estimate_training_memory(data: HeteroData, settings: Settings) -> MemoryEstimate:
    """The peak of training a recommender, beyond that of the program itself."""
    config = settings.sized_for(data).make_config()
    return settings.model_class.estimate_memory(data, config)


def estimate_pretraining_memory(
    data: HeteroData, settings: PretrainSettings
) -> MemoryEstimate:
    """The peak of pre-training, beyond that of the program itself."""
    item_count, degree = schema.sizes(data)[1], schema.pairs(data)[0].bincount()
    edge_count = item_count * min(settings.max_neighbors, item_count)
    if settings.min_count > 1:  # How many pairs recur is known only after counting.
        edge_count = 0
    return estimate_model_memory(data, 0) | {
        "lower 'channels'": item_count * settings.channels * 4 * 2,
        "lower 'max_neighbors'": min(edge_count, int(degree.square().sum())) * 100,
    }


def check_training_memory(data: HeteroData, settings: Settings) -> None:
    estimate = estimate_training_memory(data, settings)
    device = resolve_device(settings.device)
    if device.type == "cuda" and settings.model_class.uses_features:
        feature_bytes = sum(x.nbytes for x in schema.features(data).values())
        estimate["use narrower or float16 features"] = feature_bytes
    check_memory(estimate, device)


def sum_estimate(estimate: MemoryEstimate) -> int:
    """The bytes of one process."""
    return _PROGRAM_BYTES + sum(estimate.values())


def check_memory(estimate: MemoryEstimate, device: torch.device) -> None:
    """Raises if `estimate` exceeds the memory of `device`."""
    required = sum_estimate(estimate)
    advice = sorted(filter(estimate.get, estimate), key=lambda key: -estimate[key])
    if device.type == "cuda":
        limit, kind = torch.cuda.get_device_properties(device).total_memory, "GPU"
        advice.append("pass `device='cpu'`")
    else:
        limit, kind = get_memory_limit(), "main"
        if (rank_count := int(os.environ.get("LOCAL_WORLD_SIZE", 1))) > 1:
            required *= rank_count
            advice.insert(0, "start fewer ranks on each machine")
    if required > limit:
        raise TooLargeError(
            f"this job needs about {required / 1e9:,.1f} GB of {kind} memory, and "
            f"there are {limit / 1e9:,.1f} GB. In order of effect: {'; '.join(advice)}"
        )
