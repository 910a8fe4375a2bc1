"""Hugging Face models as encoders. A model loads only when the cache lacks a vector."""

import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from torch import Tensor

from pyg_mmrec.errors import InputError
from pyg_mmrec.io._images import read_image
from pyg_mmrec.io.files import to_single_line
from pyg_mmrec.io.storage import ENCODER_V1
from pyg_mmrec.utils.devices import fork_seeded_rng, resolve_device

_CACHE_VERSION = (
    2  # Part of the cache's keys: increment it when an input's vector changes.
)


class _Encoder:
    """A model at a fixed revision.

    Args:
        name: A directory, or ``NAME`` or ``NAME@REVISION`` on the hub. With the suffix
            ``#v1``, the vectors are those that runs of format 2 hold.
        device: A torch device, or ``"auto"``.

    Attributes:
        pinned: `name` with the commit that it resolves to.
        identity: Text that changes whenever the vectors may change.
    """

    modality: str

    def __init__(self, name: str, device: str = "auto") -> None:
        self.device, self.is_v1 = device, name.endswith(ENCODER_V1)
        self.name, self.revision = name.removesuffix(ENCODER_V1), None
        version: object
        with self._wrap_model_errors():
            if (directory := Path(self.name)).is_dir():
                files = sorted(p for p in directory.resolve().rglob("*") if p.is_file())
                version = [(p, p.stat().st_size, p.stat().st_mtime_ns) for p in files]
                self.pinned = name
            else:
                self.name, _, revision = self.name.partition("@")
                directory = _find_snapshot(self.name, revision or None)
                self.revision = directory.name
                version = self.name, self.revision
                self.pinned = f"{self.name}@{self.revision}" + ENCODER_V1 * self.is_v1
        self.directory = directory
        self.identity = repr((_CACHE_VERSION, self.modality, self.is_v1, version))

    def __call__(self, batch: list[Any]) -> np.ndarray:
        with self._wrap_model_errors():
            return self._encode_batch(batch)

    def _encode_batch(self, batch: list[Any]) -> np.ndarray:
        raise NotImplementedError

    def _load_pretrained(self, loader: Any, **options: Any) -> Any:
        with _silence_transformers():
            return loader.from_pretrained(
                self.name, revision=self.revision, trust_remote_code=False, **options
            )

    def _load_model(self, loader: Any, **options: Any) -> tuple[Any, bool]:
        """Returns the model, and whether its checkpoint has all pooler weights."""
        model, info = self._load_pretrained(loader, output_loading_info=True, **options)
        if missing_keys := [key for key in info["missing_keys"] if "pooler" not in key]:
            raise InputError(f"it has no weights for {min(missing_keys)}")
        return model, not info["missing_keys"]

    @contextmanager
    def _wrap_model_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # These libraries raise errors of every kind.
            cause = to_single_line(error)[:300]
            raise InputError(
                f"cannot use {self.name!r} as the {self.modality} model: {cause}"
            ) from error


class TextEncoder(_Encoder):
    """The result of ``SentenceTransformer.encode``, in float32."""

    modality, batch_size = "text", 32

    def prepare_batch(self, texts: list[str]) -> list[str]:
        return texts

    @cached_property
    def _model(self) -> Any:
        from sentence_transformers import SentenceTransformer

        with _silence_transformers():
            model = SentenceTransformer(
                self.name,
                revision=self.revision,
                device=str(resolve_device(self.device)),
                trust_remote_code=False,
                model_kwargs={"dtype": torch.float32},
            )
        transformer = model.transformers_model
        if transformer is not None and (self.directory / "config.json").exists():
            # sentence-transformers would keep random values for missing weights.
            self._load_model(type(transformer))
        if self.is_v1:
            model.default_prompt_name = model.truncate_dim = None
            if getattr(model[-1], "pooling_mode", None) == "lasttoken":
                model[-1].pooling_mode = "mean"
        return model

    def _encode_batch(self, batch: list[str]) -> np.ndarray:
        return self._model.encode(batch, batch_size=len(batch), show_progress_bar=False)


class ImageEncoder(_Encoder):
    """The projected or pooled output, else the class token, else the mean state."""

    modality, batch_size = "image", 16
    _is_verified = False

    def prepare_batch(self, paths: list[Path]) -> list[Tensor | None]:
        """Returns the model's input for each file, or None for an unreadable one."""

        def prepare_image(path: Path) -> Tensor | None:
            if (image := read_image(path)) is None:
                return None
            return processor(images=image, return_tensors="pt")["pixel_values"]

        with (
            self._wrap_model_errors(),
            warnings.catch_warnings(action="ignore"),
            ThreadPoolExecutor(torch.get_num_threads()) as executor,
        ):
            processor = self._processor
            return list(executor.map(prepare_image, paths))

    @cached_property
    def _processor(self) -> Any:
        from transformers import AutoImageProcessor

        return self._load_pretrained(AutoImageProcessor, backend="pil")

    @cached_property
    def _model_and_has_pooler(self) -> tuple[Any, bool]:
        from transformers import AutoConfig, AutoModel

        config = self._load_pretrained(AutoConfig)
        if hasattr(config, "mask_ratio"):  # ViT-MAE drops patches even in eval mode.
            config.mask_ratio = 0.0
        model, has_pooler = self._load_model(
            AutoModel, config=config, dtype=torch.float32
        )
        return model.to(resolve_device(self.device)).eval(), has_pooler

    def _encode_batch(self, batch: list[Tensor]) -> np.ndarray:
        vectors = self._embed_pixels(torch.cat(batch), seed=0)
        if not self._is_verified:
            difference = self._embed_pixels(batch[0], seed=1)[0] - vectors[0]
            if not difference.norm() <= 0.01 * vectors[0].norm():
                raise InputError("its output is random or not finite")
            self._is_verified = True
        return vectors.cpu().numpy()

    def _embed_pixels(self, pixels: Tensor, seed: int) -> Tensor:
        model, has_pooler = self._model_and_has_pooler
        pixels, tower = pixels.to(model.device), getattr(model, "vision_model", model)
        with fork_seeded_rng(seed), torch.inference_mode():
            if hasattr(model, "get_text_features") and not self.is_v1:  # CLIP-style.
                return model.get_image_features(pixel_values=pixels).pooler_output
            output = tower(pixel_values=pixels)
        if has_pooler and output.get("pooler_output") is not None:
            return output.pooler_output.flatten(1)
        states = output.last_hidden_state
        if states.dim() == 4:  # [batch, channels, height, width]
            return states.mean((2, 3))
        names = (name for name, _ in tower.named_parameters())
        has_class_token = any(
            n.endswith(("cls_token", "class_embedding")) for n in names
        )
        return states[:, 0] if has_class_token or self.is_v1 else states.mean(1)


def _find_snapshot(name: str, revision: str | None) -> Path:
    """Returns the revision's directory in the hub's cache. Its name is the commit."""
    try:
        return Path(hf_hub_download(name, "config.json", revision=revision)).parent
    except EntryNotFoundError:  # A sentence-transformers model needs no transformer.
        return Path(hf_hub_download(name, "modules.json", revision=revision)).parent


@contextmanager
def _silence_transformers() -> Iterator[None]:
    """Hides its progress bars, and its list of the heads that an encoder ignores."""
    from transformers import logging

    level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if has_bars:
            logging.enable_progress_bar()
