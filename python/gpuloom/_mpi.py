"""The few calls that gpuloom needs of an mpi4py communicator, none of which waits for long."""

import sys
from collections.abc import Iterator
from typing import Any, ClassVar

# Every MPI has at least so many.
TAGS = 32768
# Sends that never ended, whose bytes MPI may still read.
_abandoned: list[tuple[Any, bytes]] = []


def _channels(comm: Any) -> Iterator[tuple[Any, int]]:
    """Communicators and tags, none used twice, since a rank's last words may come at any time.

    A communicator for each would not do: MPICH has only about 2,000.
    """
    while True:
        own = comm.Dup()
        yield from ((own, tag) for tag in range(TAGS))


class Post:
    # Under which a communicator keeps its channels.
    _key: ClassVar[int | None] = None

    def __init__(self, comm: Any) -> None:
        self._sending: list[tuple[Any, bytes]] = []
        self._mpi: Any = sys.modules.get("mpi4py.MPI")
        if self._mpi is None or not isinstance(comm, self._mpi.Intracomm):
            raise TypeError(f"expected an mpi4py communicator, but got a `{type(comm).__name__}`")
        self._check_usable()
        if Post._key is None:
            Post._key = comm.Create_keyval()
        if comm.Get_attr(Post._key) is None:
            comm.Set_attr(Post._key, _channels(comm))
        self._comm, self._tag = next(comm.Get_attr(Post._key))
        self.rank_and_size = comm.Get_rank(), comm.Get_size()

    def __del__(self) -> None:
        _abandoned.extend(self._sending)

    def send(self, to: int, message: bytes) -> None:
        self._check_usable()
        self._sending.append((self._comm.Isend(message, to, self._tag), message))

    def is_sending(self) -> bool:
        self._check_usable()
        self._sending = [sent for sent in self._sending if not sent[0].Test()]
        return bool(self._sending)

    def receive(self) -> tuple[int, bytearray] | None:
        self._check_usable()
        status = self._mpi.Status()
        if (found := self._comm.Improbe(tag=self._tag, status=status)) is None:
            return None
        found.Recv(message := bytearray(status.Get_count()))
        return status.Get_source(), message

    def _check_usable(self) -> None:
        mpi = self._mpi
        if mpi.Is_finalized():
            raise RuntimeError("it has been finalized")
        if mpi.Query_thread() < mpi.THREAD_SERIALIZED and not mpi.Is_thread_main():
            raise RuntimeError("it was not initialized for other threads")
