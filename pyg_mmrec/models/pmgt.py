import json
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor
from torch_geometric.data import Data

from pyg_mmrec import schema
from pyg_mmrec.errors import InputError
from pyg_mmrec.evaluation.embed import get_device, set_eval_mode
from pyg_mmrec.loader import MCNLoader
from pyg_mmrec.nn.context_encoder import ContextEncoder
from pyg_mmrec.nn.feature_loss import FeatureLoss
from pyg_mmrec.nn.modality_attention import ModalityAttention
from pyg_mmrec.sampler import MCNSampler
from pyg_mmrec.utils.distributed import get_job_group

WEIGHTS = "model.safetensors"
_FORMAT = 1
_MASKED, _HIDDEN, _REPLACED = 0.2, 0.8, 0.1


class Masking(NamedTuple):
    """Contexts as the encoder sees them, in which the id after the last node's hides a
    node. The `picked` slots held the nodes `original`, and count where `masked`."""

    context: Tensor
    context_mask: Tensor
    picked: Tensor
    original: Tensor
    masked: Tensor


class PMGT(torch.nn.Module):
    """`"Pre-training Graph Transformer with Multimodal Side Information for
    Recommendation" <https://arxiv.org/abs/2010.12284>`_.

    It embeds an item from its own and its context's features, and has no table of ids,
    so it also embeds items that it never saw.

    Args:
        in_channels: The size of each modality's features.
        channels, num_layers, heads, context_size, beta, hidden_channels: As in
            :class:`~pyg_mmrec.nn.ContextEncoder`.
        num_neighbors: The fan-outs of :class:`~pyg_mmrec.sampler.MCNSampler`.

    Shapes:
        - **input:** :obj:`x_dict`, a batch's node features :math:`(N, F_m)` by
          modality; its :obj:`context` and :obj:`context_mask`, :math:`(B, n + 1)`
        - **output:** the targets' embeddings at unit length, :math:`(B, F)`
    """

    def __init__(
        self,
        in_channels: Mapping[str, int],
        channels: int = 128,
        num_layers: int = 2,
        heads: int = 2,
        context_size: int = 10,
        beta: float = 0.2,
        hidden_channels: int = 64,
        num_neighbors: Sequence[int] = (10, 5, 2),
    ) -> None:
        super().__init__()
        shape = {
            "channels": channels,
            "num_layers": num_layers,
            "heads": heads,
            "context_size": context_size,
            "beta": beta,
            "hidden_channels": hidden_channels,
        }
        self.config: dict[str, Any] = shape | {
            "in_channels": dict(in_channels),
            "num_neighbors": list(num_neighbors),
        }
        self.fuse = ModalityAttention(in_channels, channels)
        self.encoder = ContextEncoder(**shape)  # type: ignore[arg-type]
        self.lin = torch.nn.Linear(channels, channels)
        self.feature_loss = FeatureLoss(channels, in_channels)

    def reset_parameters(self) -> None:
        for module in self.fuse, self.encoder, self.lin, self.feature_loss:
            module.reset_parameters()

    def forward(
        self, x_dict: Mapping[str, Tensor], context: Tensor, context_mask: Tensor
    ) -> Tensor:
        slots = context.new_zeros(len(context), 1)
        return self._encode(self.fuse(x_dict), context, context_mask, slots)[0]

    def forward_masked(
        self, x_dict: Mapping[str, Tensor], context: Tensor, context_mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The embeddings and the feature loss, with a fifth of each context masked.

        Of the masked nodes, 80% are hidden, 10% are replaced by another node of the
        batch and 10% are kept. Outside training nothing is masked.
        """
        num_nodes = len(next(iter(x_dict.values())))
        masking = self.draw_masking(context, context_mask, num_nodes)
        embedding, total, count = self.reconstruct(x_dict, masking)
        return embedding, total / count.clamp(min=1)

    def draw_masking(
        self, context: Tensor, context_mask: Tensor, num_nodes: int
    ) -> Masking:
        """The random half of :meth:`forward_masked`."""
        (size, width), device = context[:, 1:].shape, context.device
        # A fixed number of slots a row, so that the last block computes only those.
        share = _MASKED * width if self.training else 0
        order = torch.rand(size, width, device=device).argsort(1)
        picked = order[:, : math.ceil(share)] + 1
        fate, coin = torch.rand(2, *picked.shape, device=device)
        rank = torch.arange(picked.size(1), device=device)
        masked = context_mask.gather(1, picked) & (rank + coin < share)

        original = context.gather(1, picked)
        shown = torch.randint_like(original, num_nodes)
        shown.masked_fill_(fate < _HIDDEN, num_nodes)
        shown = shown.where(masked & (fate < _HIDDEN + _REPLACED), original)
        context = context.scatter(1, picked, shown)
        return Masking(context, context_mask, picked, original, masked)

    def reconstruct(
        self, x_dict: Mapping[str, Tensor], masking: Masking
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The other half: the embeddings, and the errors' sum and number."""
        embedding, states = self._encode(
            F.pad(self.fuse(x_dict), (0, 0, 0, 1)),  # The row of a hidden node.
            masking.context,
            masking.context_mask,
            F.pad(masking.picked, (1, 0)),
        )
        labels = {name: F.embedding(masking.original, x) for name, x in x_dict.items()}
        return embedding, *self.feature_loss.totals(
            states[:, 1:], labels, masking.masked
        )

    def _encode(
        self, x: Tensor, context: Tensor, mask: Tensor, slots: Tensor
    ) -> tuple[Tensor, Tensor]:
        tokens = x.index_select(0, context.flatten()).unflatten(0, context.shape)
        states = self.encoder(tokens, mask, slots)
        return F.normalize(self.lin(states[:, 0])), states

    def make_sampler(self, graph: Data) -> MCNSampler:
        """The sampler of this model's contexts, by ``edge_weight`` if there is one."""
        weight_attr = "edge_weight" if "edge_weight" in graph else None
        sizes = self.config["num_neighbors"], self.config["context_size"]
        return MCNSampler(graph, *sizes, weight_attr)

    def embed(
        self,
        graph: Data,
        nodes: Tensor | None = None,
        sampler: MCNSampler | None = None,
    ) -> Tensor:
        """Embeds some or all nodes of any graph that has the model's modalities.

        The contexts are drawn from a fixed seed, so the result repeats.

        Args:
            graph: The graph, with features as ``x`` or ``<modality>_feat``.
            nodes: The nodes to embed.
            sampler: The result of :meth:`make_sampler`, to spare building it again.
        """
        loader = MCNLoader(
            graph,
            input_nodes=nodes,
            neighbor_sampler=sampler or self.make_sampler(graph),
            batch_size=512,
        )
        device = get_device(self)

        def encode(batch: Data) -> Tensor:
            batch = batch.to(device)
            return self(node_features(batch), batch.context, batch.context_mask).cpu()

        with set_eval_mode(self), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return torch.cat(get_job_group().map_jobs(encode, loader)).to(device)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the settings and the weights to one safetensors file."""
        header = {"format": str(_FORMAT), "pmgt": json.dumps(self.config)}
        save_file(self.state_dict(), path, header)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Reads the file of :meth:`save`, or that in a pre-training run's directory."""
        path = Path(path, WEIGHTS) if Path(path).is_dir() else path
        try:
            with safe_open(path, "pt") as file:
                header, names = file.metadata() or {}, file.keys()
                state = {name: file.get_tensor(name) for name in names}
        except (OSError, SafetensorError) as error:
            raise InputError(f"{path}: {error}") from error
        if "pmgt" not in header:
            raise InputError(f"{path}: not a PMGT model")
        if int(header["format"]) > _FORMAT:
            raise InputError(f"{path}: saved by a newer pyg_mmrec; upgrade to open it")
        model = cls(**json.loads(header["pmgt"]))
        model.load_state_dict(state)
        return model.eval()


def node_features(graph: Data) -> dict[str, Tensor]:
    """The ``x_dict`` of a graph or a batch: its ``x`` and each ``<modality>_feat``."""
    return {
        key.removesuffix(schema.FEATURES): x
        for key, x in graph.items()
        if key == "x" or key.endswith(schema.FEATURES)
    }
