"""All settings of one run: those of the loop, and the fields of the model's config."""

from collections.abc import Iterable
from dataclasses import MISSING, dataclass, field, fields, make_dataclass, replace
from functools import cache
from typing import Any, ClassVar, Self, get_type_hints

from torch_geometric.data import HeteroData

from pyg_mmrec.errors import InputError
from pyg_mmrec.models import RecommenderModel, get_registered_models
from pyg_mmrec.models.loop_settings import TrainSettings, check_choices
from pyg_mmrec.models.registry import (
    get_model_name,
    resolve_model,
    select_default_model,
)


@dataclass(frozen=True)
class Settings(TrainSettings):
    """Which model is trained, and how.

    An instance also has each field of that model's ``Config``, such as ``channels``.

    Attributes:
        model: The model's name.
    """

    model_class: ClassVar[type[RecommenderModel]]

    model: str = select_default_model("default", ())

    def __new__(cls, *args: Any, **values: Any) -> Self:
        if cls is not Settings:
            return super().__new__(cls)
        model_class: Any = resolve_model(values.get("model", cls.model))
        return super().__new__(_make_settings_class(model_class))

    def __post_init__(self) -> None:
        object.__setattr__(self, "model", get_model_name(self.model_class))
        super().__post_init__()
        self.make_config()  # Runs the config's own checks.

    def __reduce__(self) -> tuple[Any, ...]:
        return restore_settings, (self.model_class, vars(self))

    def make_config(self) -> Any:
        """The instance of the model's ``Config`` that has these values."""
        config_class = self.model_class.Config
        names = [field.name for field in fields(config_class) if field.init]
        return config_class(**{name: getattr(self, name) for name in names})

    def to_dict(self) -> dict[str, Any]:
        """The model's name, and the settings that apply to it."""
        names = self.model_class.get_setting_names(self.make_config())
        return {name: getattr(self, name) for name in ["model", *names]}

    def sized_for(self, data: HeteroData) -> Self:
        settings = super().sized_for(data)
        derived = self.model_class.derive_settings(bool(settings.large))
        unset = {name: derived[name] for name in derived if getattr(self, name) is None}
        return replace(settings, **unset)


def make_settings(preset: str = "default", /, **given: Any) -> Settings:
    """The defaults of a model, overridden by its `preset` and then by `given`.

    ``model`` is a name, a class, or ``path/to/file.py:Class``. Without it, the paper
    preset or a ``backbone`` selects LATTICE.

    Raises:
        InputError: If `given` has a setting that the model does not use.
    """
    model = given.pop("model", None) or select_default_model(preset, given)
    model_class = resolve_model(model)
    presets: dict[str, Any] = {"default": {}, **model_class.presets}
    check_choices(f"preset of model={get_model_name(model_class)}", [preset], presets)
    settings = restore_settings(model_class, {**presets[preset], **given})
    _check_names(settings, given)
    return settings


def restore_settings(model_class: Any, values: dict[str, Any]) -> Settings:
    """The settings in `values`, without those that `model_class` lacks."""
    settings_class = _make_settings_class(model_class)
    names = {field.name for field in fields(settings_class)}
    return settings_class(**{name: values[name] for name in values.keys() & names})


def _check_names(settings: Settings, names: Iterable[str]) -> None:
    used_names = settings.to_dict()
    for name in names:
        if name in used_names:
            continue
        owners = [
            model
            for model, model_class in get_registered_models().items()
            if name in model_class.get_setting_names(model_class.Config())
        ]
        if not owners:
            check_choices("setting", [name], used_names)
        raise InputError(
            f"model={settings.model} has no setting '{name}', which belongs to "
            f"{', '.join(sorted(owners))}. It has {', '.join(list(used_names)[1:])}"
        )


@cache
def _make_settings_class(model_class: Any) -> Any:
    # A loop setting keeps its type and bounds, and takes the config's default.
    annotations = get_type_hints(model_class.Config, include_extras=True)
    annotations |= get_type_hints(Settings, include_extras=True)
    definitions = []
    for config_field in fields(model_class.Config):
        name, factory = config_field.name, config_field.default_factory
        if config_field.default is MISSING and factory is MISSING:
            raise InputError(f"{model_class.__name__}.Config.{name} needs a default")
        copied = field(default=config_field.default, default_factory=factory)
        definitions.append((name, annotations[name], copied))
    namespace = {"model_class": model_class, "batch_policy": model_class.batch_policy}
    return make_dataclass(
        "Settings", definitions, bases=(Settings,), namespace=namespace, frozen=True
    )
