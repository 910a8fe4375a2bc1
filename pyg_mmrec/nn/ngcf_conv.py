from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import Adj, OptPairTensor, OptTensor

from pyg_mmrec.nn.item_conv import ItemConv


class NGCFConv(ItemConv):
    r"""The layer of `"Neural Graph Collaborative Filtering"
    <https://arxiv.org/abs/1905.08108>`_, in the form that LATTICE uses.

    .. math::
        \mathbf{S} = \mathbf{A} \mathbf{X}, \qquad \mathbf{X}^{\prime} =
        \mathrm{dropout} \left( \mathrm{LeakyReLU}(\mathbf{W}_1 \mathbf{S}) +
        \mathrm{LeakyReLU}(\mathbf{W}_2 (\mathbf{X} \odot \mathbf{S})) \right)

    Args:
        channels: Size of the input and the output.
        dropout: The dropout probability.
        **kwargs: Additional arguments of
            :class:`torch_geometric.nn.conv.MessagePassing`.

    Shapes:
        As in :class:`ItemConv`. A bipartite graph needs the features of both sides.
    """

    # Otherwise PyG uses the parent's generated method, which ignores explainer masks.
    propagate = MessagePassing.propagate

    def __init__(self, channels: int, dropout: float = 0.1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.channels = channels
        self.dropout = dropout
        self.lin_sum = torch.nn.Linear(channels, channels)
        self.lin_product = torch.nn.Linear(channels, channels)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.lin_sum.reset_parameters()
        self.lin_product.reset_parameters()

    def forward(  # type: ignore[override]
        self,
        x: Tensor | OptPairTensor,
        edge_index: Adj,
        edge_weight: OptTensor = None,
        rows: OptTensor = None,
    ) -> Tensor:
        pair = (x, x) if isinstance(x, Tensor) else x
        target = pair[1 if self.flow == "source_to_target" else 0]
        if target is None:
            raise ValueError("NGCFConv needs the features of the target nodes")
        aggregated = super().forward(pair, edge_index, edge_weight, rows=rows)
        if rows is not None:
            target = target.index_select(self.node_dim, rows)
        out = F.leaky_relu_(self.lin_sum(aggregated))
        out = out + F.leaky_relu_(self.lin_product(target * aggregated))
        if self.training and self.dropout > 0:
            out = out * _draw_dropout_mask(out, self.dropout)
        return out


def _draw_dropout_mask(x: Tensor, p: float) -> Tensor:
    """Uses 16 random bits per element, since `F.dropout` takes 20% of a CPU step."""
    if torch.compiler.is_compiling():
        return F.dropout(torch.ones_like(x), p)
    bits = torch.empty(-(-x.numel() // 4), dtype=torch.long, device=x.device)
    bits = bits.random_(-(1 << 63), None).view(torch.int16)[: x.numel()].view_as(x)
    dropped = min(round(p * (1 << 16)), (1 << 16) - 1)
    mask = torch.ge(bits, dropped - (1 << 15), out=torch.empty_like(x))
    return mask.mul_(0 if p == 1 else 1 / (1 - p))
