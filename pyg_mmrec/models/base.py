import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_mmrec import schema
from pyg_mmrec.evaluation.embed import embed_rows, get_head
from pyg_mmrec.kernels import select_backend
from pyg_mmrec.models.loop_settings import BatchPolicy, TrainSettings
from pyg_mmrec.models.memory import MemoryEstimate, estimate_model_memory
from pyg_mmrec.models.setting_types import SearchRange
from pyg_mmrec.nn import BPRLoss, LatentItemGraph, ModalityGraph
from pyg_mmrec.scoring import Scorer

type SearchSpace = dict[str, SearchRange | Sequence[Any]]

# `epochs` is an upper bound, which a model without gradient steps also meets.
_COMMON_SETTINGS = "epochs", "seed", "device", "mixed_precision", "large"
_GRADIENT_SETTINGS = "batch_size", "lr", "lr_decay", "l2", "eval_every", "patience"


class InteractionBatch(NamedTuple):
    """Training triples, as three index vectors of one length."""

    user: Tensor
    positive_item: Tensor
    negative_item: Tensor


class RecommenderModel(torch.nn.Module):
    """The base class of a model that can be trained, tuned, saved and served.

    A subclass has a dataclass ``Config``, the constructor ``(data, config)``, and a
    ``forward`` that returns ``(user_emb, item_emb)``. If ``forward`` also takes
    ``users=None, items=None``, it is asked for just those rows. The other methods are
    optional hooks.

    Args:
        data: The training data.
        config: An instance of ``Config``.

    Attributes:
        presets: Settings by the name of a preset.
        search_space: What tuning draws each setting from: a :class:`SearchRange` or a
            list. Names that are not settings of the model are skipped.
        search_metric: The validation metric that tuning maximizes.
        uses_gradients: Whether the training loop runs.
        uses_features: Whether the constructor reads the items' content. It then gets
            the data on the training device.
        scorer_class: The :class:`~pyg_mmrec.scoring.Scorer` that ranks items, built
            from :meth:`get_scorer_arrays`. None scores the output of ``forward``.
        settings: The settings of the latest training.
    """

    @dataclass
    class Config:
        """The model's settings, each with a default. A field that has the name of a
        loop setting, such as ``lr``, changes that setting's default."""

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    search_space: ClassVar[SearchSpace] = {
        "lr": SearchRange(3e-4, 5e-2, log=True),
        "l2": SearchRange(1e-6, 1.0, log=True),
        "channels": [32, 64, 128, 256],
    }
    search_metric: ClassVar[str] = "recall@20"
    batch_policy: ClassVar[BatchPolicy] = BatchPolicy()
    uses_gradients: ClassVar[bool] = True
    uses_features: ClassVar[bool] = True
    scorer_class: ClassVar[type[Scorer] | None] = None

    settings = TrainSettings()

    def __init__(self, data: HeteroData, config: Any = None) -> None:
        super().__init__()
        self.config = config
        self.num_users, self.num_items = schema.sizes(data)

    @classmethod
    def from_config(cls, data: HeteroData, config: Any) -> Self:
        """Calls the constructor with `config`, or with the fields that it names."""
        parameters = list(inspect.signature(cls.__init__).parameters)[2:]
        values = {field.name: getattr(config, field.name) for field in fields(config)}
        if parameters and parameters[0] not in values:
            return cls(data, config)
        return cls(data, **{name: values[name] for name in values.keys() & parameters})

    @classmethod
    def get_setting_names(cls, config: Any) -> list[str]:
        """The settings that have an effect. Giving any other is an error."""
        names = [field.name for field in fields(config)]
        gradient_names = _GRADIENT_SETTINGS if cls.uses_gradients else ()
        return list(dict.fromkeys([*names, *gradient_names, *_COMMON_SETTINGS]))

    @classmethod
    def derive_settings(cls, is_large: bool) -> dict[str, Any]:
        """The defaults that depend on the size of the data, for fields left at None."""
        return {}

    @classmethod
    def get_search_space(cls, data: HeteroData) -> SearchSpace:
        """The part of :attr:`search_space` that applies to `data`."""
        return dict(cls.search_space)

    @classmethod
    def estimate_memory(cls, data: HeteroData, config: Any) -> MemoryEstimate:
        """The peak bytes of training, by the advice that would reduce them."""
        return estimate_model_memory(data, getattr(config, "channels", 0))

    def get_item_table(self) -> Tensor | None:
        """The item embeddings that pre-trained ones initialize: ``self.item_emb``."""
        table = getattr(self, "item_emb", None)
        return getattr(table, "weight", table)

    def get_trained_model(self) -> "RecommenderModel":
        """The part of the model that the loop trains, by default all of it."""
        return self

    def make_loader(self, data: HeteroData, batch_size: int) -> Iterable[Any] | None:
        """The batches for :meth:`compute_loss`, iterated once an epoch.

        None selects an :class:`InteractionBatch` of the training pairs.
        """
        return None

    def get_parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        """Adam's parameter groups. `lr` applies to a group that sets none.

        By default a graph layer that gets one gradient an epoch has its own rates.
        """
        rates = dict.fromkeys(self.parameters(), lr)
        for module in self.modules():
            if getattr(module, "cached", False) and not getattr(module, "relearn", 0):
                if isinstance(module, ModalityGraph):
                    rates |= dict.fromkeys(module.parameters(), self.settings.graph_lr)
                elif isinstance(module, LatentItemGraph):
                    rates[module.logits] = self.settings.modality_lr
        return [
            {"params": [p for p in rates if rates[p] == rate], "lr": rate}
            for rate in dict.fromkeys(rates.values())
        ]

    def on_epoch_start(self, epoch: int) -> None:
        """Runs before each epoch's first batch, in training mode. Epochs count from 1.

        State that it draws from torch's generator is repeated when a run resumes.
        """

    @property
    def has_custom_loss(self) -> bool:
        """Large data merges batches only for the default loss, whose cost is linear."""
        return type(self).compute_loss is not RecommenderModel.compute_loss

    def compute_loss(self, batch: Any) -> Tensor | Mapping[str, Tensor]:
        """A scalar, or named scalars that are summed and logged. By default BPR."""
        return self.compute_pair_loss(*self.embed_batch(batch))

    def embed_batch(self, batch: InteractionBatch) -> tuple[Tensor, Tensor, Tensor]:
        """The arguments of :class:`~pyg_mmrec.nn.BPRLoss`, from one call of the model:
        the users' embeddings, item embeddings, and each triple's indices into those."""
        items, index = _deduplicate_items(torch.stack(batch[1:]))
        sizes = self.num_users, self.num_items
        return *embed_rows(self, sizes, batch.user, items), index

    def compute_pair_loss(self, user: Tensor, item: Tensor, index: Tensor) -> Tensor:
        """BPR, or the loss of the model's ``head``, with the ``l2`` penalty."""
        if (head := get_head(self)) is not None:
            return head.compute_loss(user, item, index, self.settings.l2)
        return BPRLoss(self.settings.l2)(user.float(), item.float(), index)

    def fit_validation(self, data: HeteroData) -> None:
        """Fits :meth:`get_validation_parameters` after the loop. `data` has validation
        pairs and no test pairs."""

    def get_validation_parameters(self) -> list[torch.nn.Parameter]:
        """What :meth:`fit_validation` sets. A refit on all pairs copies them."""
        return []

    def get_scorer_arrays(self) -> dict[str, Any]:
        """The tensors or NumPy arrays that :attr:`scorer_class` is constructed from."""
        raise NotImplementedError("`scorer_class` requires `get_scorer_arrays`")

    def get_serving_arrays(self, data: HeteroData) -> dict[str, Tensor]:
        """Further arrays that a run stores for its scorer, such as terms of reasons."""
        return {}

    def get_report(
        self, evaluate: Callable[[torch.nn.Module], Mapping[str, float]]
    ) -> dict[str, Any]:
        """Further entries of ``metrics.json``. `evaluate` measures a submodule."""
        weights = getattr(self, "modality_weights", None)
        return {} if weights is None else {"modality_weights": weights}


def _deduplicate_items(ids: Tensor) -> tuple[Tensor, Tensor]:
    """The items to embed, and the index of each of `ids` among them."""
    if select_backend(ids) != "numba":  # Counting them would synchronize with a GPU.
        return ids.flatten(), torch.arange(ids.numel(), device=ids.device).view_as(ids)
    # A popular item has many edges and occurs many times in a batch.
    is_used = ids.flatten().bincount().bool()  # Faster than the sort in `unique`.
    return is_used.nonzero().flatten(), (is_used.cumsum(0) - 1).take(ids)
