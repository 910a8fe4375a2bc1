"""Pre-training PMGT on an item graph."""

from collections.abc import Sequence
from typing import Any

from torch_geometric.data import Data

from pyg_mmrec.models.pmgt import PMGT
from pyg_mmrec.training.callbacks import Callback
from pyg_mmrec.training.checkpoint import Checkpoint
from pyg_mmrec.training.history import History
from pyg_mmrec.training.loop import run_training_loop
from pyg_mmrec.training.pretrain_settings import PretrainSettings
from pyg_mmrec.training.pretraining_task import PretrainingTask
from pyg_mmrec.utils.devices import fork_seeded_rng


def pretrain(
    graph: Data,
    preset: str = "default",
    progress: bool = True,
    *,
    callbacks: Sequence[Callback] = (),
    **settings: Any,
) -> tuple[PMGT, History]:
    """Pre-trains PMGT, and returns it at its best epoch on held-out edges.

    Args:
        graph: The graph, with features as ``x`` or ``<modality>_feat``, and optionally
            ``edge_weight``. :func:`item_graph` makes it from interactions.
        preset: ``"default"`` or ``"paper"``.
        progress: Whether to show a progress bar.
        callbacks: As in :func:`~pyg_mmrec.fit`.
        **settings: Fields of :class:`PretrainSettings`.
    """
    return pretrain_model(
        graph, PretrainSettings.of(preset, **settings), progress, callbacks=callbacks
    )


def pretrain_model(
    graph: Data,
    settings: PretrainSettings,
    progress: bool,
    checkpoint: Checkpoint | None = None,
    callbacks: Sequence[Callback] = (),
) -> tuple[PMGT, History]:
    """:func:`pretrain`, with the loop's checkpoint."""
    with fork_seeded_rng(settings.seed):
        task = PretrainingTask(graph, settings)
        history = run_training_loop(
            task, settings, progress, checkpoint, callbacks=callbacks
        )
        if settings.whiten:
            task.whiten_output()
    return task.model, history
