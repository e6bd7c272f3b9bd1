"""What one call left behind: the tensors that it returned and the arguments that it wrote."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .inputs import Buffers, Inputs, address, tensors
from .protocol import Fault, Layouts

Values = dict[str, Tensor]


@dataclass
class Results:
    values: Values
    """By name: "output", "output['mean']", "argument 2"."""
    layouts: Layouts
    """Under the same names, what a caller can observe beside the values."""


def outputs(returned: Any, name: str = "output") -> Values:
    """The leaves of a returned nest, read without running any of its code, which could compute off the clock."""
    kind = type(returned)
    if kind in (Tensor, torch.nn.Parameter) and not any(map(callable, vars(returned).values())):
        return {name: returned}
    if kind in (int, float, bool):
        return {name: torch.tensor(returned)}
    items: Iterable[tuple[Any, Any]]
    if issubclass(kind, dict) and all(type(key) in (str, int) for key in dict.keys(returned)):
        items = dict.items(returned)
    elif issubclass(kind, tuple):
        items = enumerate(tuple.__iter__(returned))
    elif issubclass(kind, list):
        items = enumerate(list.__iter__(returned))
    elif returned is None:
        items = ()
    else:
        raise Fault("tampered", f"run returned a {kind.__name__}; return plain tensors, or tuples or dicts of them")
    return {path: leaf for key, item in items for path, leaf in outputs(item, f"{name}[{key!r}]").items()}


def collect(returned: Values, buffers: Buffers, inputs: Inputs) -> Results:
    values = returned | {f"argument {position}": tensor for position, tensor in buffers.written(inputs).items()}
    owners = {address(tensor): f"argument {position}" for position, tensor in enumerate(tensors(buffers.arguments))}
    layouts = {
        name: {
            "shape": list(tensor.shape),
            "dtype": str(tensor.dtype).removeprefix("torch."),
            "device": tensor.device.type,
            "contiguous": tensor.is_contiguous() and not tensor.is_neg() and not tensor.is_conj(),
            "requires_grad": tensor.requires_grad,
            "memory": owners.get(address(tensor), "its own") if tensor.numel() else "its own",
        }
        for name, tensor in values.items()
    }
    return Results({name: tensor.detach() for name, tensor in values.items()}, layouts)
