"""Small networks that score a user's and an item's embedding together."""

from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Linear, ReLU, Sequential

_CPU_PAIRS, _DEVICE_PAIRS = 1 << 11, 1 << 19
NEGATIVES_PER_CLICK = 5


class PairHead(torch.nn.Module, ABC):
    r"""A network on the concatenated embeddings :math:`\mathbf{u} \oplus \mathbf{i}`.

    Its first layer is linear, so it is applied per user and per item, not per pair.

    Shapes:
        - **input:** users :math:`(*, F)` and items :math:`(*, F)`, which broadcast
        - **output:** scores :math:`(*)`
    """

    predicts_clicks = False  # Whether a score is the logit of a click.

    def __init__(self, channels: int, first_channels: int) -> None:
        super().__init__()
        self.channels = channels
        self.lin_user = Linear(channels, first_channels, bias=False)
        self.lin_item = Linear(channels, first_channels, bias=False)
        self.bias = torch.nn.Parameter(torch.zeros(channels))
        half = max(channels // 2, 1)
        self.mlp = Sequential(
            ReLU(), Linear(channels, half), ReLU(inplace=True), Linear(half, 1)
        )

    def reset_parameters(self) -> None:
        for module in self.modules():
            if isinstance(module, Linear):
                module.reset_parameters()
        for parameter in self.parameters(recurse=False):
            torch.nn.init.zeros_(parameter)

    @abstractmethod
    def finish(self, user: Tensor, item: Tensor) -> Tensor:
        """The scores, from both sides' outputs of the first layer."""

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        return self.finish(self.lin_user(user), self.lin_item(item))

    def compute_loss(
        self, user: Tensor, item: Tensor, index: Tensor, l2: float
    ) -> Tensor:
        """BPR, or cross-entropy for clicks, from the inputs of :class:`BPRLoss`."""
        rows = index.flatten()
        projected = self.lin_item(item).index_select(0, rows).unflatten(0, index.shape)
        scores = self.finish(self.lin_user(user), projected)
        positive, negative = scores.float()
        if self.predicts_clicks:
            # Weight the one negative like the evaluation's negatives of a click.
            loss = F.softplus(-positive) + NEGATIVES_PER_CLICK * F.softplus(negative)
            loss = loss / (1 + NEGATIVES_PER_CLICK)
        else:
            loss = F.softplus(negative - positive)
        squares = user.square().sum() + item.square().sum(1).index_select(0, rows).sum()
        return loss.mean() + l2 / 2 / len(user) * squares

    def table(self, user: Tensor, item: Tensor) -> Tensor:
        """The scores of every user with every item, as ``[num_users, num_items]``."""
        size = _CPU_PAIRS * torch.get_num_threads() if user.is_cpu else _DEVICE_PAIRS
        item = self.lin_item(item)
        blocks = self.lin_user(user).unsqueeze(1).split(size // max(len(item), 1) or 1)
        return torch.cat([self.finish(block, item) for block in blocks])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.channels})"


class NCFHead(PairHead):
    """The MLP of `"Neural Collaborative Filtering"
    <https://arxiv.org/abs/1708.05031>`_, which halves its width twice: 256-128-64 for
    embeddings of size 128.

    Args:
        channels: Size of the embeddings.
    """

    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels)

    def finish(self, user: Tensor, item: Tensor) -> Tensor:
        return self.mlp(user + self.bias + item).squeeze(-1)


class DCNHead(PairHead):
    r"""`"Deep & Cross Network for Ad Click Predictions"
    <https://arxiv.org/abs/1708.05123>`_: cross layers beside the MLP of
    :class:`NCFHead`, into one logit.

    .. math::
        \mathbf{x}_0 = \mathbf{u} \oplus \mathbf{i}, \qquad \mathbf{x}_{l+1} =
        \mathbf{x}_0 (\mathbf{x}_l \cdot \mathbf{w}_l) + \mathbf{b}_l + \mathbf{x}_l

    Args:
        channels: Size of the embeddings.
        num_layers: The number of cross layers.
    """

    predicts_clicks = True

    def __init__(self, channels: int, num_layers: int = 2) -> None:
        # After the MLP's rows, the first layer holds each `w` and the logit's weights.
        super().__init__(channels, channels + num_layers + 1)
        self.cross_bias = torch.nn.Parameter(torch.zeros(num_layers, 2 * channels))

    def finish(self, user: Tensor, item: Tensor) -> Tensor:
        split = self.channels
        deep = self.mlp(user[..., :split] + self.bias + item[..., :split]).squeeze(-1)
        # Every `x_l` is a multiple of `x_0` plus the biases so far, so only that
        # multiple is carried from layer to layer.
        *dots, last = (user[..., split:] + item[..., split:]).unbind(-1)
        weight = torch.cat([self.lin_user.weight, self.lin_item.weight], 1)[split + 1 :]
        offsets = (self.cross_bias.cumsum(0) * weight).sum(1)
        multiple = 1 + dots[0]
        for layer, dot in enumerate(dots[1:]):
            multiple = multiple * (1 + dot) + offsets[layer]
        return deep + multiple * last + offsets[-1]


HEADS: dict[str, type[NCFHead | DCNHead]] = {"ncf": NCFHead, "dcn": DCNHead}
