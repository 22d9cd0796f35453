"""Training recipes as Thinc config files: those in `configs`, or a user's own."""

import configparser
import inspect
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

from thinc.api import Config, Model, registry

from .. import checks, data, fit
from ..bridge.models.structure import check_layer

_FOLDER = files(__package__) / "configs"
_AUGMENTATIONS = (
    *("blend", "cutmix", "drop_channels", "mixup"),
    *("shift_channels", "shift_time", "stretch_time"),
)
_NOT_FOR_A_RECIPE = ("model", "train", "valid", "callbacks")


class Recipe(NamedTuple):
    model: Model
    data: dict[str, Any]
    """`bin_width` and `pool`, if it has them."""
    training: dict[str, Any]
    """Arguments of `fit`."""


def recipe_names() -> list[str]:
    return sorted(file.name.removesuffix(".cfg") for file in _FOLDER.iterdir())


def recipe_text(name: str) -> str:
    """That of a recipe that comes with snnlayers, or else of the file `name`."""
    if name in recipe_names():
        return (_FOLDER / f"{name}.cfg").read_text("utf-8")
    if not Path(name).is_file():
        raise ValueError(f"{name!r} is no file, and none of {', '.join(recipe_names())}")
    return Path(name).read_text("utf-8-sig")


def read_recipe(name: str) -> Recipe:
    text = recipe_text(name)
    try:
        parts = registry.resolve(Config().from_str(text))
    except (configparser.Error, ValueError) as error:
        raise ValueError(
            f"the recipe {name} cannot be read: {' '.join(str(error).split())}"
        ) from None
    if "model" not in parts:
        raise ValueError(f"the recipe {name} has no [model]")
    binning, training = dict(parts.get("data", {})), dict(parts.get("training", {}))
    for key in parts:
        checks.one_of("each section of a recipe", key, ("data", "model", "training"))
    for key in binning:
        checks.one_of("each key of [data]", key, ("bin_width", "pool"))
    allowed = [key for key in inspect.signature(fit).parameters if key not in _NOT_FOR_A_RECIPE]
    for key in training:
        checks.one_of("each key of [training]", key, allowed)
    if "augment" in training:
        training["augment"] = _augmentations(training["augment"])
    return Recipe(check_layer("[model]", parts["model"]), binning, training)


def _augmentations(given: Any) -> list[partial]:
    if not isinstance(given, dict) or not all(isinstance(one, dict) for one in given.values()):
        raise ValueError(
            'augment must map names to arguments, as in {"shift_time": {"max_steps": 5}}'
        )
    functions = []
    for name, arguments in given.items():
        function = getattr(data, checks.one_of("each augment", name, _AUGMENTATIONS))
        batch = [None] * (2 if function.__module__ == data.mixup.__module__ else 1)
        inspect.signature(function).bind(*batch, **arguments)  # what is missing is refused now
        functions.append(partial(function, **arguments))
    return functions
