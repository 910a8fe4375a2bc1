import torch
from torch import Tensor
from torch.nn import GELU, LayerNorm, Linear, Parameter, Sequential

from pyg_mmrec.nn.diversity_attention import (
    DiversityAttention,
    resolve_mask,
    take_slots,
)


class ContextEncoder(torch.nn.Module):
    r"""The transformer from `"Pre-training Graph Transformer with Multimodal Side
    Information for Recommendation" <https://arxiv.org/abs/2010.12284>`_, over a target
    in slot 0 and its context by rank.

    .. math::
        \mathbf{H}^0_t &= \mathrm{LayerNorm}(\mathbf{x}_t + \mathrm{Position}_t +
        \mathrm{Role}_t)

        \mathbf{Z} &= \mathrm{LayerNorm}(\mathbf{H}^l + \mathrm{Attention}(\mathbf{H}^l)
        \mathbf{W} + \mathbf{b}), \qquad \mathbf{H}^{l+1} = \mathrm{LayerNorm}(
        \mathbf{Z} + \mathrm{FFN}(\mathbf{Z}))

    with :class:`DiversityAttention`. Masked slots are not read, and their output is
    zero.

    Args:
        channels: Size of the input and the output.
        num_layers: The number of blocks.
        heads, beta: As in :class:`DiversityAttention`.
        context_size: The maximum number of slots after the target's.
        hidden_channels: The width of the feed-forward networks.

    Shapes:
        As in :class:`DiversityAttention`. With :obj:`slots`, the last block computes
        only those.
    """

    def __init__(
        self,
        channels: int = 128,
        num_layers: int = 2,
        heads: int = 2,
        context_size: int = 10,
        beta: float = 0.2,
        hidden_channels: int = 64,
    ) -> None:
        super().__init__()
        if num_layers < 1:
            raise ValueError(f"'num_layers' must be positive (got {num_layers})")
        self.channels = channels
        self.heads = heads
        self.context_size = context_size
        self.position = Parameter(torch.empty(context_size + 1, channels))
        self.role = Parameter(torch.empty(2, channels))
        self.norm = LayerNorm(channels)
        self.blocks = torch.nn.ModuleList(
            _Block(channels, heads, beta, hidden_channels) for _ in range(num_layers)
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for table in self.position, self.role:
            torch.nn.init.normal_(table, std=0.02)
        for module in self.modules():
            if isinstance(module, Linear | LayerNorm):
                module.reset_parameters()

    def forward(
        self, x: Tensor, mask: Tensor | None = None, slots: Tensor | None = None
    ) -> Tensor:
        mask, size = resolve_mask(x, mask), x.size(1)
        if size > len(self.position):
            raise ValueError(
                f"Got {size} slots, but 'context_size' allows {len(self.position)}"
            )
        is_context = torch.arange(size, device=x.device).clamp(max=1)
        role = self.role.index_select(0, is_context)
        x = self.norm(x.where(mask.unsqueeze(2), 0) + (self.position[:size] + role))
        for depth, block in enumerate(self.blocks, start=1):
            x = block(x, mask, slots if depth == len(self.blocks) else None)
        return x * take_slots(mask.unsqueeze(2), slots)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.channels}, num_layers={len(self.blocks)}, "
            f"heads={self.heads}, context_size={self.context_size})"
        )


class _Block(torch.nn.Module):
    def __init__(self, channels: int, heads: int, beta: float, hidden: int) -> None:
        super().__init__()
        self.attention = DiversityAttention(channels, heads, beta)
        self.lin = Linear(channels, channels)
        self.norm_attention = LayerNorm(channels)
        self.ffn = Sequential(
            Linear(channels, hidden), GELU(), Linear(hidden, channels)
        )
        self.norm_ffn = LayerNorm(channels)

    def forward(self, x: Tensor, mask: Tensor, slots: Tensor | None) -> Tensor:
        mixed = self.lin(self.attention.attend(x, mask, slots))
        x = self.norm_attention(take_slots(x, slots) + mixed)
        return self.norm_ffn(x + self.ffn(x))
