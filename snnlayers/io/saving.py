"""A model as a folder that a new process can open."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from thinc.api import Model

from ..bridge.models.structure import check_layer
from ..bridge.updates import framework_shims
from . import architecture
from .descriptions import FORMAT
from .files import clear_partial, locked, write_whole

_CONFIG = "config.json"
_WEIGHTS = "weights-{}.bin"
_ANY_WEIGHTS = _WEIGHTS.format("[0-9a-f]" * 12)
_LOCK = ".snnlayers.lock"
_MOST_SAVES_WHILE_READING = 100


def save(
    model: Model, path: str | PathLike[str], *, inputs: Mapping[str, Any] | None = None
) -> None:
    """Write the model's config and weights to the folder `path`, replacing any model saved there.

    `inputs` records how data is prepared for the model, such as its bin width. It is anything that
    JSON can hold, and comes back as `load(path).attrs["inputs"]`. A "bin_width" in ms makes
    `record` and `to_nir` count in real time, and stays if `inputs` leaves it out.
    """
    known = check_layer("model", model).attrs.get("inputs", {})
    if inputs is not None:
        known = {key: known[key] for key in known.keys() & {"bin_width"}} | dict(inputs)
    folder = Path(path)
    _check_destination(folder)
    weights = model.to_bytes()
    config = {
        "snnlayers_format": FORMAT,
        "layers": architecture.describe(model),
        "inputs": dict(known),
        "weights_sha256": hashlib.sha256(weights).hexdigest(),
    }
    text = json.dumps(config, indent=1)
    _rebuild(json.loads(text), weights)  # what could not be opened is refused now

    # The config names its weights and is replaced last, so an interruption leaves the old model.
    folder.mkdir(parents=True, exist_ok=True)
    weights_file = _weights_file(folder, config)
    with locked(folder / _LOCK):
        for pattern in (_CONFIG, _ANY_WEIGHTS):
            clear_partial(folder, pattern)
        write_whole(weights_file, weights)
        write_whole(folder / _CONFIG, text.encode())
        for stale in set(folder.glob(_ANY_WEIGHTS)) - {weights_file}:
            stale.unlink()


def load(path: str | PathLike[str]) -> Model:
    """Open a folder written by `save`. This calls registered layer factories and no other code."""
    folder = Path(path)
    config = _read_config(folder)
    try:
        config, weights = _read_weights(folder, config)
        if hashlib.sha256(weights).hexdigest() != config["weights_sha256"]:
            raise ValueError("its weights are damaged, as their checksum has changed")
        return _rebuild(config, weights)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        reason = str(error).strip().partition("\n")[0]
        reason = reason if isinstance(error, ValueError) else f"its config is damaged ({reason})"
        raise ValueError(f"{folder} cannot be opened: {reason}") from error


@contextmanager
def reserved(folder: Path, overwrite: bool) -> Iterator[None]:
    """Keep other writers from the folder of a model that is still to be trained."""
    _check_destination(folder, overwrite)
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with locked(folder / _LOCK, busy=f"another run is about to save in {folder}"):
            _check_destination(folder, overwrite)
            yield
    except BaseException:
        if is_new and not any(folder.iterdir()):
            folder.rmdir()
        raise


def _read_weights(folder: Path, config: dict[str, Any]) -> tuple[dict[str, Any], bytes]:
    """A reader may be unable to write a lock. If a save overtakes it, it reads the new model."""
    for _ in range(_MOST_SAVES_WHILE_READING):
        try:
            return config, _weights_file(folder, config).read_bytes()
        except FileNotFoundError:
            config = _read_config(folder)
    raise ValueError(f"its {_weights_file(folder, config).name} is missing")


def _check_destination(folder: Path, overwrite: bool = True) -> None:
    """Refuse to write over anything but a saved model."""
    if folder.is_file():
        raise ValueError(f"{folder} is a file, and a model is saved as a folder")
    if (folder / _CONFIG).exists():
        _read_config(folder)
        if not overwrite:
            raise FileExistsError(f"{folder} already holds a model; choose another or overwrite it")


def _rebuild(config: dict[str, Any], weights: bytes) -> Model:
    model = architecture.build(config["layers"])
    if any(map(framework_shims, model.walk())):  # a framework's own loader may unpickle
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
    if version not in (1, FORMAT):  # they differ in their layers' checkpoints
        raise ValueError(f"{file} has format {version!r}, and this snnlayers reads up to {FORMAT}")
    return config


def _weights_file(folder: Path, config: dict[str, Any]) -> Path:
    return folder / _WEIGHTS.format(config["weights_sha256"][:12])
