"""The few calls that gpuloom needs of an mpi4py communicator, none of which waits for long."""

import sys
from typing import Any


class Post:
    def __init__(self, comm: Any) -> None:
        self._mpi: Any = sys.modules.get("mpi4py.MPI")
        if self._mpi is None or not isinstance(comm, self._mpi.Intracomm):
            raise TypeError(f"expected an mpi4py communicator, but got a `{type(comm).__name__}`")
        # It is never freed: a rank's last words may still come, and must not reach a later one.
        self._comm = comm.Dup()
        self._sending: list[tuple[Any, bytes]] = []
        self.rank_and_size = comm.Get_rank(), comm.Get_size()

    def send(self, to: int, message: bytes) -> None:
        self._sending.append((self._open().Isend(message, to), message))

    def is_sending(self) -> bool:
        self._open()
        self._sending = [sent for sent in self._sending if not sent[0].Test()]
        return bool(self._sending)

    def receive(self) -> tuple[int, bytearray] | None:
        status = self._mpi.Status()
        if (found := self._open().Improbe(status=status)) is None:
            return None
        found.Recv(message := bytearray(status.Get_count()))
        return status.Get_source(), message

    def _open(self) -> Any:
        if self._mpi.Is_finalized():
            raise RuntimeError("it has been finalized")
        return self._comm
