"""Keeping the processes of a distributed model in step. One process alone is a group of one."""

from pathlib import Path

import jax
from thinc.api import Model

from ..arrays import Host
from ..bridge.routes.sharding import gather, spans_processes


class ProcessGroup:
    def __init__(self, model: Model) -> None:
        self.is_alone = not spans_processes(model)

    def batch_sizes(self, n_samples: int, size: int) -> list[int]:
        """The sizes of this process's batches. All processes get the same number of them."""
        if self.is_alone:
            return [min(size, n_samples - start) for start in range(0, n_samples, size)]
        everyone = gather([n_samples]).ravel().tolist()
        n_batches = -(-max(everyone) // size)
        if min(everyone) < n_batches:
            raise ValueError(
                f"each process needs a sample for all {n_batches} batches; they have {everyone}"
            )
        return [(n_samples + index) // n_batches for index in range(n_batches)]

    def own_file(self, path: Path) -> Path:
        return path if self.is_alone else path.with_name(f"{path.name}.{jax.process_index()}")

    def check_same(self, what: str, value: int) -> None:
        if not self.is_alone and len(set(values := gather([value]).ravel().tolist())) > 1:
            raise ValueError(f"{what} must be the same in every process; got {values}")

    def largest(self, value: int) -> int:
        return value if self.is_alone else int(gather([value]).max())

    def total(self, counts: Host) -> Host:
        return (
            counts
            if self.is_alone
            else gather(counts.ravel().tolist()).sum(axis=0).reshape(counts.shape)
        )

    def share(self, n_samples: int) -> float:
        """This process's part of all the processes' samples."""
        return 1.0 if self.is_alone else n_samples / int(gather([n_samples]).sum())

    def mean(self, figures: list[float], n_samples: int) -> list[float]:
        if self.is_alone:
            return figures
        return gather([f * self.share(n_samples) for f in figures], "float32").sum(axis=0).tolist()
