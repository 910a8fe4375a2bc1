"""The settings of the training loop, which a model's config can give other defaults."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, NamedTuple, Self, get_type_hints

from torch_geometric.data import HeteroData

from pyg_mmrec import schema
from pyg_mmrec.errors import InputError
from pyg_mmrec.models.setting_types import (
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveFraction,
    PositiveInt,
    convert_setting,
)


class BatchPolicy(NamedTuple):
    """How the batch size follows the size of the data.

    Attributes:
        max_batch_size: The default batch size, unless the data is small.
        step_count: The steps of an epoch on small data, and on large data, where
            batches are merged.
        max_lr_gain: The largest factor on the learning rate of a merged step.
    """

    max_batch_size: int = 2048
    step_count: int = 24
    max_lr_gain: float = 4


@dataclass(frozen=True)
class LoopSettings:
    """What the training loop needs for any task.

    Attributes:
        epochs: The maximum number of epochs.
        batch_size: The examples in a step. By default it follows the data's size.
        lr: The learning rate.
        lr_decay: The factor on all learning rates after each epoch.
        eval_every: The epochs between validations.
        patience: The number of validations without improvement that ends training.
        seed: Seeds the batches, the negatives and dropout. It also seeds the initial
            weights of a model that is built from these settings.
        device: ``"cpu"``, a CUDA device, or ``"auto"`` for a GPU if there is one.
        mixed_precision: Runs a step's dense layers in bfloat16. By default it does on a
            GPU that supports it.
    """

    epochs: PositiveInt = 200
    batch_size: PositiveInt | None = None
    lr: PositiveFloat = 3e-3
    lr_decay: PositiveFraction = 1.0
    eval_every: PositiveInt = 1
    patience: PositiveInt = 10
    seed: NonNegativeInt = 0
    device: str = "auto"
    mixed_precision: bool | None = None

    def __post_init__(self) -> None:
        annotations = get_type_hints(type(self), include_extras=True)
        for field in fields(self):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                value = convert_setting(field.name, value, annotations[field.name])
                object.__setattr__(self, field.name, value)

    @classmethod
    def check_names(cls, values: dict[str, Any]) -> None:
        """Raises unless each key of `values` is a field."""
        check_choices("setting", values, [field.name for field in fields(cls)])


@dataclass(frozen=True)
class TrainSettings(LoopSettings):
    """How a recommender is trained.

    Attributes:
        batch_size: The interactions in a step. By default 2,048, or fewer on small
            data, where an epoch of a few steps would stop training too early.
        graph_lr: The learning rate of the learned graphs' projections. They get one
            gradient an epoch, so they need a larger rate than the other parameters.
        modality_lr: The same for the logits of the modality weights.
        l2: The penalty on the batch's output embeddings.
        large: Takes the paths for large data, whose time grows linearly. By default
            above a million training pairs or 50,000 items.
    """

    batch_policy: ClassVar[BatchPolicy] = BatchPolicy()

    graph_lr: NonNegativeFloat = 0.03
    modality_lr: NonNegativeFloat = 0.1
    l2: NonNegativeFloat = 1e-4
    large: bool | None = None

    def sized_for(self, data: HeteroData) -> Self:
        """These settings, with the defaults that follow the size of `data`."""
        large = schema.is_large(data) if self.large is None else self.large
        return replace(self, large=large)

    def batch_size_for(self, num_pairs: int) -> int:
        """The batch size on this many training pairs."""
        max_size, step_count, _ = self.batch_policy
        return self.batch_size or min(max_size, max(32, num_pairs // step_count))

    def step_size_for(self, num_pairs: int) -> int:
        """The pairs in a step: a batch, or on large data several that are merged."""
        size = self.batch_size_for(num_pairs)
        merged_size = -(-num_pairs // self.batch_policy.step_count)
        return merged_size if self.large and merged_size > size + 1 else size

    def lr_for(self, merged: float) -> float:
        """The learning rate of a step that merges this many batches."""
        return self.lr * min(merged, self.batch_policy.max_lr_gain)

    def for_fit(self) -> dict[str, Any]:
        """The settings that :func:`~pyg_mmrec.fit` takes."""
        return {f.name: getattr(self, f.name) for f in fields(TrainSettings)}


def check_choices(kind: str, names: Iterable[str], choices: Collection[str]) -> None:
    for name in names:
        if name not in choices:
            raise InputError(
                f"unknown {kind} '{name}': choose from {', '.join(choices)}"
            )
