"""What one call left behind: the tensors that it returned and the arguments that it wrote."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from .inputs import Buffers, Inputs, address, tensors
from .protocol import Fault


@dataclass
class Results:
    values: dict[str, Tensor]
    """By name: "output 0", "argument 2"."""
    layouts: dict[str, dict[str, Any]]
    """Under the same names, what a caller can observe beside the values."""


def outputs(returned: Any) -> list[Tensor]:
    """The leaves of a returned nest. Anything that could compute when it is first read is refused."""
    found = []
    for leaf in tree_leaves(returned):
        if type(leaf) in (int, float, bool):
            found.append(torch.tensor(leaf))
        elif type(leaf) in (Tensor, torch.nn.Parameter) and not any(map(callable, vars(leaf).values())):
            found.append(leaf.detach())
        elif leaf is not None:
            raise Fault("tampered", f"run returned a {type(leaf).__name__}; only plain tensors and numbers count")
    return found


def collect(returned: list[Tensor], buffers: Buffers, inputs: Inputs) -> Results:
    values = {f"output {position}": tensor for position, tensor in enumerate(returned)}
    values |= {f"argument {position}": tensor.detach() for position, tensor in buffers.written(inputs).items()}
    owners = {address(tensor): f"argument {position}" for position, tensor in enumerate(tensors(buffers.arguments))}
    layouts = {
        name: {
            "shape": list(tensor.shape),
            "dtype": str(tensor.dtype).removeprefix("torch."),
            "device": tensor.device.type,
            "contiguous": tensor.is_contiguous() and not tensor.is_neg() and not tensor.is_conj(),
            "memory": owners.get(address(tensor), "its own") if tensor.numel() else "its own",
        }
        for name, tensor in values.items()
    }
    return Results(values, layouts)
