"""A model as a folder that a new process can open."""

import hashlib
import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from thinc.api import Model

from . import architecture
from .files import write_whole

FORMAT = 1
_CONFIG = "config.json"
_WEIGHTS = "weights-{}.bin"


def save(
    model: Model, path: str | PathLike[str], *, inputs: Mapping[str, Any] | None = None
) -> None:
    """Write the model's config and weights to the folder `path`, replacing any model saved there.

    `inputs` records how data is prepared for the model, such as its bin width. It is anything that
    JSON can hold, and comes back as `load(path).attrs["inputs"]`.
    """
    folder = Path(path)
    check_destination(folder)
    weights = model.to_bytes()
    config = {
        "snnlayers_format": FORMAT,
        "layers": architecture.describe(model),
        "inputs": dict(model.attrs.get("inputs", {}) if inputs is None else inputs),
        "weights_sha256": hashlib.sha256(weights).hexdigest(),
    }
    text = json.dumps(config, indent=1)
    _rebuild(json.loads(text), weights)  # what could not be opened is refused now

    # The config names its weights and is replaced last, so an interruption leaves the old model.
    folder.mkdir(parents=True, exist_ok=True)
    weights_file = _weights_file(folder, config)
    write_whole(weights_file, weights)
    write_whole(folder / _CONFIG, text.encode())
    for stale in set(folder.glob(_WEIGHTS.format("[0-9a-f]" * 12))) - {weights_file}:
        stale.unlink()


def load(path: str | PathLike[str]) -> Model:
    """Open a folder written by `save`. This calls registered layer factories and no other code."""
    folder = Path(path)
    config = _read_config(folder)
    try:
        weights = _weights_file(folder, config).read_bytes()
        if hashlib.sha256(weights).hexdigest() != config["weights_sha256"]:
            raise ValueError("its weights are damaged, as their checksum has changed")
        return _rebuild(config, weights)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        reason = str(error).strip().partition("\n")[0]
        reason = reason if isinstance(error, ValueError) else f"its config is damaged ({reason})"
        raise ValueError(f"{folder} cannot be opened: {reason}") from error


def check_destination(folder: Path, overwrite: bool = True) -> None:
    """Refuse to write over anything but a saved model."""
    if folder.is_file():
        raise ValueError(f"{folder} is a file, and a model is saved as a folder")
    if (folder / _CONFIG).exists():
        _read_config(folder)
        if not overwrite:
            raise FileExistsError(f"{folder} already holds a model; choose another or overwrite it")


def _rebuild(config: dict[str, Any], weights: bytes) -> Model:
    model = architecture.build(config["layers"])
    if any(node.shims for node in model.walk()):  # a framework's own loader may unpickle
        raise ValueError("it wraps another framework's model, and loading that could run code")
    model.from_bytes(weights)
    model.attrs["inputs"] = config["inputs"]
    return model


def _read_config(folder: Path) -> dict[str, Any]:
    file = folder / _CONFIG
    if not file.is_file():
        raise FileNotFoundError(f"{folder} is not a saved model: it has no {_CONFIG}")
    try:
        config = json.loads(file.read_bytes())
        version = config["snnlayers_format"]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{file} is damaged, or is not the config of a saved model") from error
    if version != FORMAT:
        raise ValueError(f"{file} has format {version!r}, and this snnlayers reads format {FORMAT}")
    return config


def _weights_file(folder: Path, config: dict[str, Any]) -> Path:
    return folder / _WEIGHTS.format(config["weights_sha256"][:12])
