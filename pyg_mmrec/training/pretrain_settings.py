"""Every setting of pre-training, its default, and the paper's."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from pyg_mmrec.errors import InputError
from pyg_mmrec.models.loop_settings import LoopSettings, check_choices
from pyg_mmrec.models.setting_types import (
    Fraction,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
)
from pyg_mmrec.transforms import CoInteractionGraph

_SHAPE = "channels", "num_layers", "heads", "context_size", "beta", "hidden_channels"
_PAPER: dict[str, Any] = {
    "batch_size": 256,
    "lr": 1e-3,
    "num_layers": 2,
    "temperature": 1.0,
    "in_batch": False,
    "whiten": False,
    "edge_weight": "damped",
    "min_count": 3,
    "max_neighbors": 1 << 31,  # No cap.
}


@dataclass(frozen=True)
class PretrainSettings(LoopSettings):
    """How PMGT is pre-trained.

    Attributes:
        batch_size: The targets in a step. By default 256, or fewer on small data.
        channels, num_layers, heads, context_size, beta, hidden_channels: As in
            :class:`~pyg_mmrec.nn.ContextEncoder`.
        num_neighbors: The sampler's fan-outs, as a list or as text such as ``10,5,2``.
        feature_weight: The weight of the feature loss. 0 also turns off masking.
        temperature: As in :class:`~pyg_mmrec.nn.EdgeLoss`.
        in_batch: Takes the negatives from the batch, instead of encoding one more
            context for each target.
        whiten: Centres and partly whitens the embeddings after training.
        edge_weight, min_count, max_neighbors: As in
            :class:`~pyg_mmrec.transforms.CoInteractionGraph`.
    """

    epochs: PositiveInt = 30
    patience: PositiveInt = 4
    channels: PositiveInt = 128
    num_layers: PositiveInt = 1
    heads: PositiveInt = 2
    context_size: PositiveInt = 10
    beta: Fraction = 0.2
    hidden_channels: PositiveInt = 64
    num_neighbors: str = "10,5,2"
    feature_weight: NonNegativeFloat = 1.0
    temperature: PositiveFloat = 0.2
    in_batch: bool = True
    whiten: bool = True
    edge_weight: Literal["count", "damped"] = "count"
    min_count: PositiveInt = 1
    max_neighbors: PositiveInt = 24

    @classmethod
    def of(cls, preset: str = "default", /, **given: Any) -> Self:
        """The settings of a preset, with `given` on top."""
        check_choices("preset", [preset], ["default", "paper"])
        cls.check_names(given)
        settings = cls(**((_PAPER if preset == "paper" else {}) | given))
        settings.for_model()
        return settings

    def batch_size_for(self, num_targets: int) -> int:
        """The batch size on this many targets."""
        return self.batch_size or min(256, max(32, num_targets // 16))

    def graph_transform(self) -> CoInteractionGraph:
        """What joins the items."""
        return CoInteractionGraph(self.edge_weight, self.min_count, self.max_neighbors)

    def for_model(self) -> dict[str, Any]:
        """The arguments of :class:`~pyg_mmrec.models.PMGT`."""
        try:
            fanouts = [int(n) for n in self.num_neighbors.strip("[](),").split(",")]
        except ValueError:
            raise InputError(
                f"'num_neighbors' must be like 10,5,2 (got '{self.num_neighbors}')"
            ) from None
        return {name: getattr(self, name) for name in _SHAPE} | {
            "num_neighbors": fanouts
        }
