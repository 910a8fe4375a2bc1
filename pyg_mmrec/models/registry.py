"""Resolves a model's name, class, or ``file.py:Class`` to its class."""

import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Callable, Collection
from dataclasses import is_dataclass
from pathlib import Path
from types import ModuleType

from pyg_mmrec.errors import InputError
from pyg_mmrec.models.base import RecommenderModel

type ModelSpec = str | type[RecommenderModel]

_models: dict[str, type[RecommenderModel]] = {}


def register_model[T: type[RecommenderModel]](name: str) -> Callable[[T], T]:
    """A class decorator that makes a :class:`RecommenderModel` available as `name`.

    Names ignore letter case. A class may be defined again, as in a notebook.
    """

    def register_class(model_class: T) -> T:
        _check_model_class(model_class)
        known = _models.get(name.lower(), model_class)
        is_built_in = known.__module__.startswith("pyg_mmrec.")
        is_redefined = known.__qualname__ == model_class.__qualname__
        if known is not model_class and (is_built_in or not is_redefined):
            raise InputError(f"the model name '{name}' belongs to {known.__qualname__}")
        _models[name.lower()] = model_class
        model_class._registered_name = name.lower()  # type: ignore[attr-defined]
        return model_class

    return register_class


def get_registered_models() -> dict[str, type[RecommenderModel]]:
    """The model classes by name."""
    return dict(_models)


def get_model_name(model_class: type[RecommenderModel]) -> str:
    """The name that a run records: the registered one, or else ``class NAME``."""
    return vars(model_class).get("_registered_name", f"class {model_class.__name__}")


def select_default_model(preset: str, setting_names: Collection[str]) -> str:
    """The model of a job that names none."""
    return "lattice" if preset == "paper" or "backbone" in setting_names else "hybrid"


def resolve_model(spec: ModelSpec) -> type[RecommenderModel]:
    """The class for a name, ``path/to/file.py:Class`` or ``package.module:Class``."""
    if not isinstance(spec, str):
        return _check_model_class(spec)
    if spec.strip().lower() in _models:
        return _models[spec.strip().lower()]
    source, _, class_name = spec.rpartition(":")
    if not source:
        raise InputError(
            f"unknown model '{spec}': choose from {', '.join(_models)}, or name a "
            f"class as path/to/file.py:Class or package.module:Class"
        )
    module = _import_file(source) if source.endswith(".py") else _import_module(source)
    if not hasattr(module, class_name):
        raise InputError(f"{source} has no class '{class_name}'")
    return _check_model_class(getattr(module, class_name))


def _check_model_class(model_class: object) -> type[RecommenderModel]:
    if not (
        isinstance(model_class, type) and issubclass(model_class, RecommenderModel)
    ):
        raise InputError(f"{model_class!r} is not a subclass of RecommenderModel")
    config = model_class.Config
    if not is_dataclass(config) or "__dataclass_fields__" not in vars(config):
        raise InputError(f"{config.__qualname__} needs the decorator @dataclass")
    return model_class


def _import_module(name: str) -> ModuleType:
    # Unlike `python -m`, a console script lacks the working directory in its path.
    _append_import_path(Path.cwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise InputError(f"cannot import {name}: {error}") from error


def _import_file(source: str) -> ModuleType:
    path = Path(source).expanduser().resolve()
    if not path.is_file():
        raise InputError(f"{source}: no such file")
    name = f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    if name not in sys.modules:
        _append_import_path(path.parent)  # As a script, it may import its siblings.
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        assert spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _append_import_path(directory: Path) -> None:
    if str(directory) not in sys.path:
        sys.path.append(str(directory))
