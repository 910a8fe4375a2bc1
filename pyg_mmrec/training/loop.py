"""The one training loop. A task supplies the batches, the loss and the optimizer."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict
from functools import partial
from statistics import fmean
from time import perf_counter
from typing import Any, Protocol

import torch
from torch import Tensor

from pyg_mmrec.errors import DivergenceError
from pyg_mmrec.evaluation.embed import get_device
from pyg_mmrec.models.loop_settings import LoopSettings
from pyg_mmrec.models.plain_module import PlainModule
from pyg_mmrec.nn import refresh_graphs
from pyg_mmrec.nn.graph_layer import share_graph_search
from pyg_mmrec.notices import log_notice
from pyg_mmrec.training.best_weights import BestWeights
from pyg_mmrec.training.callbacks import Callback, show_progress_bar
from pyg_mmrec.training.checkpoint import Checkpoint
from pyg_mmrec.training.cuda_graph import GraphedStep
from pyg_mmrec.training.history import TOTAL_LOSS, History
from pyg_mmrec.utils.csr import raise_malloc_thresholds
from pyg_mmrec.utils.devices import get_random_state, set_random_state
from pyg_mmrec.utils.distributed import get_job_group


class Task(Protocol):
    """What the loop needs to train one kind of model."""

    monitor: str
    graphed_step: GraphedStep | None

    @property
    def model(self) -> torch.nn.Module: ...

    @property
    def loader(self) -> Iterable[Any]: ...

    @property
    def optimizer(self) -> torch.optim.Optimizer: ...

    def start_epoch(self, epoch: int) -> None: ...

    def compute_losses(self, batch: Any) -> dict[str, Tensor]:
        """The total as ``"loss"``, and any named terms."""

    def compute_validation_score(self) -> float:
        """Higher is better."""


def run_training_loop(
    task: Task,
    settings: LoopSettings,
    progress: bool = False,
    checkpoint: Checkpoint | None = None,
    validate: bool = True,
    callbacks: Sequence[Callback] = (),
) -> History:
    """Trains until validation stops improving, and restores the best epoch.

    Continues from a `checkpoint` that has a state, and saves to it after each epoch.
    Without `validate`, runs all epochs and keeps the last.
    """
    model, history, group = task.model, History(), get_job_group()
    schedule = torch.optim.lr_scheduler.ExponentialLR(task.optimizer, settings.lr_decay)
    with ExitStack() as stack:
        best = stack.enter_context(closing(BestWeights()))
        stack.enter_context(share_graph_search(model, group))
        callbacks = list(callbacks) if group.rank == 0 else []
        if progress and group.rank == 0:
            bar = show_progress_bar("epoch" if validate else "refit", settings.epochs)
            callbacks.append(stack.enter_context(bar))
        if checkpoint and checkpoint.state:
            history = _restore_state(task, best, checkpoint.state)
            checkpoint.state = None  # Frees the copy of the weights.
        history.monitor = task.monitor
        refresh_graphs(model)

        for epoch in range(len(history.losses) + 1, settings.epochs + 1):
            if sum(e > history.best_epoch for e in history.scores) >= settings.patience:
                break
            _record_epoch(task, history, epoch, settings.lr)
            schedule.step()
            is_due = epoch % settings.eval_every == 0 or epoch == settings.epochs
            if validate and is_due:
                start = perf_counter()
                score = task.compute_validation_score()
                history.scores[epoch] = group.broadcast_from_rank_zero(score)
                history.evaluation_seconds.append(perf_counter() - start)
                if history.best_epoch == epoch < settings.epochs:
                    best.store_state(model.state_dict())
            if checkpoint:
                checkpoint.save_state(_collect_state(task, history, best))
            for callback in callbacks:
                callback(history)
        if validate and history.best_epoch < len(history.losses):
            model.load_state_dict(best.read_state())
    _report_unused_parameters(task, history)
    model.eval()
    return history


def train_epoch(task: Task, epoch: int = 1) -> dict[str, float]:
    """One pass over the loader. Returns the mean of the loss and of each term."""
    raise_malloc_thresholds()
    # The ranks must draw the same batches, also after each has used its own dropout.
    device, group = get_device(task.model), get_job_group()
    set_random_state(group.broadcast_from_rank_zero(get_random_state(device)), device)
    task.model.train()
    task.start_epoch(epoch)
    run_step = partial(_run_step, task)
    if task.graphed_step is not None:
        task.graphed_step.start_epoch()
        run_step = partial(task.graphed_step.run_step, run_step)
    values = defaultdict(list)
    for batch in task.loader:
        for name, value in run_step(batch).items():
            values[name].append(value)
    # Validation now sees the graph of the current weights, and the next epoch reuses
    # its neighbours.
    refresh_graphs(task.model)
    means = {name: float(torch.stack(x).float().mean()) for name, x in values.items()}
    by_rank = group.all_gather_objects(means)
    return {name: fmean(x[name] for x in by_rank if name in x) for name in means}


def _run_step(task: Task, batch: Any) -> dict[str, Tensor]:
    losses = task.compute_losses(batch)
    losses[TOTAL_LOSS].backward()
    task.optimizer.step()
    task.optimizer.zero_grad()
    return {name: value.detach() for name, value in losses.items()}


def _record_epoch(task: Task, history: History, epoch: int, lr: float) -> None:
    start = perf_counter()
    terms = train_epoch(task, epoch)
    if not terms:
        raise ValueError(f"the loader yielded no batch in epoch {epoch}")
    history.losses.append(terms.pop(TOTAL_LOSS))
    history.epoch_seconds.append(perf_counter() - start)
    for name, value in terms.items():
        history.loss_terms.setdefault(name, {})[epoch] = value
    if not math.isfinite(history.losses[-1]):
        raise DivergenceError(
            f"the loss is not finite in epoch {epoch}: try a lower 'lr' than {lr}"
        )


def _report_unused_parameters(task: Task, history: History) -> None:
    model = task.model.module if isinstance(task.model, PlainModule) else task.model
    # The optimizer creates a parameter's state at its first gradient.
    history.unused_parameters = [
        name
        for name, parameter in model.named_parameters()
        if parameter.requires_grad and not task.optimizer.state.get(parameter)
    ]
    if history.unused_parameters:
        names = ", ".join(history.unused_parameters)
        log_notice(f"These parameters never got a gradient: {names}", logging.WARNING)


def _collect_state(task: Task, history: History, best: BestWeights) -> dict[str, Any]:
    """The optimizer holds the scheduled rates, and the weights give the graphs."""
    is_best = history.best_epoch == len(history.losses)
    return {
        "model": task.model.state_dict(),
        "optimizer": task.optimizer.state_dict(),
        "best": None if is_best else best.read_state(),
        "history": asdict(history),
        "random": get_random_state(get_device(task.model)),
    }


def _restore_state(task: Task, best: BestWeights, state: dict[str, Any]) -> History:
    history, optimizer = History(**state["history"]), state["optimizer"]
    for by_index in history.scores, optimizer["state"], *history.loss_terms.values():
        for key in list(by_index):  # JSON turned these keys into text.
            by_index[int(key)] = by_index.pop(key)
    task.model.load_state_dict(state["model"])
    task.optimizer.load_state_dict(optimizer)
    set_random_state(state["random"], get_device(task.model))
    best.store_state(state["best"] or state["model"])
    return history
