"""Carries raw tensor bytes from a worker to the oracle, through one memory-mapped file."""

import mmap
import os
from collections.abc import Iterator
from math import prod

import torch
from torch import Tensor

from .memory import element_bytes
from .protocol import Layouts
from .results import Results

ALIGNMENT = 64


class Tray:
    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._bytes: Tensor | None = None

    def put(self, results: Results) -> Layouts:
        for name, place in self._places(results.layouts):
            place.copy_(element_bytes(results.values[name]))
        return results.layouts

    def take(self, layouts: Layouts) -> dict[str, Tensor]:
        values = {}
        for name, place in self._places(layouts):
            layout = layouts[name]
            values[name] = place.to(layout["device"]).view(getattr(torch, layout["dtype"])).view(layout["shape"])
        return values

    def _places(self, layouts: Layouts) -> Iterator[tuple[str, Tensor]]:
        start = 0
        for name, layout in layouts.items():
            end = start + prod(layout["shape"]) * getattr(torch, layout["dtype"]).itemsize
            yield name, self._mapped(end + ALIGNMENT)[start:end]
            start = end + -end % ALIGNMENT

    def _mapped(self, size: int) -> Tensor:
        if self._bytes is None or len(self._bytes) < size:
            if os.fstat(self._fd).st_size < size:
                os.ftruncate(self._fd, size)
            self._bytes = torch.frombuffer(mmap.mmap(self._fd, 0), dtype=torch.uint8)
        return self._bytes
