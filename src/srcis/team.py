"""The processes that `torchrun` or `accelerate launch` started for one job. Alone, a process is a team of one."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, Any

from srcis.data.streams import alongside
from srcis.errors import DataError, SrcisError

if TYPE_CHECKING:
    from torch import Tensor


# On CPUs, `accelerate launch` goes through MPI, and each kind of that has its own names.
_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
)
_EACH_A_ROUND = 256
_PATIENCE = timedelta(days=7)  # The others wait while the leader waits for the lock, or trains an adapter.


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1

    @classmethod
    def launched(cls) -> "Team":
        """As the launcher's environment has it, unless SRCIS_ALONE is set."""
        if "MASTER_ADDR" in os.environ and not os.environ.get("SRCIS_ALONE"):
            for rank, size in _VARIABLES:
                if rank in os.environ and size in os.environ:
                    return cls(int(os.environ[rank]), int(os.environ[size]))
        return cls()

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def owns(self, place: int) -> bool:
        return place % self.size == self.rank

    @contextmanager
    def at_work(self) -> Iterator[None]:
        """What fails in one process fails in all, at their next exchange. The work must end with an exchange."""
        try:
            yield
        except Exception as error:
            if self.size > 1 and not getattr(error, "known_to_all", False):
                self._all(error if isinstance(error, SrcisError) else SrcisError(f"Process {self.rank}: {error!r}"))
            raise

    def everyone[T](self, value: T) -> list[T]:
        """The value of each process. Every exchange starts with this one, so that a failure finds its match."""
        values = self._all(value) if self.size > 1 else [value]
        if failure := next((found for found in values if isinstance(found, SrcisError)), None):
            raise _known_to_all(failure)
        return values

    def _all(self, value: Any) -> list[Any]:
        from torch import distributed

        values = [None] * self.size
        distributed.all_gather_object(values, value, _group())
        return values

    def agree(self, value: object, what: str) -> None:
        if any(other != value for other in self.everyone(value)):
            raise _known_to_all(DataError(f"The processes don't see the same {what}. Give all of them the same paths."))

    def leader_has[T](self, value: T | None) -> T:
        found = self.everyone(value if self.leads else None)[0]
        assert found is not None
        return found

    def collected[T](self, value: T) -> list[T]:
        """For the leader, the large values of the others. For those, nothing."""
        if self.size == 1:
            return []
        from torch import distributed

        self.everyone(None)
        values: list[Any] = [None] * self.size
        distributed.gather_object(None if self.leads else value, values if self.leads else None, 0, _group())
        return values[1:] if self.leads else []

    def add_up(self, tensors: "Sequence[Tensor]") -> None:
        """Each becomes the sum over the processes, in place."""
        if self.size > 1:
            import torch

            self.everyone(None)
            torch.distributed.all_reduce(flat := torch.cat([t.flatten().cpu() for t in tensors]), group=_group())
            for tensor, total in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(total.view_as(tensor))

    def mapped[T, R](
        self, items: Iterable[T], work: Callable[[Iterator[T]], Iterable[R]], key: Callable[[T], object]
    ) -> Iterator[tuple[T, R]]:
        """Each item with its result, where each process does `work` on its shard. `key` tells items apart."""
        if self.size == 1:
            yield from alongside(items, work)
            return
        stream = iter(items)
        while True:
            some = list(islice(stream, _EACH_A_ROUND * self.size))
            self.agree(list(map(key, some)), "data")
            if not some:
                return
            shards = self.everyone(list(work(iter(some[self.rank :: self.size]))))
            yield from ((item, shards[at % self.size][at // self.size]) for at, item in enumerate(some))


def _known_to_all(error: SrcisError) -> SrcisError:
    error.known_to_all = True
    return error


@cache
def _group() -> Any:
    """On Gloo, since what is exchanged lies on the CPU. It is beside any group that the caller has."""
    import atexit

    from torch import distributed

    if distributed.is_initialized():
        return distributed.new_group(backend="gloo", timeout=_PATIENCE)
    team = Team.launched()
    distributed.init_process_group("gloo", rank=team.rank, world_size=team.size, timeout=_PATIENCE)
    atexit.register(lambda: distributed.destroy_process_group() if distributed.is_initialized() else None)
    return None
