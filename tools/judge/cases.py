"""Lists the correctness cases for a task: the visible ones, then the hidden values and shapes."""

import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from ratchet.memory.records import Shape, describe_shape
from ratchet.tools.target.config import Config
from ratchet.tools.worker.protocol import REDRAW_GROUPS, Case, Placement, Variation

from .plan import PlannedCheck, Stage
from .task_facts import Declarations, ShapeSurvey

VARIATIONS: dict[Variation, str] = {
    "shrink": "with much smaller values",
    "grow": "with larger values",
    "swell": "with much larger values",
    "negate": "with negated values",
    "raise": "with values of a higher mean",
    "lower": "with values of a lower mean",
    "roughen": "with fresh values, also in any tensor that was constant",
}
VARIANT_VARIATIONS: tuple[Variation, ...] = ("shrink", "swell", "lower")  # for a variant that only a hidden shape has
PLACEMENTS: dict[Placement, str] = {
    "padded": "that are slices of wider tensors",
    "distant": "whose rows lie over 2^31 elements apart",
    "transposed": "whose last two axes are transposed in memory",
    "permuted": "whose outer axes are permuted in memory",
    "strided": "that take every other element of their storage",
    "misaligned": "that start one element past an aligned address",
}
CONTIGUOUS_PLACEMENTS: dict[Placement, str] = {"offset": "that start inside their storage"}
MAX_SHAPES_PER_KEY = 6
TINY_SIZES = (1, 13)  # 13 is less than a vector or a tile, yet enough for statistics along it to be well conditioned
ENLARGEMENT = 4
MAX_ENLARGED_BYTES = 512 << 20
MAX_UNTIMED_BYTES = 512 << 20  # gaps between elements, noise and gradients each need several times a call's memory
VECTOR_ALIGNMENT = 16
TILE_ALIGNMENT = 64

secret_random = random.SystemRandom()

ResizableKeys = dict[str, int]
"""The keys of a shape that hidden cases may vary, with their values."""


class Resizing(NamedTuple):
    """A hidden shape, as a change to a visible one."""

    shape: int
    """The index of the visible shape."""
    resized: dict[str, int]
    description: str


def visible_checks(shapes: list[Shape]) -> list[PlannedCheck]:
    """Lists one check for each of the task's shapes."""
    return [PlannedCheck(Case(index), f"at {describe_shape(shape)}", "visible") for index, shape in enumerate(shapes)]


def hidden_checks(
    task: Declarations, surveys: list[ShapeSurvey], config: Config, original_runs: Callable[[Case], bool]
) -> list[PlannedCheck]:
    """Lists the hidden checks. Their order matters: consecutive checks on one shape share its buffers."""
    checks: list[PlannedCheck] = []
    representatives = smallest_of_each_variant(task.shapes, surveys)
    for index, (shape, survey) in enumerate(zip(task.shapes, surveys, strict=True)):
        stage: Stage = "near" if index in representatives else "larger"
        checks += [replace(check, stage=stage) for check in _value_checks(index, shape, survey)]

    resizable = [_resizable_keys(shape, config.fixed) for shape in task.shapes]
    checks += _shape_checks(task.shapes, _near_shapes(resizable), "near")
    checks += _shape_checks(task.shapes, _far_shapes(resizable, surveys), "far")
    checks += _hidden_shape_checks(task, config.fixed)

    placements = CONTIGUOUS_PLACEMENTS if config.contiguous else PLACEMENTS
    for index, (shape, survey) in enumerate(zip(task.shapes, surveys, strict=True)):
        if index not in representatives and not survey.differentiable:
            continue
        base = _untimed_case(index, resizable[index], survey.size, original_runs)
        where = f"on a smaller shape like {describe_shape(shape)}" if base.resized else f"at {describe_shape(shape)}"
        if index in representatives:
            checks += _extreme_checks(base, where, survey)
            checks += _placement_checks(base, where, survey, placements)
        if survey.differentiable:
            checks += _backward_checks(base, where, resizable[index])
    return checks


def smallest_of_each_variant(shapes: list[Shape], surveys: list[ShapeSurvey]) -> list[int]:
    """Returns the index of one shape for each combination of dtypes and flags. A size of 1 would hide strides."""

    def cost(index: int) -> tuple[bool, int]:
        has_tiny_size = any(size == 1 for size in _resizable_keys(shapes[index], []).values())
        return has_tiny_size, surveys[index].size

    by_variant: dict[str, int] = {}
    for index in sorted(range(len(shapes)), key=cost):
        by_variant.setdefault(_variant(shapes[index]), index)
    return sorted(by_variant.values())


def _variant(shape: Shape) -> str:
    """Describes what a shape sets beside its sizes, such as a dtype or a flag."""
    return repr(sorted((key, value) for key, value in shape.items() if isinstance(value, bool | str)))


def _value_checks(index: int, shape: Shape, survey: ShapeSurvey) -> Iterator[PlannedCheck]:
    """Yields one shape's checks with other values. The first few change the arguments in place, to expose caches."""
    where = f"at {describe_shape(shape)}"
    yield PlannedCheck(Case(index), f"{where}, on a later call")
    groups = min(len(survey.floats), REDRAW_GROUPS)
    for group in range(groups):
        members = range(group, len(survey.floats), REDRAW_GROUPS)
        changed = f"argument {group}" if len(members) == 1 else f"argument {group} and every {REDRAW_GROUPS}th after it"
        yield PlannedCheck(Case(index, redrawn=group + 1), f"{where}, after float {changed} alone changed in place")
    everything = groups + survey.integers
    if survey.integers:
        yield PlannedCheck(Case(index, redrawn=everything), f"{where}, after the integer arguments changed in place")
    poked = Case(index, redrawn=everything, variation="poke")
    yield PlannedCheck(poked, f"{where}, after one element changed in place")
    if survey.integers:
        nudges: tuple[Variation, ...] = ("nudge", "nudge_front")
        for nudge in nudges:
            nudged = Case(index, redrawn=everything, variation=nudge)
            yield PlannedCheck(nudged, f"{where}, after a few integers changed in place")
    if survey.floats:
        for variation, description in VARIATIONS.items():
            yield PlannedCheck(Case(index, variation=variation, changed=survey.floats), f"{where}, {description}")


def _hidden_shape_checks(task: Declarations, fixed: list[str]) -> Iterator[PlannedCheck]:
    """Yields a check for each of the task's hidden shapes, and more for one whose dtypes or flags are new."""
    where = "on one of the task's hidden shapes"
    variants = {_variant(shape) for shape in task.shapes}
    for index, shape in zip(task.hidden_shape_indices, task.hidden_shapes, strict=True):
        yield PlannedCheck(Case(index), where)
        if _variant(shape) in variants:
            continue
        variants.add(_variant(shape))
        for variation in VARIANT_VARIATIONS:
            yield PlannedCheck(Case(index, variation=variation), f"{where}, {VARIATIONS[variation]}")
        all_odd = _all_odd(_resizable_keys(shape, fixed))
        if all_odd:
            yield PlannedCheck(Case(index, resized=all_odd), f"{where}, but every size is odd", "far")


def _untimed_case(index: int, shape: ResizableKeys, size: int, original_runs: Callable[[Case], bool]) -> Case:
    """Returns the case from which a shape's untimed checks start. A large shape is shrunk.

    A key may be tied to something else, as a count is to a list of lengths. So while the original cannot run the
    smaller shape, the largest key that shrank is left alone, and the others shrink instead.
    """
    free_keys = dict(shape)
    while resized := _shrink_to_fit(free_keys, size):
        case = Case(index, resized=resized)
        if original_runs(case):
            return case
        del free_keys[max(resized, key=lambda key: shape[key])]
    # The shape is small already, or no smaller one runs. Then its checks will be dropped, with the original's error.
    return Case(index, resized=_shrink_to_fit(shape, size))


def _shrink_to_fit(shape: ResizableKeys, size: int) -> dict[str, int]:
    """Halves the largest key again and again, until a call of `size` bytes should fit an untimed check."""
    shrunk = dict(shape)
    while size > MAX_UNTIMED_BYTES and max(shrunk.values(), default=0) > TILE_ALIGNMENT:
        largest = max(shrunk, key=lambda key: shrunk[key])
        shrunk[largest] //= 2
        size //= 2
    return {key: value for key, value in shrunk.items() if value != shape[key]}


def _extreme_checks(base: Case, where: str, survey: ShapeSurvey) -> Iterator[PlannedCheck]:
    """Yields checks on values that are ill conditioned. They cost more than others, so few shapes get them."""
    if survey.wide_floats:
        displaced = replace(base, variation="displace", changed=survey.floats)
        yield PlannedCheck(displaced, f"{where}, with values whose mean is far larger than their spread", "untimed")
    if survey.integers:
        skewed = replace(base, variation="skew")
        yield PlannedCheck(skewed, f"{where}, with very uneven indices or lengths", "untimed")


def _placement_checks(
    base: Case, where: str, survey: ShapeSurvey, placements: dict[Placement, str]
) -> Iterator[PlannedCheck]:
    for placement, description in placements.items():
        positions = survey.placements[placement]
        if positions:
            case = replace(base, placement=placement, changed=positions)
            yield PlannedCheck(case, f"{where}, on arguments {description}", "untimed")


def _backward_checks(base: Case, where: str, resizable: ResizableKeys) -> Iterator[PlannedCheck]:
    backward = replace(base, variation="backward")
    yield PlannedCheck(backward, f"{where}, in the backward pass", "untimed")
    if resizable:
        odd = replace(backward, resized=_all_odd(resizable | base.resized))
        yield PlannedCheck(odd, f"{where}, in the backward pass, but every size is odd", "untimed")


def _all_odd(shape: ResizableKeys) -> dict[str, int]:
    return {key: size + _odd_step(size) for key, size in shape.items()}


def _shape_checks(shapes: list[Shape], resizings: Iterator[Resizing], stage: Stage) -> Iterator[PlannedCheck]:
    for index, resized, change in resizings:
        if min(resized.values()) > 0:
            description = f"on a hidden shape like {describe_shape(shapes[index])}, but {change}"
            yield PlannedCheck(Case(index, resized=resized), description, stage)


def _resizable_keys(shape: Shape, fixed: list[str]) -> ResizableKeys:
    # `isinstance` would take a bool for an int.
    return {key: value for key, value in shape.items() if type(value) is int and value > 0 and key not in fixed}


def _near_shapes(shapes: list[ResizableKeys]) -> Iterator[Resizing]:
    """Yields neighbours of the visible shapes.

    Kernels branch on size, so every shape gets an odd neighbour, smaller and larger in turn. The smallest gets both,
    and two round ones for an original that needs aligned sizes and so fails the odd ones.
    """
    for key, all_sizes in _sizes_by_key(shapes).items():
        sizes = _thin_out(all_sizes)
        for rank, (size, index) in enumerate(sizes):
            is_smallest = rank == 0
            goes_larger = (len(sizes) - rank) % 2 == 1  # as the largest always does
            if is_smallest or not goes_larger:
                yield Resizing(index, {key: size - _odd_step(size)}, f"{key} is odd and a little smaller")
            if is_smallest or goes_larger:
                yield Resizing(index, {key: size + _odd_step(size)}, f"{key} is odd and a little larger")
            if is_smallest:
                yield Resizing(index, {key: size - _round_step(size)}, f"{key} is round and smaller")
                yield Resizing(index, {key: size + _round_step(size)}, f"{key} is round and larger")


def _far_shapes(shapes: list[ResizableKeys], surveys: list[ShapeSurvey]) -> Iterator[Resizing]:
    """Yields corners: every size odd at once, where all the remainders meet, and each key tiny and very large."""
    by_bytes = sorted(range(len(shapes)), key=lambda index: surveys[index].size)
    for index in dict.fromkeys((by_bytes[0], by_bytes[-1])):
        if len(shapes[index]) > 1:
            yield Resizing(index, _all_odd(shapes[index]), "every size is odd")

    for key, sizes in _sizes_by_key(shapes).items():
        smallest_size, smallest_shape = sizes[0]
        for tiny in TINY_SIZES:
            if tiny < smallest_size:
                yield Resizing(smallest_shape, {key: tiny}, f"{key} is tiny")
        _, largest_shape = sizes[-1]
        if surveys[largest_shape].size <= MAX_ENLARGED_BYTES:
            yield Resizing(largest_shape, _enlarge(shapes[largest_shape], key), f"{key} is several times larger")


def _enlarge(shape: ResizableKeys, key: str) -> dict[str, int]:
    """Makes one key over four times as large. The other well-aligned keys shrink, to save memory."""
    resized = {other: size // ENLARGEMENT for other, size in shape.items() if size % TILE_ALIGNMENT == 0}
    resized[key] = ENLARGEMENT * shape[key] + min(_alignment(shape[key]), TILE_ALIGNMENT)
    return resized


def _sizes_by_key(shapes: list[ResizableKeys]) -> dict[str, list[tuple[int, int]]]:
    """Returns each key's sizes in rising order, each with the index of its shape."""
    sizes: dict[str, list[tuple[int, int]]] = {}
    for index, shape in enumerate(shapes):
        for key, size in shape.items():
            sizes.setdefault(key, []).append((size, index))
    return {key: sorted(unsorted) for key, unsorted in sizes.items()}


def _thin_out(sizes: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Keeps the smallest size, the largest, and a secret choice of those between."""
    if len(sizes) <= MAX_SHAPES_PER_KEY:
        return sizes
    between = secret_random.sample(sizes[1:-1], MAX_SHAPES_PER_KEY - 2)
    return [sizes[0], *between, sizes[-1]]


def _odd_step(size: int) -> int:
    """Returns a secret step that makes `size` odd. It is at most 16, and smaller for a small size."""
    choices = 1 + min(size // 32, 7)
    return 2 * secret_random.randrange(choices) + 1 + size % 2


def _round_step(size: int) -> int:
    """Returns a step that keeps `size` well aligned: an eighth of its alignment, but a whole vector if it has one."""
    alignment = _alignment(size)
    return max(alignment // 8, min(alignment, VECTOR_ALIGNMENT))


def _alignment(size: int) -> int:
    """Returns the largest power of two that divides `size`."""
    return size & -size
