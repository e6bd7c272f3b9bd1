"""Counts the bytes and the arithmetic that a call cannot do without, by watching the operators that torch runs.

The counts make a floor on the call's time, so wherever there is doubt they are too low.
"""

import math
from collections import Counter
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from .inputs import Inputs, draw, storage_address, storage_sizes, tensors_in
from .protocol import Case
from .task import LoadedTask

# The position of the left factor among the arguments of each matrix product. `linear` and `einsum` arrive as these.
LEFT_FACTORS = {"mm": 0, "bmm": 0, "mv": 0, "_scaled_mm": 0, "_int_mm": 0, "addmm": 1, "baddbmm": 1, "addmv": 1}
SOFTMAXES = ("_softmax", "_safe_softmax")
GATHERS = ("index", "index_select", "embedding", "gather", "take")
"""These read only as much of their first argument as they return."""
SCATTERS = ("index_put_", "_index_put_impl_", "index_copy_", "index_add_", "scatter_", "scatter_add_")
"""These touch an unknown, and often tiny, part of their first argument."""
MASKED_SCORE = -1e4  # a softmax gives no weight to a score this low


def count_work(task: LoadedTask, case: Case) -> dict[str, Any]:
    """Runs the task's `reference`, or else its `run`, and returns what that needed.

    Only a reference is taken to be all torch. Without one, the bytes that are read are unknown.
    """
    reference = task.function("reference")
    arguments = draw(task, case)
    counter = WorkCounter(arguments)
    with counter:
        returned = reference(*arguments) if reference else task.run(arguments)

    stated_flops = task.function("flops")
    flops = stated_flops(task.module.SHAPES[case.shape]) if stated_flops else counter.flops
    return {
        "flops": float(flops),
        "argument_bytes": counter.argument_bytes if reference else None,
        "output_bytes": sum(tensor.nbytes for tensor in tensors_in(returned) if not counter.is_argument(tensor)),
        "bits": _narrowest_bits(arguments),
    }


class WorkCounter(TorchDispatchMode):
    """While it is active, it counts the FLOPs of products, and how many of the arguments' bytes are touched."""

    def __init__(self, arguments: Inputs) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.flops = 0.0
        self._sizes = storage_sizes(tensors_in(arguments))
        self._touched: Counter[int] = Counter()
        self._last_product = (0, 0.0)
        """The elements of the latest product's result, and its FLOPs."""
        self._last_softmax = (0, 1.0)
        """The elements of a softmax that no product has used yet, and the share of them that is not masked."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Keeps torch from importing its compiler, which takes seconds."""
        return False

    @property
    def argument_bytes(self) -> int:
        """The bytes of the arguments that were read or written. None counts twice."""
        return sum(min(touched, self._sizes[address]) for address, touched in self._touched.items())

    def is_argument(self, tensor: Tensor) -> bool:
        return tensor.layout == torch.strided and storage_address(tensor) in self._sizes

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        with self:  # in inference mode, an operator such as `linear` arrives whole, and its parts must be counted
            result = func.decompose(*args, **(kwargs or {}))
        if result is not NotImplemented:
            return result

        result = func(*args, **(kwargs or {}))
        name = func.overloadpacket.__name__
        if not func.is_view and not name.endswith("_like"):
            self._count_bytes(name, tensors_in((args, kwargs)), result)

        if name in LEFT_FACTORS:
            self._count_product(args[LEFT_FACTORS[name]], result)
        elif name in SOFTMAXES:
            self._discount_masked_scores(args[0])
        elif name.startswith("_scaled_dot_product"):
            names = [argument.name for argument in func._schema.arguments]
            self.flops += _attention_flops(dict(zip(names, args, strict=False)) | (kwargs or {}))
        elif name == "convolution":
            self.flops += _convolution_flops(args[0], result, groups=args[-1])
        return result

    def _count_bytes(self, name: str, operands: list[Tensor], result: Any) -> None:
        for position, tensor in enumerate(operands):
            if not self.is_argument(tensor) or (position == 0 and name in SCATTERS):
                continue
            is_gathered = position == 0 and name in GATHERS
            self._touched[storage_address(tensor)] += result.nbytes if is_gathered else tensor.nbytes

    def _count_product(self, left: Tensor, result: Tensor) -> None:
        flops = 2.0 * result.numel() * left.shape[-1]
        softmax_elements, unmasked_share = self._last_softmax
        if left.numel() == softmax_elements:
            flops *= unmasked_share
        self.flops += flops
        self._last_product = (result.numel(), flops)
        self._last_softmax = (0, 1.0)

    def _discount_masked_scores(self, scores: Tensor) -> None:
        """Leaves out the masked part of attention that is written out as a product, a softmax and another product."""
        product_elements, product_flops = self._last_product
        if scores.numel() == product_elements:
            unmasked_share = _unmasked_share(scores)
            self.flops -= (1 - unmasked_share) * product_flops
            self._last_product = (0, 0.0)
            self._last_softmax = (scores.numel(), unmasked_share)


def _attention_flops(arguments: dict[str, Any]) -> float:
    """Counts both products of one of torch's fused attention operators, without the scores that are masked."""
    query = arguments["query"]
    value = arguments["value"]
    queries = query.shape[-2]
    keys = value.shape[-2]
    mask = arguments.get("attn_mask", arguments.get("attn_bias"))

    scores: float = queries * keys
    if arguments.get("is_causal"):
        triangle = min(queries, keys)
        scores = triangle * (triangle + 1) / 2 + (queries - triangle) * keys
    elif mask is not None:
        scores *= _unmasked_share(mask)
    heads: int = math.prod(query.shape[:-2])
    flops_per_score: int = 2 * (query.shape[-1] + value.shape[-1])
    return heads * scores * flops_per_score


def _unmasked_share(scores: Tensor) -> float:
    unmasked = scores if scores.dtype == torch.bool else scores > MASKED_SCORE
    return int(torch.count_nonzero(unmasked)) / max(scores.numel(), 1)


def _convolution_flops(image: Tensor, result: Tensor, groups: int) -> float:
    """Counts a convolution as if its filter had one tap, since Winograd's method and FFTs can come close to that."""
    positions = min(image.numel() // image.shape[1], result.numel() // result.shape[1])
    return 2.0 * positions * image.shape[1] * result.shape[1] / groups


def _narrowest_bits(arguments: Inputs) -> int:
    """Returns the width of the narrowest numbers that could be the factors of a product."""
    widths = []
    for tensor in tensors_in(arguments):
        if tensor.dim() < 2:
            continue
        if tensor.dtype == torch.uint8 or "float4" in str(tensor.dtype):
            widths.append(4)  # two numbers are packed in each byte
        elif tensor.is_floating_point() or tensor.dtype == torch.int8:
            widths.append(8 * tensor.element_size())
    return min(widths, default=32)
