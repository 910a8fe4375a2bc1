import torch
from torch import Tensor
from torch.nn import Linear


class DiversityAttention(torch.nn.Module):
    r"""The diversity-promoting attention from `"Pre-training Graph Transformer with
    Multimodal Side Information for Recommendation"
    <https://arxiv.org/abs/2010.12284>`_. In each head,

    .. math::
        \mathbf{U}_1 &= \mathrm{softmax}(\mathbf{E} - \cos(\mathbf{S}, \mathbf{S}) +
        \mathbf{I}), \qquad \mathbf{U}_2 = \mathrm{softmax}(\mathbf{Q} \mathbf{K}^{\top}
        / \sqrt{d})

        \mathbf{X}^{\prime} &= (\beta \, \mathbf{U}_1 + (1 - \beta) \, \mathbf{U}_2) \,
        \mathbf{V}

    where :math:`\mathbf{Q}, \mathbf{K}, \mathbf{V}, \mathbf{S}` are linear maps of the
    input and :math:`\mathbf{E}` is all ones. The heads' outputs are concatenated.
    Masked slots are not read, and their output is zero.

    Args:
        channels: Size of the input and the output.
        heads: The number of heads.
        beta: The weight :math:`\beta` of the diversity term.

    Shapes:
        - **input:** features :math:`(B, N, F)`; :obj:`mask`, true for valid slots,
          :math:`(B, N)` *(optional)*; the :obj:`slots` to compute, :math:`(B, R)`
          *(optional)*
        - **output:** :math:`(B, N, F)` or :math:`(B, R, F)`
    """

    def __init__(self, channels: int, heads: int = 2, beta: float = 0.2) -> None:
        super().__init__()
        if heads < 1 or channels % heads:
            raise ValueError(f"'heads' must divide {channels} channels (got {heads})")
        if not 0 <= beta <= 1:
            raise ValueError(f"'beta' must lie between 0 and 1 (got {beta})")
        self.channels = channels
        self.heads = heads
        self.beta = beta
        self.lin_query = Linear(channels, channels)
        self.lin_key = Linear(channels, channels, bias=False)  # A bias would cancel.
        self.lin_value = Linear(channels, channels)
        self.lin_similarity = Linear(channels, channels) if beta > 0 else None

    def reset_parameters(self) -> None:
        for lin in self.children():
            lin.reset_parameters()  # type: ignore[operator]

    def forward(
        self, x: Tensor, mask: Tensor | None = None, slots: Tensor | None = None
    ) -> Tensor:
        mask = resolve_mask(x, mask)
        out = self.attend(x.where(mask.unsqueeze(2), 0), mask, slots)
        return out * take_slots(mask.unsqueeze(2), slots)

    def attend(self, x: Tensor, mask: Tensor, slots: Tensor | None) -> Tensor:
        """:meth:`forward` for finite padding. Masked slots' output is unspecified."""
        query = self._split_heads(self.lin_query(take_slots(x, slots)))
        dots = query @ self._split_heads(self.lin_key(x)).mT
        scale = self.channels // self.heads
        lowest = torch.finfo(dots.dtype).min / 2  # With -inf, all masked would be NaN.
        padding = (~mask[:, None, None]).to(dots.dtype) * lowest
        weight = padding.add(dots, alpha=scale**-0.5).softmax(-1)
        if self.lin_similarity is not None:
            s = self._split_heads(self.lin_similarity(x))
            # Scaling the few products is cheaper than scaling the vectors.
            gram = s @ s.mT
            inverse = gram.diagonal(dim1=2, dim2=3).clamp(min=1e-7).rsqrt()
            bias = padding + torch.eye(x.size(1), device=x.device, dtype=gram.dtype)
            logits = bias.addcmul(
                gram * inverse.unsqueeze(2), inverse.unsqueeze(3), value=-1
            )
            if slots is not None:
                logits = logits.take_along_dim(slots[:, None, :, None], 2)
            weight = weight.lerp(logits.softmax(-1), self.beta)
        out = weight @ self._split_heads(self.lin_value(x))
        return out.transpose(1, 2).flatten(2)

    def _split_heads(self, x: Tensor) -> Tensor:
        x = x.unflatten(2, (self.heads, self.channels // self.heads))
        return x.transpose(1, 2).contiguous()

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.channels}, heads={self.heads}, "
            f"beta={self.beta})"
        )


def resolve_mask(x: Tensor, mask: Tensor | None) -> Tensor:
    """The mask of ``[batch, slots, channels]`` features, by default all true."""
    if x.dim() != 3:
        raise ValueError(f"Expected [batch, slots, channels] (got {list(x.shape)})")
    if mask is None:
        return x.new_ones(x.shape[:2], dtype=torch.bool)
    if mask.dtype != torch.bool or mask.shape != x.shape[:2]:
        raise ValueError(f"Expected a boolean mask of shape {list(x.shape[:2])}")
    return mask


def take_slots(x: Tensor, slots: Tensor | None) -> Tensor:
    """``x[b, slots[b]]`` for each b, or all of `x`."""
    if slots is None:
        return x
    return x.gather(1, slots.unsqueeze(2).expand(-1, -1, x.size(2)))
