"""Disturbs a computation about as much as rounding does, to show which of its results could fairly differ."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .inputs import FLOAT_DTYPES, STATISTICS_ELEMENTS, Inputs, float_storages
from .tolerance import CHUNK_ELEMENTS

UNDERFLOW = torch.finfo(torch.float32).smallest_normal  # keys that differ by less than this are tied
PRODUCTS = ("matmul", "__matmul__", "mm", "bmm", "addmm", "baddbmm", "einsum", "linear", "conv1d", "conv2d", "conv3d")
ROUNDINGS = ("round", "round_", "floor", "floor_")
LARGEST_KEY = 1e300  # stands in for infinity, so that infinite keys can be reordered too


@dataclass(frozen=True)
class Noise:
    """How much a computation is disturbed."""

    size: float
    """The largest relative change to an argument's element, or to a key that is sorted."""
    in_own_precision: bool = False
    """Whether an argument of a narrow type is changed by that type's epsilon, where that is more."""

    def size_for(self, dtype: torch.dtype) -> float:
        return max(self.size, torch.finfo(dtype).eps) if self.in_own_precision else self.size


class NoiseSource:
    """The random numbers of one disturbed run. An odd `number` mirrors the run before it, so one of them tips a tie."""

    def __init__(self, number: int, strength: float = 1.0, *, rounds_products: bool = False) -> None:
        self.rounds_products = rounds_products
        """Whether a product's result is rounded to the noise's size, and not changed at random."""
        self._seed = number // 2
        self._factor = -strength if number % 2 else strength
        self._generators: dict[torch.device, torch.Generator] = {}

    def like(self, tensor: Tensor) -> Tensor:
        """Returns uniform numbers between minus and plus the strength, in double precision."""
        device = tensor.device
        if device not in self._generators:
            self._generators[device] = torch.Generator(device).manual_seed(self._seed)
        numbers = torch.empty(tensor.shape, dtype=torch.float64, device=device)
        return numbers.uniform_(-1, 1, generator=self._generators[device]).mul_(self._factor)


def disturb(inputs: Inputs, noise: Noise, source: NoiseSource) -> None:
    """Changes float arguments in place. Each stays within its range, since a value beyond that might be invalid."""
    for values in float_storages(inputs):
        if values.dtype not in FLOAT_DTYPES or _holds_flags(values):
            continue
        size = noise.size_for(values.dtype)
        for chunk in values.split(CHUNK_ELEMENTS):
            wide = chunk.double()
            low, high = wide.nan_to_num(0, math.inf, -math.inf).aminmax()
            factors = source.like(chunk).mul_(size).add_(1)
            chunk.copy_(factors.mul_(wide).clamp_(low, high))


def _holds_flags(values: Tensor) -> bool:
    """Tells whether floats are all whole numbers. Those are flags or positions, which may be tested for equality."""
    sample = values[:STATISTICS_ELEMENTS].nan_to_num(0, 0, 0)
    return torch.equal(sample, sample.round())


class DisturbedArithmetic(TorchFunctionMode):
    """Disturbs the result of each matrix product and convolution, and the operand of each rounding to whole numbers.

    Disturbing the arguments does not do as much. In a long sum of one sign, changes to the terms cancel, while the
    rounding of the sum does not. And a 16-bit argument cannot change by as little as fp32 arithmetic on it can.
    """

    def __init__(self, noise: Noise, source: NoiseSource) -> None:
        super().__init__()
        self._noise = noise
        self._source = source

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = "" if torch.compiler.is_compiling() else getattr(func, "__name__", "")
        if name in ROUNDINGS and args and _is_plain_float(args[0]):
            operand = args[0] if name.endswith("_") else args[0].clone()
            self._disturb(operand)
            args = (operand, *args[1:])
        result = func(*args, **(kwargs or {}))
        if name in PRODUCTS and _is_plain_float(result):
            self._disturb(result, by_rounding=self._source.rounds_products)
        return result

    def _disturb(self, tensor: Tensor, *, by_rounding: bool = False) -> None:
        values = tensor.detach().view(-1)
        if tensor.element_size() >= 4 and _holds_flags(values):
            return  # it counts something, and is exact
        size = self._noise.size_for(tensor.dtype)
        for chunk in values.split(CHUNK_ELEMENTS):
            if by_rounding:
                chunk.copy_(_rounded(chunk, size))
            else:
                chunk.copy_(self._source.like(chunk).mul_(size).add_(1).mul_(chunk))


def _rounded(values: Tensor, size: float) -> Tensor:
    """Changes each value by at most the share `size`, so that close ones become equal. Noise never does that."""
    mantissas, exponents = values.double().frexp()
    return torch.ldexp(mantissas.div_(size).round_().mul_(size), exponents.double())


def _is_plain_float(value: object) -> bool:
    return type(value) is Tensor and value.dtype in FLOAT_DTYPES and value.is_contiguous() and not value.is_meta


class Ordering(NamedTuple):
    """How to read the call of a torch function that orders keys."""

    parameters: tuple[str, ...]
    """The names of the positional parameters after the keys."""
    largest_first: bool
    """The direction, unless the call gives `largest` or `descending`."""


ORDERINGS = {
    "topk": Ordering(("k", "dim", "largest"), largest_first=True),
    "sort": Ordering(("dim", "descending"), largest_first=False),
    "argsort": Ordering(("dim", "descending"), largest_first=False),
    "argmax": Ordering(("dim",), largest_first=True),
    "argmin": Ordering(("dim",), largest_first=False),
    "max": Ordering(("dim",), largest_first=True),
    "min": Ordering(("dim",), largest_first=False),
}


class TieBreaker(TorchFunctionMode):
    """Makes torch's sort, top-k and argmax break near ties in another way: at random, or in favour of given indices.

    Disturbing the arguments cannot do that where keys have underflowed or saturated, or where many are equal. No key
    moves by more than the noise, so the outcome is a fair one whatever is `favoured`.
    """

    def __init__(self, noise: Noise, source: NoiseSource, favoured: Tensor | None = None) -> None:
        super().__init__()
        self._size = noise.size
        self._source = source
        self._favoured = favoured

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        if torch.compiler.is_compiling() or name not in ORDERINGS or not args or "out" in kwargs:
            return result
        keys = args[0]
        has_indices = name.startswith("arg") or isinstance(result, tuple)
        if not has_indices or not isinstance(keys, Tensor) or not keys.is_floating_point() or keys.numel() < 2:
            return result

        ordering = ORDERINGS[name]
        options = dict(zip(ordering.parameters, args[1:], strict=False)) | kwargs
        largest_first = options.get("largest", options.get("descending", ordering.largest_first))
        wide = keys.detach().double().clamp(-LARGEST_KEY, LARGEST_KEY)
        steps = (wide.abs() * self._size + UNDERFLOW) * self._advantages(wide, options.get("dim"))
        reordered = func(wide + steps if largest_first else wide - steps, *args[1:], **kwargs)
        if isinstance(result, tuple):
            return type(result)((result[0], reordered[1]))  # the values stay exact, as they may serve as thresholds
        return reordered

    def _advantages(self, keys: Tensor, dim: int | None) -> Tensor:
        """Returns how far each key moves towards the front, as a share of the noise."""
        if self._favoured is None:
            return self._source.like(keys)
        axis = -1 if dim is None else dim
        rows = keys.movedim(axis, -1)
        advantages = torch.zeros_like(rows)
        row_count = rows.numel() // rows.shape[-1]
        if self._favoured.numel() % row_count == 0:
            picks = self._favoured.to(keys.device, torch.int64).reshape(*rows.shape[:-1], -1)
            places = picks.shape[-1]
            by_place = torch.arange(places, 0, -1, dtype=keys.dtype, device=keys.device) / places
            advantages.scatter_(-1, picks.clamp(0, rows.shape[-1] - 1), by_place.expand(picks.shape))
        return advantages.movedim(-1, axis)
