"""Train, validation and test splits of the interactions."""

import math
import re
from abc import abstractmethod
from datetime import UTC, date, datetime, timedelta
from fractions import Fraction

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.transforms import BaseTransform

from pyg_mmrec import schema
from pyg_mmrec.errors import InputError
from pyg_mmrec.utils import group_by

TRAIN, VAL, TEST = range(3)
_TIME_KEYS = "time", "edge_time", "timestamp"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MAX_SECONDS = 10**10  # The year 2286. A larger timestamp is in a finer unit.

type Cutoff = float | str | date


class Split(BaseTransform):
    """Pools all interactions, counts a repeated pair once, and splits them.

    The result depends on the seed and the set of pairs, not on their order.
    """

    def __init__(self, seed: int = 0) -> None:
        self.seed = seed

    @abstractmethod
    def assign(self, edge_index: Tensor, time: Tensor | None, order: Tensor) -> Tensor:
        """Labels each pair TRAIN, VAL or TEST. `order` is a random permutation."""

    def forward(self, data: HeteroData) -> HeteroData:
        data = schema.to_interaction_data(data)
        schema.check_held_out_kept(data)
        store = data[schema.INTERACTS]
        parts = list(schema.parts(data).values())
        edge_index = torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]
        if edge_index.numel() == 0:
            raise InputError("the data has no interactions")
        time = next((store[key] for key in _TIME_KEYS if key in store), None)
        if time is not None and len(time) != edge_index.size(1):
            if len(parts) == 1:
                raise InputError("the timestamps do not match the interactions")
            time = None  # Only the training pairs have one.
        if time is not None:  # A repeated pair keeps its first time.
            time, order = time.sort()
            edge_index = _select_columns(edge_index, order)
        first = schema.first_occurrences(edge_index)
        edge_index = _select_columns(edge_index, first)
        time = None if time is None else time[first]

        order = torch.from_numpy(np.empty(len(first), np.int64))
        torch.randperm(len(first), generator=self._make_generator(), out=order)
        label = self.assign(edge_index, time, order.to(first.device)).numpy(force=True)
        result = {}
        for index, part in enumerate(schema.PARTS):
            result[part] = _select_columns(edge_index, np.flatnonzero(label == index))
            if result[part].numel() == 0:
                cause = self.describe_requirement(time)
                raise InputError(f"{self} leaves no '{part}' interactions: {cause}")
        schema.set_parts(data, result)
        data.split = repr(self)
        return data

    def describe_requirement(self, time: Tensor | None) -> str:
        """What the data must have, for the error about an empty part."""
        return "a user needs three distinct items for any to be held out"

    def _make_generator(self) -> torch.Generator:
        return torch.Generator().manual_seed(self.seed)

    def __repr__(self) -> str:
        arguments = (
            f"{name}={value}"
            for name, value in vars(self).items()
            if value is not None and not name.startswith("_")
        )
        return f"{type(self).__name__}({', '.join(arguments)})"


class RandomSplit(Split):
    """Splits each user's items 80/10/10 at random.

    A user with 3 to 9 items gives one to validation and one to test. A user with fewer
    only trains.
    """

    def assign(self, edge_index: Tensor, time: Tensor | None, order: Tensor) -> Tensor:
        return _hold_out_last(edge_index[0], order)


class TimeSplit(Split):
    """Holds out each user's latest items, in the shares of :class:`RandomSplit`.

    Equal timestamps are ordered at random, by the seed.

    Args:
        seed: The seed.
        cutoff: If given, holds out everything from this time on instead: the earlier
            half for validation and the later half for test. It is a number in the unit
            of the timestamps (seconds, if they were dates), or a date or ISO 8601 text,
            by default in UTC.
    """

    def __init__(self, seed: int = 0, cutoff: Cutoff | None = None) -> None:
        super().__init__(seed)
        self.cutoff = cutoff
        self._time_scale = 1
        if cutoff is not None:
            _parse_cutoff(cutoff)  # Fails before any data is read.

    def forward(self, data: HeteroData) -> HeteroData:
        self._time_scale = getattr(data, "time_scale", 1)
        return super().forward(data)

    def assign(self, edge_index: Tensor, time: Tensor | None, order: Tensor) -> Tensor:
        if time is None:
            raise InputError("a time split needs timestamps, and the data has none")
        order = order[time[order].argsort(stable=True)]
        if self.cutoff is None:
            return _hold_out_last(edge_index[0], order)
        threshold, times = self._compute_threshold(time), time[order].numpy(force=True)
        if time.is_floating_point():
            is_late = times.astype(np.float64) >= float(threshold)
        else:
            is_late = times >= math.ceil(threshold)
        late = order[torch.from_numpy(is_late).to(order.device)]
        return _label_halves(late, len(order))

    def describe_requirement(self, time: Tensor | None) -> str:
        if self.cutoff is None or time is None:
            return super().describe_requirement(time)
        values = time.min().item(), time.max().item(), self._compute_threshold(time)
        first, last, cutoff = (f"{float(x / self._time_scale):.15g}" for x in values)
        return (
            f"the timestamps run from {first} to {last}, and the cutoff, {cutoff}, "
            "needs one pair before it and two from it on"
        )

    def _compute_threshold(self, time: Tensor) -> Fraction:
        """The cutoff in the unit of `time`, which for a date its median determines."""
        assert self.cutoff is not None
        cutoff, scale = _parse_cutoff(self.cutoff), self._time_scale
        if not isinstance(cutoff, datetime):
            return cutoff * scale
        median = abs(time.median().item())
        if scale == 1 and 19000101 <= time.min() <= time.max() <= 21001231:
            return Fraction(f"{cutoff:%Y%m%d}")
        while median >= _MAX_SECONDS * scale:
            scale *= 1000
        return Fraction((cutoff - _EPOCH) // timedelta(microseconds=1), 10**6) * scale


class ColdSplit(Split):
    """Holds out all interactions of 20% of the items: half of those items are for
    validation and half for test. All items stay candidates."""

    def assign(self, edge_index: Tensor, time: Tensor | None, order: Tensor) -> Tensor:
        items, position = edge_index[1].unique(return_inverse=True)
        shuffled = torch.randperm(len(items), generator=self._make_generator())
        held_out = shuffled[: len(items) // 5].to(items.device)
        return _label_halves(held_out, len(items))[position]

    def describe_requirement(self, time: Tensor | None) -> str:
        return "it needs at least 10 items with interactions"


def _parse_cutoff(cutoff: Cutoff) -> Fraction | datetime:
    text = str(cutoff).strip()
    try:
        if re.fullmatch(r"-?[\d.]+(e[-+]?\d\d?)?", text):
            return Fraction(text)
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(
            f"`cutoff` takes YYYY-MM-DD or a number (got '{text}')"
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC)


def _select_columns(x: Tensor, index: Tensor | np.ndarray) -> Tensor:
    """``x[..., index]`` in half the time, since NumPy allocates huge pages."""
    index = torch.as_tensor(index).numpy(force=True)
    return torch.from_numpy(x.numpy(force=True).take(index, axis=-1)).to(x.device)


def _label_halves(held_out: Tensor, size: int) -> Tensor:
    label = held_out.new_full((size,), TRAIN)
    label[held_out] = VAL
    label[held_out[len(held_out) // 2 :]] = TEST
    return label


def _hold_out_last(user: Tensor, order: Tensor) -> Tensor:
    """Labels each user's pairs, taken in `order`, as three consecutive ranges."""
    ptr, perm = group_by(_select_columns(user, order), int(user.max()) + 1)
    count = ptr.diff()
    held_out = (count // 5).clamp(min=2) * (count >= 3)
    sizes = torch.stack([count - held_out, held_out - held_out // 2, held_out // 2], 1)
    parts = np.tile(np.arange(3, dtype=np.int8), len(count))
    labels = parts.repeat(sizes.numpy(force=True).ravel())
    label = torch.from_numpy(labels).to(user.device)
    return torch.empty_like(label).scatter_(0, _select_columns(order, perm), label)


def make_split(name: str, seed: int = 0) -> Split:
    """The split called ``"random"``, ``"time"`` or ``"cold"``."""
    splits = {"random": RandomSplit, "time": TimeSplit, "cold": ColdSplit}
    if name not in splits:
        raise InputError(f"unknown split '{name}': choose from {', '.join(splits)}")
    return splits[name](seed)


def resolve_split(
    split: str | Split | None, seed: int, cutoff: Cutoff | None = None
) -> Split | None:
    """The transform that `split` and `cutoff` select, or ``None`` for the default."""
    if cutoff is None:
        return make_split(split, seed) if isinstance(split, str) else split
    if split not in (None, "time"):
        raise InputError("`cutoff` requires `split='time'`")
    return TimeSplit(seed, cutoff)
