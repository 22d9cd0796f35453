"""All that a training run needs to go on after it was killed."""

import math
import random
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import srsly
from thinc.api import Model

from .files import read_packed, write_whole
from .history import History
from .team import Team

FORMAT = 1
_OPTIMIZER_STATE = ("mom1", "mom2", "averages", "nr_update")


class Run:
    """Without a `path`, it only keeps the history and the best epoch."""

    def __init__(
        self,
        model: Model,
        optimizer: Any,
        plan: dict[str, int],
        n_batches: int,
        path: str | PathLike[str] | None,
        team: Team,
    ) -> None:
        self.model, self.optimizer, self.plan, self.n_batches = model, optimizer, plan, n_batches
        self.path, self.team = None if path is None else team.own_file(Path(path)), team
        self.history, self.has_stopped = History(), False
        self._best_rank = [-math.inf, -math.inf]
        self._best: list[dict[str, Any]] = []

    def offer(self, epoch: int, rank: list[float]) -> None:
        """Keep the weights if this epoch ranks above all before it."""
        if rank > self._best_rank:
            self.history.best_epoch, self._best_rank = epoch, rank
            self._best = [
                {p: np.array(n.get_param(p)) for p in n.param_names} for n in self.model.walk()
            ]

    def restore_best(self) -> None:
        for node, params in zip(self.model.walk(), self._best, strict=False):
            for name, value in params.items():
                node.set_param(name, np.array(value))  # type: ignore[arg-type]

    def save(self) -> None:
        if self.path is None:
            return
        # The optimizer knows layers by their id, which a new process gives out anew.
        numbers = {node.id: number for number, node in enumerate(self.model.walk())}
        tables = {name: getattr(self.optimizer, name, None) or {} for name in _OPTIMIZER_STATE}
        state = {
            "snnlayers_run": FORMAT,
            "plan": self.plan,
            "model": self.model.to_bytes(),
            "optimizer": {
                name: [
                    [numbers[node], param, v]
                    for (node, param), v in table.items()
                    if node in numbers
                ]
                for name, table in tables.items()
            },
            "random": [np.random.get_state(), random.getstate()],
            "history": asdict(self.history),
            "best": [self._best_rank, self._best],
            "has_stopped": self.has_stopped,
        }
        write_whole(self.path, srsly.msgpack_dumps(state))

    def resume(self) -> bool:
        """Take up the run in the file, if there is one."""
        if self.path is None:
            return False
        if any(node.shims for node in self.model.walk()):
            raise ValueError("checkpoint cannot hold the optimizer of a wrapped framework's layer")
        self.path.parent.mkdir(parents=True, exist_ok=True)  # so a bad path fails before training
        state = self._read() if self.path.exists() else None
        self.team.check_same(
            "the checkpoint's epoch", len(state["history"]["loss"]) if state else 0
        )
        if state is None:
            return False
        self.model.from_bytes(state["model"])
        ids = [node.id for node in self.model.walk()]
        for name, entries in state["optimizer"].items():
            for number, param, value in (
                entries if getattr(self.optimizer, name, None) is not None else ()
            ):
                copy = value.copy() if isinstance(value, np.ndarray) else value
                getattr(self.optimizer, name)[ids[number], param] = copy
        self.history, self.has_stopped = History(**state["history"]), state["has_stopped"]
        self._best_rank, self._best = state["best"]
        for _ in range(len(self.history.loss) * self.n_batches):
            self.optimizer.step_schedules()
        of_numpy, (version, words, spare) = state["random"]
        np.random.set_state(tuple(of_numpy))  # type: ignore[arg-type]
        random.setstate((version, tuple(words), spare))
        return True

    def _read(self) -> dict[str, Any]:
        assert self.path is not None
        state = read_packed(self.path)
        if not isinstance(state, dict) or state.get("snnlayers_run") != FORMAT:
            raise ValueError(f"{self.path} is damaged, or is not a checkpoint written by fit")
        if state["plan"] != self.plan:
            raise ValueError(
                f"{self.path} is of a run with {state['plan']}, and this one has {self.plan}; "
                "give the same, or another file"
            )
        return state
