"""Timed batches. Every call in a batch has its own buffers, and no timed call sees values twice."""

import gc
import random
from dataclasses import replace
from functools import cache
from statistics import median
from time import perf_counter, process_time, thread_time

import torch
from torch import Tensor

from .hardware import synchronize
from .inputs import Buffers, address, draw, tensors
from .memory import poison
from .protocol import Case, Fault
from .results import Results, collect, outputs
from .task import Task, is_out_of_memory

FLUSH_BYTES = 512 << 20  # twice the MI300's Infinity Cache, the largest last-level cache that we know of
EAGER_CALLS = 9
SAMPLED_ELEMENTS = 8


class Batch:
    """Prepared once for a shape; then `arm`, off the clock, and `fire`, on it, take turns."""

    def __init__(self, task: Task, case: Case, calls: int) -> None:
        self._task, self._case = task, case
        inputs = draw(task, case)
        self._slots = [Buffers(inputs) for _ in range(calls)]
        self._outputs: list[list[Tensor]] = []
        for _ in range(2):  # compile, autotune and warm up
            self._slots[0].fill(inputs)
            task.run(self._slots[0].arguments)
        synchronize(task.device)

    def arm(self, seed: int) -> None:
        for produced in self._outputs:
            for tensor in produced:
                poison(tensor)
        self._case = replace(self._case, seed=seed)
        for position, slot in enumerate(self._slots):
            slot.fill(draw(self._task, replace(self._case, seed=seed + position)))
        synchronize(self._task.device)

    def fire(self) -> float:
        """Seconds for the whole batch."""
        raise NotImplementedError

    def latency(self) -> float:
        """What one call costs a caller who waits for it."""
        times = []
        for slot in self._slots[:EAGER_CALLS]:
            started = perf_counter()
            self._task.run(slot.arguments)
            synchronize(self._task.device)
            times.append(perf_counter() - started)
        return median(times)

    def sample(self, seed: int) -> list[list[float]]:
        """A few elements of every call's results, so that the controller can pick the call most worth verifying."""
        chance, rows = random.Random(seed), []
        for produced, slot in zip(self._outputs, self._slots, strict=True):
            parts = [_sampled(tensor, chance) for tensor in produced or tensors(slot.arguments)]
            rows.append(torch.cat([part.to(self._task.device) for part in parts]))
        flat = iter(torch.cat(rows).tolist())
        return [[next(flat) for _ in range(len(row))] for row in rows]

    def results(self, position: int) -> Results:
        inputs = draw(self._task, replace(self._case, seed=self._case.seed + position))
        return collect(self._outputs[position], self._slots[position], inputs)


class WallBatch(Batch):
    """The host's clock around each call. Whatever other threads compute, on the clock or off it, is charged too."""

    def arm(self, seed: int) -> None:
        self._other_threads = process_time() - thread_time()
        super().arm(seed)
        self._outputs = []

    def fire(self) -> float:
        seconds, device = 0.0, self._task.device
        gc.disable()
        for slot in self._slots:
            started = perf_counter()
            returned = self._task.run(slot.arguments)
            synchronize(device)
            seconds += perf_counter() - started
            self._outputs.append([_kept(tensor, slot) for tensor in outputs(returned)])
            del returned
            synchronize(device)
        gc.enable()
        # A GPU's driver has threads of its own.
        return seconds + (max(process_time() - thread_time() - self._other_threads, 0) if device == "cpu" else 0)


class EventsBatch(Batch):
    """Device events around eager calls, for an original that cannot be captured."""

    def fire(self) -> float:
        self._outputs = []
        start = _flush_and_start()
        returned = [self._task.run(slot.arguments) for slot in self._slots]
        torch.cuda.synchronize()  # work on a side stream ends before the clock does
        seconds = _stop(start)
        self._outputs = [outputs(nest) for nest in returned]
        return seconds


class GraphBatch(Batch):
    """Device events around one replay of all the calls, which leaves the host's launch costs out."""

    def __init__(self, task: Task, case: Case, calls: int) -> None:
        super().__init__(task, case, calls)
        self._graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(self._graph):
                returned = [task.run(slot.arguments) for slot in self._slots]
        except Exception as error:
            if is_out_of_memory(error):
                raise Fault("harness", str(error)) from error
            raise Fault("incorrect", f"it cannot be captured in a graph, as the original can:\n{error}") from error
        self._outputs = [outputs(nest) for nest in returned]
        self._graph.replay()  # the first replay uploads the graph

    def fire(self) -> float:
        start = _flush_and_start()
        self._graph.replay()
        return _stop(start)


BATCHES: dict[str, type[Batch]] = {"graph": GraphBatch, "events": EventsBatch, "wall": WallBatch}


@cache
def _flush_buffer() -> Tensor:
    return torch.empty(FLUSH_BYTES, dtype=torch.uint8, device="cuda")


def _flush_and_start() -> torch.cuda.Event:
    """The flush also keeps the device busy while the host queues what follows."""
    start = torch.cuda.Event(enable_timing=True)
    _flush_buffer().zero_()
    start.record()
    return start


def _stop(start: torch.cuda.Event) -> float:
    end = torch.cuda.Event(enable_timing=True)
    end.record()
    torch.cuda.synchronize()
    return float(start.elapsed_time(end)) / 1000


def _kept(tensor: Tensor, slot: Buffers) -> Tensor:
    """An output as it stood when its call returned, so that work which is put off until later comes too late."""
    if any(address(tensor) == address(argument) for argument in tensors(slot.arguments)):
        return tensor
    return tensor.clone()


def _sampled(tensor: Tensor, chance: random.Random) -> Tensor:
    flat = tensor.detach().reshape(-1)
    step = max(len(flat) // SAMPLED_ELEMENTS, 1)
    picked = flat[chance.randrange(step) :: step]
    return (picked.abs() if picked.is_complex() else picked).float()
