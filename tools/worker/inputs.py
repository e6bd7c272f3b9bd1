"""Draws the argument values for a case, and holds them in guarded buffers that stay at one address."""

import random
from contextlib import nullcontext
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from .guards import GuardedStorage, PoisonedAllocations, same_bits, storage_bytes
from .placement import place
from .protocol import REDRAW_GROUPS, Case, Fault
from .rearranging import NudgedDraws, RearrangedDraws, ShuffledIntegers, SortedDraws
from .recording import kept_in
from .task import LoadedTask
from .tolerance import CHUNK_ELEMENTS

Inputs = tuple[Any, ...]
"""The arguments of one call. Tensors may be nested in lists, tuples and dicts."""

FLOAT_DTYPES = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
FP8_DTYPES = (torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz)
SCALE_FACTORS = {"shrink": 2.0**-6, "grow": 8.0, "swell": 32.0, "negate": -1.0}  # 32 sigma overflows a bare exp
SHIFTS_IN_SIGMAS = {"raise": 3.0, "lower": -3.0, "displace": 4096.0}  # there, E[x^2] - E[x]^2 has no digit left
NARROW_SHRINK_FACTOR = 2.0**-10  # a 16-bit type shows a misplaced epsilon only in values this small
ROUGHEN_FACTORS = (0.5, 1.5)  # the range by which a constant tensor's elements are multiplied
STATISTICS_ELEMENTS = 1 << 20  # a tensor's spread and range are estimated from this many
SIZING_SEED = 0  # where sizes depend on drawn lengths, timed calls have the sizes that this seed gives


def tensors_in(nested: Any) -> list[Tensor]:
    """Lists the tensors in nested lists, tuples and dicts, in a fixed order."""
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, Tensor)]


def storage_address(tensor: Tensor) -> int:
    """Returns an address that is equal for all views of one storage."""
    return tensor.untyped_storage().data_ptr()


def storage_sizes(tensors: list[Tensor]) -> dict[int, int]:
    """Returns the bytes of each storage under some tensors, by its address. Views of one storage share an entry."""
    return {storage_address(tensor): tensor.untyped_storage().nbytes() for tensor in tensors}


def draw(task: LoadedTask, case: Case) -> Inputs:
    """Makes the arguments that a case describes, and seeds the random numbers of the call that follows."""
    inputs = _draw_values(task, case)
    if case.variation == "poke":
        _change_one_element(inputs, random.Random(case.seed))
    elif case.variation in (*SCALE_FACTORS, *SHIFTS_IN_SIGMAS, "roughen"):
        for position, values in enumerate(float_storages(inputs)):
            if position in case.changed or not case.changed:
                _vary(values, case)
    task.seed_call(case)
    return place(inputs, case.placement, case.changed)


def holds_plain_floats(tensor: Tensor) -> bool:
    """Tells floats that may be scaled from integers, bools, packed data and a captured task's masks."""
    return tensor.dtype in (*FLOAT_DTYPES, *FP8_DTYPES) and kept_in(tensor) != "values"


def float_storages(inputs: Inputs) -> list[Tensor]:
    """Returns a flat view of each storage that holds plain floats."""
    tensors = [tensor for tensor in tensors_in(inputs) if holds_plain_floats(tensor) and tensor.numel()]
    by_storage = {storage_address(tensor): tensor for tensor in tensors}
    return [storage_bytes(tensor).view(tensor.dtype) for tensor in by_storage.values()]


def structure(inputs: Inputs) -> list[object]:
    """Describes everything about some arguments except the values in their tensors."""
    described: list[object] = []
    for leaf in tree_leaves(inputs):
        if isinstance(leaf, Tensor):
            storage_size = leaf.untyped_storage().nbytes()
            described.append((leaf.shape, leaf.stride(), leaf.storage_offset(), leaf.dtype, storage_size))
        else:
            described.append(repr(leaf))
    return described


def _draw_values(task: LoadedTask, case: Case) -> Inputs:
    """Draws a case's arguments, with those that it redraws taken from the next seed.

    Integer arguments are only redrawn together with all the others, since they must agree with each other.
    """
    if case.variation in ("nudge", "nudge_front"):
        nudge = NudgedDraws(case.seed, at_front=case.variation == "nudge_front")
        return _draw_sized(task, case, case.seed + 1, nudge)
    inputs = _draw_sized(task, case, case.seed, SortedDraws() if case.variation == "skew" else None)
    if not case.redrawn:
        return inputs
    second_draw = _draw_sized(task, case, case.seed + 1)
    if case.redrawn > min(len(float_storages(inputs)), REDRAW_GROUPS):
        return second_draw
    _copy_floats(inputs, second_draw, groups=case.redrawn)
    return inputs


def _draw_sized(task: LoadedTask, case: Case, seed: int, rearranging: RearrangedDraws | None = None) -> Inputs:
    """Draws arguments. If their sizes must be fixed but are not, the usual lengths are shuffled and get new floats."""
    if not case.fixed_sizes:
        return _make_inputs(task, case, seed, rearranging)
    usual = _usual_structure(task, case.shape, tuple(case.resized.items()))
    fresh = _make_inputs(task, case, seed, rearranging)
    if structure(fresh) == usual:
        return fresh
    inputs = _make_inputs(task, case, SIZING_SEED, ShuffledIntegers(seed))
    if structure(inputs) != usual:
        inputs = _make_inputs(task, case, SIZING_SEED)
    _copy_floats(inputs, fresh)
    return inputs


@lru_cache(maxsize=4)
def _usual_structure(task: LoadedTask, shape: int, resized: tuple[tuple[str, int], ...]) -> list[object]:
    return structure(_make_inputs(task, Case(shape, resized=dict(resized)), SIZING_SEED))


def _copy_floats(inputs: Inputs, source: Inputs, groups: int = REDRAW_GROUPS) -> None:
    """Fills the first `groups` of float arguments from another draw, cut short or repeated if their sizes differ."""
    pairs = zip(float_storages(inputs), float_storages(source), strict=False)
    for position, (values, new_values) in enumerate(pairs):
        if position % REDRAW_GROUPS < groups:
            for part in values.split(len(new_values)):
                part.copy_(new_values[: len(part)])


def _make_inputs(task: LoadedTask, case: Case, seed: int, rearranging: RearrangedDraws | None = None) -> Inputs:
    # With poison, an out-parameter made by torch.empty is the same in every process.
    with PoisonedAllocations(guard=False), rearranging or nullcontext():
        inputs = task.make_inputs(case, seed)

    # A tensor that the task keeps between draws must not be varied, or written by a reference.
    kept_by_task = {storage_address(tensor) for tensor in tensors_in(task.variables())}
    if not kept_by_task:
        return inputs

    def copy_if_kept(tensor: Tensor) -> Tensor:
        return tensor.clone() if storage_address(tensor) in kept_by_task else tensor

    return tuple(tree_map_only(Tensor, copy_if_kept, inputs))


def _vary(values: Tensor, case: Case) -> None:
    """Scales, shifts or roughens a flat tensor in place."""
    if case.variation == "displace" and values.element_size() < 4:
        return  # rounding would make all its values equal
    if kept_in(values) == "sign" and _would_change_sign(values, case):
        return
    if values.dtype in FP8_DTYPES:  # torch has no arithmetic for these, and they overflow to NaN
        largest = torch.finfo(values.dtype).max
        for chunk in values.split(CHUNK_ELEMENTS):
            wide = chunk.float()
            _vary(wide, case)
            chunk.copy_(wide.clamp_(-largest, largest))
    elif case.variation in SHIFTS_IN_SIGMAS:
        sigma = values[:STATISTICS_ELEMENTS].float().nan_to_num(0, 0, 0).std(correction=0)
        values.add_(sigma * SHIFTS_IN_SIGMAS[case.variation])
    elif case.variation == "roughen":
        if (values == values[0]).all():
            centre = values[0].item() or 1
            generator = torch.Generator(values.device).manual_seed(case.seed)
            values.uniform_(*ROUGHEN_FACTORS, generator=generator).mul_(centre)
    elif case.variation == "shrink" and values.element_size() == 2:
        values.mul_(NARROW_SHRINK_FACTOR)
    else:
        values.mul_(SCALE_FACTORS[case.variation])


def _would_change_sign(values: Tensor, case: Case) -> bool:
    """Tells whether a variation negates values that all have one sign, or shifts them towards zero."""
    if case.variation in SHIFTS_IN_SIGMAS:
        return bool(SHIFTS_IN_SIGMAS[case.variation] * values[:STATISTICS_ELEMENTS].double().sum() < 0)
    return case.variation == "negate"


def _change_one_element(inputs: Inputs, rng: random.Random) -> None:
    """Moves one element to the farther end of its tensor's range, so that it stays a value the task could draw."""
    initialised = [values for values in float_storages(inputs) if not values[0].double().isnan()]
    if not initialised:
        return
    (values,) = rng.choices(initialised, weights=[storage.numel() for storage in initialised])
    index = rng.randrange(values.numel())
    low, high = values[:STATISTICS_ELEMENTS].double().nan_to_num(0, 0, 0).aminmax()
    value = values[index].double()
    nearer_to_high = value - low > high - value
    values[index].copy_(torch.where(nearer_to_high, low, high))


class ArgumentBuffers:
    """The arguments that a kernel is given: copies of a draw with its strides and aliasing, between guard bands."""

    def __init__(self, inputs: Inputs) -> None:
        by_address: dict[int, GuardedStorage] = {}

        def guarded_view(tensor: Tensor) -> Tensor:
            address = storage_address(tensor)
            if address not in by_address:
                by_address[address] = GuardedStorage(tensor)
            return by_address[address].view_as(tensor)

        self.arguments: Inputs = tree_map_only(Tensor, guarded_view, inputs)
        self._storages = [by_address[storage_address(tensor)] for tensor in tensors_in(inputs)]
        """The storage under each tensor argument. Arguments that alias each other share one."""
        self.fill(inputs)

    def fill(self, inputs: Inputs) -> None:
        """Copies in the values of another draw of the same shape."""
        for storage, tensor in zip(self._storages, tensors_in(inputs), strict=True):
            storage.contents.copy_(storage_bytes(tensor))

    def contains(self, tensor: Tensor) -> bool:
        """Tells whether a tensor is one of the arguments, or a view of one."""
        return any(storage_address(tensor) == storage.contents.data_ptr() for storage in self._storages)

    def written(self, inputs: Inputs) -> dict[int, Tensor]:
        """Returns the arguments that no longer hold `inputs`, by position.

        It raises a `Fault` if the kernel wrote next to an argument, or into the gaps of a strided one.
        """
        arguments = list(zip(self._storages, tensors_in(self.arguments), tensors_in(inputs), strict=True))
        for position, storage in enumerate(self._storages):
            if not storage.guards_intact():
                raise Fault("incorrect", f"the kernel wrote out of bounds, next to tensor argument {position}")

        changed_storages = {}
        for storage, _, before in arguments:
            if not same_bits(storage.contents, storage_bytes(before)):
                changed_storages[storage] = before

        written = {}
        for position, (storage, after, before) in enumerate(arguments):
            if storage in changed_storages and not same_bits(after, before):
                written[position] = after

        for storage, before in changed_storages.items():
            views = [view for position, view in written.items() if self._storages[position] is storage]
            if _changed_outside(views, storage, storage_bytes(before)):
                raise Fault("incorrect", "the kernel wrote between the elements of a strided argument")
        return written


def _changed_outside(views: list[Tensor], storage: GuardedStorage, before: Tensor) -> bool:
    """Tells whether a byte of `storage` differs from `before`, although it belongs to none of `views`."""
    changed = storage.contents != before
    for view in views:
        element_size = view.element_size()
        byte_shape = (*view.shape, element_size)
        byte_strides = (*(stride * element_size for stride in view.stride()), 1)
        changed.as_strided(byte_shape, byte_strides, view.storage_offset() * element_size).fill_(False)
    return bool(changed.any())
