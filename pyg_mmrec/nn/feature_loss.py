from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import Linear
from torch_geometric.nn.module_dict import ModuleDict

from pyg_mmrec.nn.modality_attention import normalize_features


class FeatureLoss(torch.nn.Module):
    r"""The feature reconstruction loss from `"Pre-training Graph Transformer with
    Multimodal Side Information for Recommendation"
    <https://arxiv.org/abs/2010.12284>`_.

    .. math::
        \frac{1}{F_m} \left\lVert \mathbf{h}_t \mathbf{W}_m - \frac{\mathbf{x}_t^m}
        {\lVert \mathbf{x}_t^m \rVert} \right\rVert^2

    averaged over the nodes :math:`t` and the modalities :math:`m` that they have. It is
    zero if there are none. The maps :math:`\mathbf{W}_m` are learned and start at zero.

    Args:
        in_channels: Size of the states.
        out_channels: The size of each modality's features.

    Shapes:
        - **input:** the masked nodes' states :math:`(*, F)`; :obj:`x_dict`, their
          original features :math:`(*, F_m)` by modality; :obj:`mask`, true for the
          nodes to include, :math:`(*)` *(optional)*
        - **output:** a scalar
    """

    def __init__(self, in_channels: int, out_channels: Mapping[str, int]) -> None:
        super().__init__()
        self.in_channels = in_channels
        self.out_channels = dict(out_channels)
        self.lins = ModuleDict()
        for name, size in out_channels.items():
            self.lins[name] = Linear(in_channels, size, bias=False)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for lin in self.lins.values():
            torch.nn.init.zeros_(lin.weight)

    def forward(
        self, state: Tensor, x_dict: Mapping[str, Tensor], mask: Tensor | None = None
    ) -> Tensor:
        total, count = self.totals(state, x_dict, mask)
        return total / count.clamp(min=1)

    def totals(
        self, state: Tensor, x_dict: Mapping[str, Tensor], mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The sum of the errors and their number, for a mean over several calls."""
        errors, masks = [], []
        for name, lin in zip(self.out_channels, self.lins.values(), strict=True):
            label, present = normalize_features(x_dict[name].detach(), lin.weight.dtype)
            errors.append((lin(state) - label).square().mean(-1))
            present = present.squeeze(-1)
            masks.append(present if mask is None else present & mask)
        is_included = torch.stack(masks)
        return torch.stack(errors).where(is_included, 0).sum(), is_included.sum()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels})"
