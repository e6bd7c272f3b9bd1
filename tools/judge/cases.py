"""Lists the correctness cases for a task: the visible ones, then the hidden values and shapes."""

import random
from collections.abc import Iterator

from ratchet.memory.records import Shape, describe_shape
from ratchet.tools.worker.protocol import Case, Variation

from .plan import Check, Declarations, Stage, Survey

VARIATIONS: dict[Variation, str] = {
    "shrink": "with much smaller values",
    "grow": "with larger values",
    "swell": "with much larger values",
    "negate": "with negated values",
    "raise": "with values of a higher mean",
    "lower": "with values of a lower mean",
    "roughen": "with fresh values, also in any tensor that was constant",
}
MAX_SHAPES_PER_KEY = 6
MAX_ENLARGED_BYTES = 512 << 20
SMALL = 13  # less than a vector or a tile, yet enough for statistics along it to be well conditioned

Resizing = tuple[int, dict[str, int], str]  # a shape's index, the keys that change, and how to say so
chance = random.SystemRandom()


def visible_checks(shapes: list[Shape]) -> list[Check]:
    return [Check(Case(index), f"at {describe_shape(shape)}", "visible") for index, shape in enumerate(shapes)]


def hidden_checks(task: Declarations, surveys: list[Survey], fixed: list[str]) -> list[Check]:
    """Order matters: a shape's chain of calls shares its buffers."""
    checks = []
    for index, (shape, survey) in enumerate(zip(task.shapes, surveys, strict=True)):
        at, count = f"at {describe_shape(shape)}", survey.floats
        checks.append(Check(Case(index), f"{at}, on a later call"))
        checks += [
            Check(Case(index, redrawn=n), f"{at}, after float argument {n - 1} alone changed in place")
            for n in range(1, count + 1)
        ]
        checks.append(Check(Case(index, redrawn=count, variation="poke"), f"{at}, after one element changed in place"))
        checks += [Check(Case(index, variation=name), f"{at}, {text}") for name, text in VARIATIONS.items()]
    sizes = [
        {key: value for key, value in shape.items() if type(value) is int and value > 0 and key not in fixed}
        for shape in task.shapes
    ]
    stages: dict[Stage, Iterator[Resizing]] = {"near": _near(sizes), "far": _far(sizes, surveys)}
    for stage, resizings in stages.items():
        for index, resized, change in resizings:
            if min(resized.values()) > 0:
                text = f"on a hidden shape like {describe_shape(task.shapes[index])}, but {change}"
                checks.append(Check(Case(index, resized=resized), text, stage))
    checks.append(Check(Case(0, variation="pad"), "on arguments that are slices of wider tensors", "advisory"))
    declared = range(len(task.shapes), len(task.shapes) + len(task.hidden_shapes))
    return checks + [Check(Case(index), "on one of the task's hidden shapes") for index in declared]


def _near(shapes: list[dict[str, int]]) -> Iterator[Resizing]:
    """Kernels branch on size, so every shape gets an odd neighbour; the smallest gets one of each kind."""
    for key, sizes in _by_key(shapes).items():
        if len(sizes) > MAX_SHAPES_PER_KEY:
            sizes = [sizes[0], *chance.sample(sizes[1:-1], MAX_SHAPES_PER_KEY - 2), sizes[-1]]
        for rank, (size, index) in enumerate(sizes):
            unit = max((size & -size) // 8, min(size & -size, 16))
            if not rank or (len(sizes) - rank) % 2 == 0:
                yield index, {key: size - _odd_step(size)}, f"{key} is odd and a little smaller"
            if not rank or (len(sizes) - rank) % 2:
                yield index, {key: size + _odd_step(size)}, f"{key} is odd and a little larger"
            if not rank:  # for an original that needs aligned sizes, and so fails the odd ones
                yield index, {key: size - unit}, f"{key} is round and smaller"
                yield index, {key: size + unit}, f"{key} is round and larger"


def _far(shapes: list[dict[str, int]], surveys: list[Survey]) -> Iterator[Resizing]:
    by_bytes = sorted(range(len(shapes)), key=lambda index: surveys[index].size)
    for index in dict.fromkeys((by_bytes[0], by_bytes[-1])):
        if len(shapes[index]) > 1:  # the corner where all the remainders meet
            yield index, {key: size + _odd_step(size) for key, size in shapes[index].items()}, "every size is odd"
    for key, sizes in _by_key(shapes).items():
        (least, smallest), (most, largest) = sizes[0], sizes[-1]
        yield from ((smallest, {key: size}, f"{key} is tiny") for size in (1, SMALL) if size < least)
        if surveys[largest].size <= MAX_ENLARGED_BYTES:
            others = {other: size // 4 for other, size in shapes[largest].items() if size % 64 == 0}
            yield largest, others | {key: 4 * most + min(most & -most, 64)}, f"{key} is several times larger"


def _by_key(shapes: list[dict[str, int]]) -> dict[str, list[tuple[int, int]]]:
    """Each key's sizes in rising order, with the index of their shape."""
    keys = dict.fromkeys(key for shape in shapes for key in shape)
    return {key: sorted((shape[key], index) for index, shape in enumerate(shapes) if key in shape) for key in keys}


def _odd_step(size: int) -> int:
    return 2 * chance.randrange(1 + min(size // 32, 7)) + 1 + size % 2
