"""A small model whose every run is profiled into profdb. docs/walkthrough.md goes through it."""

import torch
from torch import nn

from profdb import capture


class Head(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.out = nn.Linear(128, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.out(x.mean(1))


def train() -> None:
    model = nn.Sequential(nn.Linear(128, 128), nn.GELU(), Head())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batch, labels = torch.randn(32, 256, 128), torch.randint(10, (32,))
    with torch.profiler.profile(
        schedule=torch.profiler.schedule(wait=1, warmup=2, active=8, repeat=1),
        on_trace_ready=capture.torch_handler(workload="mlp"),
        record_shapes=True,
        with_stack=True,
    ) as profiler:
        for _ in range(11):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch), labels).backward()
            optimizer.step()
            profiler.step()


if __name__ == "__main__":
    train()
