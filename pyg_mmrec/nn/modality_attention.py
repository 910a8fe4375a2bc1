from collections.abc import Mapping

import torch
from torch import Tensor
from torch_geometric.nn import Linear
from torch_geometric.nn.inits import reset
from torch_geometric.nn.module_dict import ModuleDict


class ModalityAttention(torch.nn.Module):
    r"""The fusion of modalities from `"Pre-training Graph Transformer with Multimodal
    Side Information for Recommendation" <https://arxiv.org/abs/2010.12284>`_.

    .. math::
        \mathbf{X}^m = \frac{\mathbf{x}^m}{\lVert \mathbf{x}^m \rVert} \mathbf{W}_m +
        \mathbf{b}_m, \qquad \boldsymbol{\alpha} = \mathrm{softmax} \left( \tanh(
        \mathbf{X}^1 \oplus \dots \oplus \mathbf{X}^M) \mathbf{W}_s + \mathbf{b}_s
        \right), \qquad \mathbf{x}^{\prime} = \sum_m \alpha_m \mathbf{X}^m

    A row that is all zero or all NaN means that the node lacks the modality. Its
    :math:`\mathbf{X}^m` is zero and the softmax leaves it out. A node that lacks every
    modality gets zeros.

    Args:
        in_channels: The size of each modality's features, or :obj:`-1` to take it from
            the first input.
        out_channels: Size of the output.

    Shapes:
        - **input:** :obj:`x_dict`, features :math:`(*, F_m)` by modality
        - **output:** :math:`(*, F_{out})`
    """

    def __init__(self, in_channels: Mapping[str, int], out_channels: int) -> None:
        super().__init__()
        if not in_channels:
            raise ValueError("'in_channels' must name at least one modality")
        self.in_channels = dict(in_channels)
        self.out_channels = out_channels
        self.lins = ModuleDict(
            {name: Linear(size, out_channels) for name, size in in_channels.items()}
        )
        count = len(in_channels)
        self.gate = Linear(count * out_channels, count) if count > 1 else None

    def reset_parameters(self) -> None:
        reset(self.lins)
        reset(self.gate)

    def forward(self, x_dict: Mapping[str, Tensor]) -> Tensor:
        if {*x_dict} != {*self.in_channels}:
            raise ValueError(
                f"Got the modalities {sorted(x_dict)}, but 'in_channels' names "
                f"{sorted(self.in_channels)}"
            )
        projected, present = [], []
        for name, lin in zip(self.in_channels, self.lins.values(), strict=True):
            x, is_present = normalize_features(x_dict[name], lin.weight.dtype)
            projected.append(lin(x) * is_present)
            present.append(is_present)
        if self.gate is None:
            return projected[0]
        out = torch.stack(projected, dim=-2)
        logits = self.gate(out.flatten(-2).tanh())
        # Not -inf, which would give NaN where every modality is missing.
        lowest = torch.finfo(logits.dtype).min
        logits = logits.masked_fill(~torch.cat(present, -1), lowest)
        return (logits.softmax(-1).unsqueeze(-1) * out).sum(-2)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels})"


def normalize_features(x: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Unit-length rows with zeros for missing ones, and ``[*, 1]`` which are present.

    A partly NaN row is not missing, and keeps its NaN.
    """
    x = x.to(dtype)
    finite = x.nan_to_num(0.0, torch.inf, -torch.inf)
    norm = torch.linalg.vector_norm(finite, dim=-1, keepdim=True)
    present = norm != 0
    nan_marker = x.detach().sum(-1, keepdim=True) * 0
    return finite * (1 / torch.where(present, norm + nan_marker, torch.inf)), present
