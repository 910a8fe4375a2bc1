import torch
import torch.nn.functional as F
from torch import Tensor


class EdgeLoss(torch.nn.Module):
    r"""The graph reconstruction loss from `"Pre-training Graph Transformer with
    Multimodal Side Information for Recommendation"
    <https://arxiv.org/abs/2010.12284>`_, averaged over the targets.

    With :math:`s = \cos / \tau`, a target :math:`h`, its neighbour :math:`t` and given
    negatives :math:`t_n`, it is

    .. math::
        -\ln \sigma(s(h, t)) - Q \cdot \mathbb{E}[\ln \sigma(-s(h, t_n))]

    Without negatives, the batch's other pairs supply them: the loss is then the
    cross-entropy of finding each target's neighbour among the batch's by
    :math:`\mathrm{softmax}(s)`, averaged with that of the reverse.

    Args:
        temperature: The temperature :math:`\tau`. The paper has none.
        negative_weight: The weight :math:`Q` of given negatives.

    Shapes:
        - **input:** targets :math:`(B, F)`; neighbours :math:`(B, F)`; negatives
          :math:`(B, F)` or :math:`(B, N, F)` *(optional)*
        - **output:** a scalar
    """

    def __init__(self, temperature: float = 1.0, negative_weight: float = 1.0) -> None:
        super().__init__()
        if temperature <= 0:
            raise ValueError(f"'temperature' must be positive (got {temperature})")
        self.temperature = temperature
        self.negative_weight = negative_weight

    def forward(
        self, target: Tensor, neighbor: Tensor, negative: Tensor | None = None
    ) -> Tensor:
        if target.dim() != 2 or target.shape != neighbor.shape:
            raise ValueError("Expected targets and neighbours of one shape [B, F]")
        target, neighbor = F.normalize(target) / self.temperature, F.normalize(neighbor)
        if negative is None:
            logits = target @ neighbor.T
            return -sum(logits.log_softmax(dim).diagonal().mean() for dim in (0, 1)) / 2  # type: ignore[return-value]
        negative = F.normalize(negative, dim=-1).view(len(target), -1, target.size(1))
        positive_loss = F.softplus(-(target * neighbor).sum(1)).mean()
        negative_loss = F.softplus((target.unsqueeze(1) * negative).sum(2)).mean()
        return positive_loss + self.negative_weight * negative_loss

    def extra_repr(self) -> str:
        return f"temperature={self.temperature}"
