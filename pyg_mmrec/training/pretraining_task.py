"""The steps of pre-training PMGT."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data

from pyg_mmrec import schema
from pyg_mmrec.errors import InputError
from pyg_mmrec.evaluation.clicks import compute_auc
from pyg_mmrec.loader import MCNLinkLoader
from pyg_mmrec.loader.context_batches import load_context_batches
from pyg_mmrec.models.pmgt import PMGT, Masking, node_features
from pyg_mmrec.nn.edge_loss import EdgeLoss
from pyg_mmrec.training.cuda_graph import GraphedStep, can_capture
from pyg_mmrec.training.history import TOTAL_LOSS
from pyg_mmrec.training.item_graph import hold_out_edges
from pyg_mmrec.training.pretrain_settings import PretrainSettings
from pyg_mmrec.utils import group_by, has_features
from pyg_mmrec.utils.devices import enable_autocast, resolve_device
from pyg_mmrec.utils.distributed import get_job_group
from pyg_mmrec.utils.pattern import take

_VALIDATION_NEGATIVE_COUNT = 32
_BYTES_PER_EDGE = 32
_WHITENING_NODES = 4096


class PretrainingTask:
    """The edge and feature losses with AdamW. It is also its own loader: an epoch
    visits each item that has a neighbour once, with one uniform neighbour."""

    monitor = "auc"

    def __init__(self, graph: Data, settings: PretrainSettings) -> None:
        x_dict = node_features(graph)
        if not x_dict:
            raise InputError("PMGT needs features, and the graph has none")
        self.settings, self.device = settings, resolve_device(settings.device)
        self.group = get_job_group()
        self.graph, self.held_out = hold_out_edges(graph)
        self._is_resident = _fits_device(self.graph, self.device)
        if self._is_resident:
            self.graph = self.graph.to(self.device)
        try:
            for x in x_dict.values():
                has_features(x)
            widths = {name: x.size(1) for name, x in x_dict.items()}
            self.model = PMGT(widths, **settings.for_model()).to(self.device)
            self.model.feature_loss.requires_grad_(settings.feature_weight > 0)
            self.sampler = self.model.make_sampler(self.graph)
        except ValueError as error:
            raise InputError(str(error)) from error
        self.optimizer = torch.optim.AdamW(
            self.model.parameters(), settings.lr, fused=True
        )
        self.graphed_step = None
        if self._is_resident and can_capture(self.model, self.device):
            self.graphed_step = GraphedStep(self.model, self.optimizer)
        self.edge_loss = EdgeLoss(settings.temperature)
        self._compute_losses = self.group.wrap_data_parallel(
            PretrainingTask._compute_shared_losses,
            self.model.parameters(),
            is_static=True,
        )
        # On the CPU, fetching the features of other ranks' contexts is a large cost.
        is_shared = self.group.size > 1 and self.device.type == "cpu"
        self._fetches_local_features = is_shared and settings.feature_weight > 0

        source, target = self.graph.edge_index.cpu()
        self.ptr, perm = group_by(target, self.graph.num_nodes)
        self.neighbors, is_target = source[perm], self.ptr.diff() > 0
        if not settings.in_batch:
            is_target &= self.sampler.non_neighbors.num_unseen > 0
        self.targets = is_target.nonzero().flatten()
        if len(self.targets) == 0:
            raise InputError("every item is joined to all others: there is no negative")

    @property
    def loader(self) -> Iterable[Data | Tensor]:
        start, end = self.ptr[self.targets], self.ptr[self.targets + 1]
        neighbor = self.neighbors[
            start + torch.randint_like(start, 1 << 62) % (end - start)
        ]
        batch_size = self.settings.batch_size_for(len(self.targets))
        if self._is_resident:
            seeds = [self.targets, neighbor]
            if not self.settings.in_batch:
                seeds.append(self.sampler.non_neighbors(self.targets))
            return load_context_batches(self.sampler, torch.stack(seeds), batch_size)
        featureless = Data(
            edge_index=self.graph.edge_index, num_nodes=self.graph.num_nodes
        )
        return MCNLinkLoader(
            featureless if self._fetches_local_features else self.graph,
            edge_label_index=torch.stack([self.targets, neighbor]),
            neg_sampling=None if self.settings.in_batch else "triplet",
            neighbor_sampler=self.sampler,
            batch_size=batch_size,
            shuffle=True,
        )

    def start_epoch(self, epoch: int) -> None:
        pass

    def compute_losses(self, batch: Data | Tensor) -> dict[str, Tensor]:
        """The whole batch's losses. Each rank encodes its own part of the contexts."""
        if isinstance(batch, Tensor):
            batch = self._gather_features(batch)
        with enable_autocast(self.device, self.settings.mixed_precision):
            return self._compute_losses(self, batch.to(self.device, non_blocking=True))

    def _gather_features(self, nodes: Tensor) -> Data:
        """A disjoint `MCNLinkLoader` batch, from one of `load_context_batches`."""
        contexts, device = nodes.flatten(0, 1), nodes.device
        mask = contexts >= 0
        n_id = contexts.where(mask, contexts[:, :1]).flatten()
        batch = Data(num_nodes=len(n_id), context_mask=mask)
        batch.context = torch.arange(len(n_id), device=device).view_as(contexts)
        for name, x in node_features(self.graph).items():
            batch[name + schema.FEATURES] = take(x, n_id)
        ends = torch.arange(len(contexts), device=device).view(len(nodes), -1)
        if self.settings.in_batch:
            batch.edge_label_index = ends
        else:
            batch.src_index, batch.dst_pos_index, batch.dst_neg_index = ends
        return batch

    def _compute_shared_losses(self, batch: Data) -> dict[str, Tensor]:
        size, weight = len(batch.context), self.settings.feature_weight
        span = self.group.get_local_batch_slice(size)
        rows = slice(span.start, max(span.stop, span.start + 1))
        contexts = batch.context, batch.context_mask
        if weight:
            full_masking = self.model.draw_masking(*contexts, batch.num_nodes)
            masking, x_dict = (
                Masking(*(x[rows] for x in full_masking)),
                node_features(batch),
            )
            if self._fetches_local_features:
                nodes, masking = _select_used_nodes(batch.n_id, masking)
                x_dict = {
                    m: take(x, nodes) for m, x in node_features(self.graph).items()
                }
            local, total, count = self.model.reconstruct(x_dict, masking)
            errors = torch.stack([total, count.to(total)]) * (span == rows)
        else:
            local = self.model(node_features(batch), *(x[rows] for x in contexts))
            errors = local.new_zeros(2)

        local = F.pad(local, (0, 0, 0, -(-size // self.group.size) - len(local)))
        parts = self.group.all_gather_with_grad(
            torch.cat([local.flatten().float(), errors.float()])
        )
        spans = (
            self.group.get_local_batch_slice(size, rank) for rank in range(len(parts))
        )
        embedding = torch.cat(
            [
                part[:-2].view_as(local)[: span.stop - span.start]
                for part, span in zip(parts, spans, strict=True)
            ]
        )
        total, count = torch.stack([part[-2:] for part in parts]).sum(0)

        if self.settings.in_batch:
            ends = batch.edge_label_index
        else:
            ends = batch.src_index, batch.dst_pos_index, batch.dst_neg_index
        edge_loss = self.edge_loss(*(embedding.index_select(0, end) for end in ends))
        feature_loss = weight * total / count.detach().clamp(min=1)
        terms = {"edge": edge_loss, "feature": feature_loss}
        return terms | {TOTAL_LOSS: edge_loss + feature_loss}

    def compute_validation_score(self) -> float:
        """The AUC of the held-out edges against other pairs of the same items."""
        nodes, ends = self.held_out.unique(return_inverse=True)
        left, right = self.model.embed(self.graph, nodes, self.sampler)[ends]
        shifts = range(1, min(_VALIDATION_NEGATIVE_COUNT + 1, len(left)))
        negatives = torch.cat(
            [(left * right.roll(shift, 0)).sum(1) for shift in shifts]
        )
        return compute_auc((left * right).sum(1), negatives)

    @torch.no_grad()
    def whiten_output(self) -> None:
        """Centres the model's output, and scales each axis by its variance ** -0.25.

        The losses concentrate the variance in a few directions, which weakens
        downstream models. The transform is folded into the last layer.
        """
        lin, outputs = self.model.lin, []
        nodes = torch.randperm(self.graph.num_nodes)[:_WHITENING_NODES]
        with lin.register_forward_hook(lambda *call: outputs.append(call[2].cpu())):
            self.model.embed(self.graph, nodes, self.sampler)
        sample = torch.cat(
            [x for local in self.group.all_gather_objects(outputs) for x in local]
        ).to(self.device)
        mean = sample.mean(0)
        variance, axes = torch.linalg.eigh((sample - mean).T @ (sample - mean))
        if variance[-1] > 1e-6 * sample.square().sum():  # Else all outputs are equal.
            change = axes * (variance / variance[-1] + 1e-3) ** -0.25 @ axes.T
            lin.weight.copy_(change @ lin.weight)
            lin.bias.copy_(change @ (lin.bias - mean))


def _fits_device(graph: Data, device: torch.device) -> bool:
    """Whether `device` is a GPU with ample memory for the features and the edges."""
    if device.type != "cuda":
        return False
    size = sum(x.nbytes for x in node_features(graph).values())
    size += _BYTES_PER_EDGE * graph.num_edges
    return size < torch.cuda.get_device_properties(device).total_memory // 2


def _select_used_nodes(n_id: Tensor, masking: Masking) -> tuple[Tensor, Masking]:
    """Drops the nodes that only other ranks' contexts have."""
    used = torch.zeros(len(n_id) + 1, dtype=torch.bool)
    used[masking.context], used[masking.original], used[-1] = True, True, True
    local = used.cumsum(0) - 1
    renamed = {"context": local[masking.context], "original": local[masking.original]}
    return n_id[used[:-1]], masking._replace(**renamed)
