"""Lists the correctness cases for a task: the visible ones, then the hidden values and shapes."""

import random
from collections.abc import Iterator

from ratchet.memory.records import Shape, describe_shape
from ratchet.tools.worker.protocol import Case, Variation

from .plan import Check, Declarations

VARIATIONS: dict[Variation, str] = {
    "shrink": "with much smaller values",
    "grow": "with larger values",
    "negate": "with negated values",
    "shift": "with values of another mean",
    "prefill": "with fresh values, also in any tensor that was all zeros",
}
MAX_SHAPES_PER_KEY = 6


def visible_checks(shapes: list[Shape]) -> list[Check]:
    return [Check(Case(index), f"at {describe_shape(shape)}", visible=True) for index, shape in enumerate(shapes)]


def hidden_checks(task: Declarations, floats: list[int], fixed: list[str], chance: random.Random) -> list[Check]:
    """`floats` counts each shape's float arguments. Order matters: a shape's chain of calls shares its buffers."""
    checks = []
    for index, shape in enumerate(task.shapes):
        at, count = f"at {describe_shape(shape)}", floats[index]
        checks.append(Check(Case(index), f"{at}, on a later call"))
        checks += [
            Check(Case(index, redrawn=n), f"{at}, after float argument {n - 1} alone changed in place")
            for n in range(1, count + 1)
        ]
        checks.append(Check(Case(index, redrawn=count, variation="poke"), f"{at}, after one element changed in place"))
        checks += [Check(Case(index, variation=name), f"{at}, {text}") for name, text in VARIATIONS.items()]
    checks += _resized(task.shapes, fixed, chance)
    first = len(task.shapes)
    return checks + [
        Check(Case(first + i), "on one of the task's hidden shapes") for i in range(len(task.hidden_shapes))
    ]


def _resized(shapes: list[Shape], fixed: list[str], chance: random.Random) -> Iterator[Check]:
    """Kernels branch on size, so every shape gets an odd neighbour; the smallest gets one of each kind."""
    for key in dict.fromkeys(key for shape in shapes for key in shape if key not in fixed):
        sizes = sorted(
            (value, i) for i, shape in enumerate(shapes) if type(value := shape.get(key)) is int and value > 0
        )
        if len(sizes) > MAX_SHAPES_PER_KEY:
            sizes = [sizes[0], *chance.sample(sizes[1:-1], MAX_SHAPES_PER_KEY - 2), sizes[-1]]
        for rank, (size, index) in enumerate(sizes):
            kinds = _neighbours(size, chance)
            if rank:
                kind = "odd and a little larger" if (len(sizes) - rank) % 2 else "odd and a little smaller"
                kinds = {kind: kinds[kind]}
            for kind, value in kinds.items():
                if value > 0:
                    near = describe_shape(shapes[index])
                    yield Check(
                        Case(index, resized={key: value}), f"on a hidden shape like {near}, but {key} is {kind}"
                    )


def _neighbours(size: int, chance: random.Random) -> dict[str, int]:
    """The round ones serve an original that needs aligned sizes, and so fails the odd ones."""

    def odd_step() -> int:
        return 2 * chance.randrange(1 + min(size // 32, 7)) + 1 + size % 2

    unit = max((size & -size) // 8, min(size & -size, 16))
    return {
        "odd and a little smaller": size - odd_step(),
        "odd and a little larger": size + odd_step(),
        "round and smaller": size - unit,
        "round and larger": size + unit,
    }
