import torch
import torch.nn.functional as F
from torch import Tensor


class BPRLoss(torch.nn.Module):
    r"""Bayesian personalised ranking on embeddings, averaged over the batch.

    .. math::
        -\ln \sigma(\mathbf{u}^{\top} \mathbf{i} - \mathbf{u}^{\top} \mathbf{j}) +
        \frac{\lambda}{2} \left( \lVert \mathbf{u} \rVert^2 +
        \lVert \mathbf{i} \rVert^2 + \lVert \mathbf{j} \rVert^2 \right)

    Args:
        l2: The penalty :math:`\lambda`.

    Shapes:
        - **input:** the batch's users :math:`(B, F)`; items :math:`(N, F)`; each
          user's seen item :math:`i` and unseen item :math:`j` as indices :math:`(2, B)`
        - **output:** a scalar
    """

    def __init__(self, l2: float = 0.0) -> None:
        super().__init__()
        self.l2 = l2

    def forward(self, user: Tensor, item: Tensor, index: Tensor) -> Tensor:
        if index.shape != (2, len(user)) or user.shape[1:] != item.shape[1:]:
            raise ValueError("Expected users [B, F], items [N, F] and indices [2, B]")
        rows = F.embedding(index, item)
        positive, negative = rows
        loss = F.softplus((user * (negative - positive)).sum(1)).mean()
        if self.l2 == 0:
            return loss
        squares = sum(x.flatten().dot(x.flatten()) for x in (user, rows))
        return loss + self.l2 / 2 / max(len(user), 1) * squares

    def extra_repr(self) -> str:
        return f"l2={self.l2}"
