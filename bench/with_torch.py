"""PyTorch, for the rows that need no kernel of one's own."""

import jobs
import torch
from jobs import A, Entries


def one_call(n: int) -> Entries:
    x, y = jobs.axpy_inputs(n)
    pinned, kept = torch.empty(2, n, pin_memory=True), torch.empty(2, n, device="cuda")
    routes = list(zip((x, y), pinned, kept, strict=True))
    kept_x, kept_y = kept

    def ordinary() -> object:
        return (A * torch.from_numpy(x).cuda() + torch.from_numpy(y).cuda()).cpu().numpy()

    def expert() -> object:
        for array, stage, target in routes:
            target.copy_(stage.copy_(torch.from_numpy(array)), non_blocking=True)
        # The result comes from PyTorch's pool of pinned memory.
        return torch.empty(n, pin_memory=True).copy_(kept_y.add_(kept_x, alpha=A)).numpy()

    yield "ordinary", ordinary, ordinary
    yield "expert", expert, expert
