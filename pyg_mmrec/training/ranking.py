"""Trains a recommender."""

import os
from collections.abc import Sequence
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any

import torch
from torch_geometric.data import HeteroData

from pyg_mmrec import schema
from pyg_mmrec.datasets.pretrained import check_unseen
from pyg_mmrec.models import RecommenderModel
from pyg_mmrec.models.loop_settings import TrainSettings
from pyg_mmrec.models.plain_module import PlainModule
from pyg_mmrec.training.callbacks import Callback
from pyg_mmrec.training.checkpoint import Checkpoint
from pyg_mmrec.training.fingerprint import hash_data
from pyg_mmrec.training.history import History
from pyg_mmrec.training.loop import run_training_loop
from pyg_mmrec.training.ranking_task import RankingTask
from pyg_mmrec.training.settings import restore_settings
from pyg_mmrec.utils.devices import fork_seeded_rng, resolve_device


def fit(
    model: torch.nn.Module,
    data: HeteroData,
    progress: bool = True,
    *,
    callbacks: Sequence[Callback] = (),
    checkpoint: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> History:
    """Trains `model`, and leaves it at its best epoch on validation.

    The loss is the model's ``compute_loss``, and by default BPR.

    Args:
        model: A :class:`~pyg_mmrec.models.RecommenderModel`, or any module that returns
            ``(user_emb, item_emb)`` from no argument or from the data without its
            held-out pairs. It is moved to the training device.
        data: The split data, or the three outputs of ``RandomLinkSplit``. Its test
            part is never read.
        progress: Whether to show a progress bar.
        callbacks: Each is called with the :class:`History` after an epoch, on rank 0.
        checkpoint: A file that every epoch replaces. If it exists, training continues
            from it. Only ``epochs`` and ``device`` may then differ.
        **settings: Fields of :class:`TrainSettings`, over the defaults in the model's
            config. ``seed`` does not reset the weights.

    Raises:
        DivergenceError: If the loss is not finite.
    """
    TrainSettings.check_names(settings)
    data = schema.to_interaction_data(data)
    if not isinstance(model, RecommenderModel):
        model = PlainModule(data, model)
    config = asdict(model.config) if is_dataclass(model.config) else {}  # type: ignore[arg-type]
    if settings.get("large") is None:  # A model may have chosen when it was built.
        settings["large"] = getattr(model, "large", config.get("large"))
    resolved = restore_settings(type(model), config | settings)
    state = None
    if checkpoint is not None:
        shapes = {name: list(p.shape) for name, p in model.named_parameters()}
        fingerprint = vars(resolved) | hash_data(data) | {"parameters": shapes}
        del fingerprint["epochs"], fingerprint["device"]
        advice = "Pass the same arguments, or another `checkpoint`"
        state = Checkpoint(Path(checkpoint).expanduser(), fingerprint, advice)
    return train_model(model, data, resolved, progress, state, callbacks=callbacks)


def train_model(
    model: RecommenderModel,
    data: HeteroData,
    settings: TrainSettings,
    progress: bool,
    checkpoint: Checkpoint | None = None,
    validate: bool = True,
    callbacks: Sequence[Callback] = (),
) -> History:
    """:func:`fit` with resolved settings. Without `validate`, all epochs run."""
    if validate:
        schema.pairs(data, "val")  # Fail now, and not after the first epoch.
    check_unseen(data)
    model.to(resolve_device(settings.device))
    model.settings, history = settings.sized_for(data), History()
    with fork_seeded_rng(settings.seed):
        trained = model.get_trained_model()
        if model.uses_gradients and any(p.requires_grad for p in trained.parameters()):
            task = RankingTask(trained, data, settings)
            history = run_training_loop(
                task, settings, progress, checkpoint, validate, callbacks
            )
            del task  # Frees the optimizer's state.
        if validate:
            model.fit_validation(remove_test_pairs(data))
    return history


def remove_test_pairs(data: HeteroData) -> HeteroData:
    """A shallow copy of `data` that a choice of weights or settings may read."""
    result = schema.without_held_out(data)
    result[schema.INTERACTS][schema.PARTS["val"]] = schema.pairs(data, "val")
    return result
