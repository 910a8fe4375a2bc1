"""Training, saving and serving, in the data's own IDs."""

import os
import threading
import warnings
from collections.abc import Mapping, Sequence
from enum import Enum
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from pyg_mmrec.artifacts import export, run_directory
from pyg_mmrec.artifacts.run import Run
from pyg_mmrec.errors import InputError
from pyg_mmrec.io import storage
from pyg_mmrec.io.files import PathLike, to_path
from pyg_mmrec.serving.request import Request

if TYPE_CHECKING:
    from pyg_mmrec.evaluation import Metrics
    from pyg_mmrec.models import RecommenderModel


class _Omitted(Enum):
    """Distinguishes an omitted argument from None."""

    OMITTED = "omitted"


class Recommender:
    """Trains a model on files or frames, saves it, and serves it.

    IDs are text, and a number stands for its decimal text. An unknown ID raises an
    :class:`~pyg_mmrec.errors.InputError` that names it, except in ``candidates`` and
    ``block``. Methods may be called from several threads: each change is atomic, and
    each request sees the recommender entirely before or after it.

    Args:
        model: A model's name, a :class:`~pyg_mmrec.models.RecommenderModel` class, or
            ``path/to/file.py:Class``. By default the model of ``pyg-mmrec train``.
        preset: ``"default"`` or ``"paper"``.
        init: A pre-training run whose embeddings initialize the item table.
        **settings: Fields of :class:`~pyg_mmrec.training.Settings`.
    """

    _run: Run | None = None
    _model_class: "type[RecommenderModel] | None" = None

    def __init__(
        self,
        model: "str | type[RecommenderModel] | None" = None,
        *,
        preset: str = "default",
        init: PathLike | None = None,
        **settings: Any,
    ) -> None:
        from pyg_mmrec.training import make_settings

        given = settings if model is None else settings | {"model": model}
        resolved = make_settings(preset, **given)
        self.settings, self.init = resolved.to_dict(), init
        self._model_class = resolved.model_class
        self._lock = threading.Lock()

    def fit(
        self,
        data: Any,
        *,
        refit: bool = True,
        exclude_val: bool = False,
        negatives: int | None = None,
        out: PathLike | None = None,
        resume: bool = False,
        overwrite: bool = False,
        progress: bool = True,
        **inputs: Any,
    ) -> Self:
        """Trains the model and measures it on held-out pairs.

        Settings that an earlier fit derived from its data's size are derived again.

        Args:
            data: Interactions as a file, directory or frame, or a ``HeteroData``.
            refit: Unless the data brought its own split, trains again on all pairs for
                the epochs that validation chose.
            exclude_val, negatives: As in :func:`~pyg_mmrec.evaluate`.
            out: A directory for a checkpoint after each epoch, and then the saved run.
            resume: Continues the run in `out`.
            overwrite: Replaces the run in `out`.
            progress: Whether to show what was read, and progress bars.
            **inputs: Arguments of :func:`~pyg_mmrec.load_data`.
        """
        from pyg_mmrec.artifacts import lifecycle, training_job
        from pyg_mmrec.datasets.prepare import split_data
        from pyg_mmrec.models.registry import resolve_model
        from pyg_mmrec.training.settings import restore_settings

        model_class = self._model_class or resolve_model(self.settings["model"])
        reset = {}
        if (previous := self._run) is not None:
            manifest = previous.manifest
            reset = {
                name: None
                for name in training_job.find_derived_settings(manifest, model_class)
                if self.settings[name] == manifest["settings"][name]
            }
        settings = restore_settings(model_class, self.settings | reset)
        options = self.init, refit, exclude_val, negatives, progress
        job = training_job.TrainingJob(settings, training_job.TrainingOptions(*options))
        inputs.setdefault("device", settings.device)
        directory = None if out is None else to_path(out)
        source = str(data) if isinstance(data, str | os.PathLike) else "data in memory"
        with (
            lifecycle.run_job(
                job,
                partial(split_data, data, progress, **inputs),
                lifecycle.RunOutput(directory, resume, overwrite),
                source,
            ) as run,
            self._lock,
        ):
            self._run, self.settings = run, self.settings | reset
        return self

    @property
    def users(self) -> pd.Index:
        """The users' IDs."""
        return pd.Index(self._trained_run.get_text("user"), name="user", copy=True)

    @property
    def items(self) -> pd.Index:
        """The items' IDs."""
        return pd.Index(self._trained_run.get_text("item"), name="item", copy=True)

    @property
    def metrics(self) -> dict[str, Any]:
        """What training measured: the content of ``metrics.json``."""
        return self._trained_run.manifest["metrics"]

    def recommend(
        self,
        users: Any = None,
        k: int = 10,
        *,
        history: Any = _Omitted.OMITTED,
        candidates: Any = None,
        block: Any = None,
        explain: bool = False,
        titles: bool = False,
    ) -> pd.DataFrame:
        """The best `k` items that each user lacks, as ``user, item, rank, score``.

        Args:
            users: One id or several. By default all users.
            k: The length of a list. It is shorter where too few items remain.
            history: In place of `users`, the item IDs of one new user, whose ID is
                ``""``. None is an error unless `users` is given.
            candidates: The only items that may be recommended. Unknown IDs are ignored.
            block: Items that may not. Unknown IDs are ignored.
            explain: Adds ``because``, the user's item behind the score, and the
                ``modality`` that adds most to it, with its ``modality_score``.
            titles: Adds the items' titles.
        """
        if users is None and history is None:
            raise InputError(
                "`history` is None: pass a new user's item IDs, or omit it to get "
                "the lists of known users"
            )
        has_history = history is not None and history is not _Omitted.OMITTED
        if users is not None and has_history:
            raise InputError("give `users` or `history`, not both")
        request = Request(self._trained_run, k, candidates, block, titles)
        if not has_history:
            return request.recommend_users(users, explain)
        return request.recommend_history(history, explain)

    def similar(
        self,
        items: Any = None,
        k: int = 10,
        *,
        candidates: Any = None,
        block: Any = None,
        titles: bool = False,
    ) -> pd.DataFrame:
        """Each item's `k` nearest others, as ``item, similar, rank, score``.

        The score is the cosine of the model's item vectors. An item whose vector
        comes from neither interactions nor content has no neighbours, and is no
        neighbour. The arguments are those of :meth:`recommend`.
        """
        return Request(self._trained_run, k, candidates, block, titles).find_similar(
            items
        )

    def add_items(
        self,
        items: Any = None,
        *,
        images: PathLike | None = None,
        features: Mapping[str, Any] | None = None,
        columns: Mapping[str, str | int] | None = None,
        encoding: str | None = None,
        device: str | None = None,
        progress: bool = True,
    ) -> Self:
        """Makes new items recommendable from their content, with no training.

        The arguments are those of :func:`~pyg_mmrec.load_data`, and the text columns
        and encoders are the run's. Items that the run has already are skipped. The
        encoders run on `device`: by default the CPU if that is the recommender's
        device, and otherwise a GPU if there is one.
        """
        from pyg_mmrec.serving.new_items import add_new_items

        own_device = "cpu" if self.settings["device"] == "cpu" else "auto"
        with self._lock:
            self._run = add_new_items(
                self._trained_run,
                items,
                images,
                features or {},
                columns=columns,
                encoding=encoding,
                device=device or own_device,
                progress=progress,
            )
        return self

    def evaluate(
        self,
        data: Any,
        k: int | Sequence[int] = (10, 20),
        *,
        skip_unknown: bool = False,
        columns: Mapping[str, str | int] | None = None,
        min_rating: float | None = None,
        encoding: str | None = None,
    ) -> "Metrics":
        """Scores a file or frame of new pairs. Pairs that it trained on are refused.

        As in training, disliked and filtered pairs are not positives, and are not
        ranked. `skip_unknown` leaves out the pairs with an unknown ID, and the result's
        ``protocol`` counts them.
        """
        from pyg_mmrec.datasets import read_labeled_pairs
        from pyg_mmrec.serving.measure import evaluate_new_pairs

        users, items, is_positive = read_labeled_pairs(
            data, columns=columns, min_rating=min_rating, encoding=encoding
        )
        pairs, hidden = (
            (users[mask], items[mask]) for mask in (is_positive, ~is_positive)
        )
        lengths = np.ravel(k).tolist()
        return evaluate_new_pairs(
            self._trained_run, pairs, hidden, lengths, skip_unknown
        )

    def export(self, path: PathLike, side: str = "item") -> None:
        """Writes the vectors of each ``"item"`` or ``"user"``, with the ids, to a
        ``.parquet``, ``.jsonl`` or ``.npz`` file.

        The hybrid's are those of its backbone, and a warning gives their metrics.
        """
        if side not in ("user", "item"):
            raise InputError(f"`side` must be 'item' or 'user' (got {side!r})")
        run = self._trained_run
        export.write_vectors(run, side, to_path(path))
        metrics = run.manifest["metrics"]
        if half := metrics.get("learned_half"):
            part = "test" if metrics["test"] else "val"
            whole = metrics[part]
            warnings.warn(
                "these vectors are the hybrid's learned half, without its filter: "
                f"their {part} recall@20 is {half['recall@20']:.4f} and ndcg@20 "
                f"{half['ndcg@20']:.4f}, against {whole['recall@20']:.4f} and "
                f"{whole['ndcg@20']:.4f} for `recommend`",
                stacklevel=2,
            )

    def report(self, path: PathLike) -> None:
        """Writes a self-contained HTML page. It needs the extra ``plot``."""
        from pyg_mmrec.artifacts.report import write_report

        write_report(self._trained_run, to_path(path))

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Writes a run directory that needs none of the data."""
        run, directory = self._trained_run, to_path(path)
        with storage.lock_run_directory(directory):
            files = run_directory.RECOMMENDER_FILES
            run_directory.check_output_directory(directory, files, overwrite)
            run_directory.write_run(directory, run.manifest, run.arrays)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Opens a run of :meth:`save` or of ``pyg-mmrec train``."""
        self, directory = cls.__new__(cls), to_path(path)
        manifest, arrays = run_directory.read_run(directory)
        with storage.wrap_read_errors(directory):
            self._run, self.settings = Run(manifest, arrays), dict(manifest["settings"])
            self.init = self.metrics["init"]
        self._lock = threading.Lock()
        return self

    @property
    def _trained_run(self) -> Run:
        if self._run is None:
            raise InputError("the recommender is not trained: call fit, or load a run")
        return self._run

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            return {name: x for name, x in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def __repr__(self) -> str:
        return f"{type(self).__name__}(model={self.settings['model']!r})"
