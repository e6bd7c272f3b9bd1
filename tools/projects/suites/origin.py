"""Describes benchmark.json, the file that says which benchmark's task a target was made from."""

from typing import Literal

from pydantic import BaseModel

from ratchet.memory.records import Shape

Suite = Literal["SOL-ExecBench", "FlashInfer Trace", "Atrex-Bench"]


class StoredTensor(BaseModel):
    """A tensor from one of the benchmark's blobs. Its bytes are in a file of the target."""

    file: str
    sizes: list[int]
    dtype: str


class RecordedWorkload(BaseModel):
    """The inputs that one shape takes from blobs, by name."""

    shape: Shape
    tensors: dict[str, StoredTensor]


class Origin(BaseModel):
    """The contents of benchmark.json. The target's task and `ratchet export --solution` read it."""

    version: Literal[1] = 1
    suite: Suite
    task: str
    """The task's name in the benchmark."""
    hidden_shapes: list[Shape] = []
    recorded: list[RecordedWorkload] = []
