"""The batches, the loss and the optimizer of a recommender."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_mmrec import schema
from pyg_mmrec.errors import InputError
from pyg_mmrec.evaluation.embed import get_head
from pyg_mmrec.evaluation.validation import compute_validation_score, get_monitor
from pyg_mmrec.loader import InteractionLoader
from pyg_mmrec.models import InteractionBatch, RecommenderModel
from pyg_mmrec.models.loop_settings import TrainSettings
from pyg_mmrec.notices import log_notice
from pyg_mmrec.training.cuda_graph import GraphedStep, can_capture
from pyg_mmrec.training.history import TOTAL_LOSS
from pyg_mmrec.utils import take
from pyg_mmrec.utils.devices import enable_autocast, resolve_device
from pyg_mmrec.utils.distributed import get_job_group


class RankingTask:
    """Adam on the model's loss, by default over the training pairs with one negative.

    A step reads the whole graph and updates whole tables. So on large data, batches are
    merged into a fixed number of steps, and a pair costs the same at any size.
    """

    def __init__(
        self, model: RecommenderModel, data: HeteroData, settings: TrainSettings
    ) -> None:
        self.model, self.data, self.group = model, data, get_job_group()
        self.settings = settings = settings.sized_for(data)
        for module in model.modules():
            if isinstance(module, RecommenderModel):
                module.settings = settings
        self.device, self.monitor = resolve_device(settings.device), get_monitor(model)

        pairs = schema.pairs(data).to(self.device)
        self.batch_size = step_size = settings.batch_size_for(pairs.size(1))
        loader = model.make_loader(schema.without_held_out(data), step_size)
        self._has_default_loader = loader is None
        if loader is None:
            if not model.has_custom_loss:
                step_size = settings.step_size_for(pairs.size(1))
            training_data = schema.make_data(pairs, *schema.sizes(data))
            loader = InteractionLoader(training_data, step_size)
            if step_size > self.batch_size:
                log_notice(
                    f"Large data: an epoch has {len(loader)} steps of {step_size:,} "
                    "pairs"
                )
        self.loader: Iterable[Any] = loader
        batches_per_step = step_size / self.batch_size

        # A head is small, so it takes a step for each of the merged batches.
        head = get_head(model) if batches_per_step > 1 else None
        head_parameters = [] if head is None else list(head.parameters())
        self._steps_head, in_head = head is not None, set(head_parameters)
        self.optimizer = _make_optimizer(model, batches_per_step, head_parameters)
        trained = [p for p in model.parameters() if p.requires_grad]
        # Unbound, since a reference cycle would keep Adam's state after training.
        self._compute_terms = self.group.wrap_data_parallel(
            RankingTask._compute_local_terms, (p for p in trained if p not in in_head)
        )
        if self._steps_head:
            self._compute_head_loss = self.group.wrap_data_parallel(
                model.compute_pair_loss, (p for p in trained if p in in_head)
            )
        self.graphed_step = None
        if can_capture(model, self.device):
            self.graphed_step = GraphedStep(model, self.optimizer)

    def start_epoch(self, epoch: int) -> None:
        self.model.on_epoch_start(epoch)

    def compute_losses(self, batch: Any) -> dict[str, Tensor]:
        """This rank's total and named terms. Their mean over ranks is the batch's."""
        share, head_steps = 1.0, 1
        if self._has_default_loader:
            size = batch.size(1)
            span = self.group.get_local_batch_slice(size)
            share = (span.stop - span.start) * self.group.size / size
            # Every rank takes as many steps of the head, and none of them is empty.
            head_steps = max(
                min(-(-size // self.batch_size), size // self.group.size), 1
            )
            batch = batch[:, span.start : max(span.stop, span.start + 1)]
            if size > self.batch_size and not self._steps_head and batch.is_cpu:
                batch = batch[:, batch[0].argsort()]  # Sequential reads are faster.
            batch = InteractionBatch(*batch)
        elif hasattr(batch, "to"):
            batch = batch.to(self.device)
        with enable_autocast(self.device, self.settings.mixed_precision):
            terms = self._compute_terms(self, batch, head_steps)
        return terms if share == 1 else {name: x * share for name, x in terms.items()}

    def compute_validation_score(self) -> float:
        return compute_validation_score(
            self.model, self.data, bool(self.settings.large)
        )

    def _compute_local_terms(self, batch: Any, head_steps: int) -> dict[str, Tensor]:
        if self._steps_head:
            embeddings = self.model.embed_batch(batch)
            return {TOTAL_LOSS: self._train_head(*embeddings, head_steps)}
        loss = self.model.compute_loss(batch)
        terms = dict(loss) if isinstance(loss, Mapping) else {TOTAL_LOSS: loss}
        terms = {name: torch.as_tensor(x) for name, x in terms.items()}
        is_ambiguous = len(terms) > 1 and TOTAL_LOSS in terms
        if not terms or is_ambiguous or any(x.dim() for x in terms.values()):
            raise InputError(
                f"compute_loss must return a scalar tensor, or a dict of scalar terms "
                f"without their total '{TOTAL_LOSS}'"
            )
        first, *others = terms.values()
        return terms | {TOTAL_LOSS: sum(others, first)}

    def _train_head(
        self, user: Tensor, item: Tensor, index: Tensor, step_count: int
    ) -> Tensor:
        """Steps the head on parts of the pairs. Returns their mean loss, with the
        gradient that those steps found for the embeddings."""
        user_grad, item_grad = torch.empty_like(user), torch.zeros_like(item)
        total = user.new_zeros(())
        parts = (
            x.tensor_split(step_count) for x in (user.detach(), user_grad, index.T)
        )
        for part_user, part_grad, part_index in zip(*parts, strict=True):
            rows = part_index.T.flatten()
            part_item = take(item.detach(), rows).requires_grad_()
            local_index = torch.arange(len(rows), device=rows.device).view(2, -1)
            part_user.requires_grad_()
            loss = self._compute_head_loss(part_user, part_item, local_index)
            loss.backward()
            self.optimizer.step()  # Only the head has a gradient yet.
            self.optimizer.zero_grad()
            assert part_user.grad is not None
            assert part_item.grad is not None
            torch.div(part_user.grad, step_count, out=part_grad)
            item_grad.index_add_(0, rows, part_item.grad / step_count)
            total += loss.detach()
        surrogate = user.flatten().dot(user_grad.flatten())
        surrogate = surrogate + item.flatten().dot(item_grad.flatten())
        return total / step_count + (surrogate - surrogate.detach())


def _make_optimizer(
    model: RecommenderModel, batches_per_step: float, head_parameters: list[Any]
) -> torch.optim.Adam:
    lr, in_head = model.settings.lr_for(batches_per_step), set(head_parameters)
    groups = model.get_parameter_groups(lr)
    if head_parameters and lr != model.settings.lr:
        for group in groups:
            group["params"] = [p for p in group["params"] if p not in in_head]
        groups.append({"params": head_parameters, "lr": model.settings.lr})
    # A row's gradient shrinks as the step grows, and would vanish beside the usual eps.
    return torch.optim.Adam(groups, lr, eps=1e-8 / batches_per_step, fused=True)
