"""All that a training run needs to go on after it was killed."""

import glob
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import srsly

from ...bridge.updates import framework_shims
from ...io import migration
from ...io.descriptions import FORMAT
from ...io.files import clear_partial, locked, read_packed, write_whole
from ..process_group import ProcessGroup
from ..progress import say
from .identity import OPTIMIZER_SETTINGS, Identity, describe_layers
from .replay import replayable
from .run import Run, parameters_of

_OPTIMIZER_STATE = ("mom1", "mom2", "averages", "nr_update")
_ADVICE = "give the same, or another file"


class Checkpoint:
    def __init__(self, path: Path, run: Run, optimizer: Any, identity: Identity) -> None:
        if any(map(framework_shims, run.model.walk())):
            raise ValueError("checkpoint cannot hold the optimizer of a wrapped framework's layer")
        self.run, self.model, self.optimizer, self.identity = run, run.model, optimizer, identity
        self.group = ProcessGroup(run.model)
        self.path = self.group.own_file(path)
        self.first_facts, self.origin = identity.facts(), identity.origin

    @contextmanager
    def taken_up(self, n_batches: int) -> Iterator[Callable[[], None]]:
        """Go on from the file if there is one, keep other runs from it, and give `save`."""
        self.path.parent.mkdir(parents=True, exist_ok=True)  # so a bad path fails before training
        lock = self.path.with_name(f".{self.path.name}.lock")
        with locked(lock, busy=f"another run is writing {self.path}; give each its own file"):
            clear_partial(self.path.parent, glob.escape(self.path.name))
            state = self._read() if self.path.exists() else None
            n_done = len(state["history"]["loss"]) if state else 0
            self.group.check_same("the checkpoint's epoch", n_done)
            if state is None:
                self.save()  # an interrupted first epoch must start again from here
            else:
                self._restore(state, n_done * n_batches)
            yield self.save

    def save(self) -> None:
        # The optimizer knows layers by their id, which a new process gives out anew.
        numbers = {node.id: number for number, node in enumerate(self.model.walk())}
        schedules = replayable(self.optimizer)
        state = {
            "snnlayers_run": FORMAT,
            "plan": self.identity.plan,
            "facts": [self.first_facts, self.identity.facts()],
            "origin": self.origin,
            "model": self.model.to_bytes(),
            "optimizer": {
                name: [
                    [numbers[key[0]], key[1], v] for key, v in table.items() if key[0] in numbers
                ]
                for name, table in self._tables().items()
            },
            "optax": self.optimizer.leaves() if hasattr(self.optimizer, "optax_state") else [],
            "optimizer_settings": {
                name: float(getattr(self.optimizer, name))
                for name in OPTIMIZER_SETTINGS
                if hasattr(self.optimizer, name)
            },
            "schedules": {name: replay.position for name, replay in schedules.items()},
            "random": [np.random.get_state(), random.getstate()],
            "loaders": [generator.get_state().numpy() for generator in self._generators()],
            "history": asdict(self.run.history),
            "best": [self.run.best_rank, self.run.best],
            "has_stopped": self.run.has_stopped,
        }
        write_whole(self.path, srsly.msgpack_dumps(state))

    def _generators(self) -> list[Any]:
        """Those from which PyTorch's loaders may shuffle."""
        if not self.identity.loaders or "torch" not in sys.modules:
            return []
        torch = sys.modules["torch"]
        own = [getattr(loader, "generator", None) for loader in self.identity.loaders]
        return [torch.default_generator, *(one for one in own if isinstance(one, torch.Generator))]

    def _tables(self) -> dict[str, dict]:
        tables = {name: getattr(self.optimizer, name, None) for name in _OPTIMIZER_STATE}
        return {name: table for name, table in tables.items() if table is not None}

    def _restore(self, state: dict[str, Any], n_steps: int) -> None:
        n_done, epochs = len(state["history"]["loss"]), self.identity.plan["epochs"]
        is_finished = state["has_stopped"] or n_done >= epochs
        if is_finished and state["origin"] not in (None, self.origin):
            self._check_is_its_model(state)
        self.model.from_bytes(state["model"])
        self._restore_optimizer(state, n_steps)
        vars(self.run.history).update(state["history"], resumed_after=n_done)
        self.run.has_stopped = state["has_stopped"]
        self.run.best_rank, self.run.best = state["best"]
        self.first_facts = state["facts"][0]
        self.origin = state["origin"] or self.origin
        of_numpy, (version, words, spare) = state["random"]
        np.random.set_state(tuple(of_numpy))  # type: ignore[arg-type]
        random.setstate((version, tuple(words), spare))
        for generator, saved in zip(self._generators(), state.get("loaders", ()), strict=False):
            generator.set_state(sys.modules["torch"].from_numpy(saved.copy()))
        if is_finished:
            say(f"The run in {self.path} had finished after epoch {n_done}: this is its result.")
        else:
            say(f"Resuming from {self.path}, with {n_done} of {epochs} epochs done.")

    def _restore_optimizer(self, state: dict[str, Any], n_steps: int) -> None:
        """It may be the very one that went on past the checkpoint."""
        ids = [node.id for node in self.model.walk()]
        for name, table in self._tables().items():
            for key in [key for key in table if key[0] in ids]:
                del table[key]
            for number, param, value in state["optimizer"].get(name, ()):
                table[ids[number], param] = value.copy() if isinstance(value, np.ndarray) else value
        if hasattr(self.optimizer, "optax_state"):
            self.optimizer.restore(state["optax"])
        for name, value in state["optimizer_settings"].items():
            setattr(self.optimizer, name, value)
        for name, replay in replayable(self.optimizer).items():
            position = state["schedules"].get(name, replay.position + n_steps)
            setattr(self.optimizer, name, replay.seek(position))

    def _check_is_its_model(self, state: dict[str, Any]) -> None:
        """The same call may be made again on the model that the run ended with."""
        ends = srsly.msgpack_loads(state["model"])["params"], state["best"][1]
        for end in filter(None, ends):
            pairs = zip(parameters_of(self.model), end, strict=True)
            if all(
                np.array_equal(ours[name], theirs[name]) for ours, theirs in pairs for name in ours
            ):
                return
        raise ValueError(
            f"{self.path} holds a finished run that began from another seed or other weights. "
            "Give each run its own file, or call fix_random_seed as that run did"
        )

    def _read(self) -> dict[str, Any]:
        state = read_packed(self.path)
        if not isinstance(state, dict) or state.get("snnlayers_run") not in (1, FORMAT):
            raise ValueError(f"{self.path} is damaged, or is not a checkpoint written by fit")
        if state["plan"] != self.identity.plan:
            raise ValueError(
                f"{self.path} is of a run with {state['plan']}, and this one has "
                f"{self.identity.plan}; {_ADVICE}"
            )
        if state["snnlayers_run"] == 1:
            state = self._migrated(state)
        known, ours = state["facts"], self.first_facts
        for name in ours | known[0]:
            if all(facts.get(name) != ours.get(name) for facts in known):
                raise ValueError(
                    f"{self.path} is of another run: {name} is {known[0].get(name)} there and "
                    f"{ours.get(name)} here; {_ADVICE}"
                )
        return state

    def _migrated(self, state: dict[str, Any]) -> dict[str, Any]:
        """Format 1 has no facts, so only its layers can be compared."""
        try:
            stored = self.model.copy().from_bytes(state["model"])
        except ValueError as error:
            raise ValueError(f"{self.path} is of other layers ({error}); {_ADVICE}") from error
        facts = self.first_facts | migration.comparable_facts(describe_layers(stored))
        return migration.checkpoint_state(state, stored) | {"facts": [facts]}
