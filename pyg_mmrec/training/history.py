from dataclasses import dataclass, field
from typing import Any

TOTAL_LOSS = "loss"


@dataclass
class History:
    """What happened in training. Epochs count from 1.

    Attributes:
        losses: The mean loss of each epoch.
        scores: The validation score by epoch.
        loss_terms: The mean of each named term of the loss, by name and then by epoch.
        monitor: The name of the validation score.
        unused_parameters: The trainable parameters that never got a gradient.
    """

    losses: list[float] = field(default_factory=list)
    scores: dict[int, float] = field(default_factory=dict)
    epoch_seconds: list[float] = field(default_factory=list)
    evaluation_seconds: list[float] = field(default_factory=list)
    loss_terms: dict[str, dict[int, float]] = field(default_factory=dict)
    monitor: str = ""
    unused_parameters: list[str] = field(default_factory=list)

    @property
    def best_epoch(self) -> int:
        """The first epoch with the best score, or 0 if nothing was trained."""
        return max(self.scores, key=self.scores.__getitem__, default=0)

    def get_epoch_values(self, epoch: int) -> dict[str, float]:
        """The loss, its terms, the validation score and the duration of one epoch."""
        curves = {f"loss/{name}": curve for name, curve in self.loss_terms.items()}
        curves[f"val/{self.monitor}"] = self.scores
        values = {
            name: curve[epoch] for name, curve in curves.items() if epoch in curve
        }
        seconds = self.epoch_seconds[epoch - 1]
        return {TOTAL_LOSS: self.losses[epoch - 1], **values, "seconds": seconds}

    def report(self, monitor: str, graph_seconds: float) -> dict[str, Any]:
        """Its entries in ``metrics.json``."""
        return {
            "best_epoch": self.best_epoch,
            "history": {TOTAL_LOSS: self.losses, monitor: self.scores},
            "loss_terms": self.loss_terms,
            "seconds": {
                "graphs": graph_seconds,
                "epochs": self.epoch_seconds,
                "evaluations": self.evaluation_seconds,
            },
        }
