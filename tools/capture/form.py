"""Finds the keys of a task's shapes, and writes each argument in terms of them.

A form is the set of recorded shapes that the same code can make. Each number in its arguments, such as the size of one
axis, has a value in each of those shapes. That list is the number's column. Numbers with equal columns share a key.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import combinations

from ratchet.memory.records import Shape

from .call_code import DtypeName, Scalar, TensorArgument, literal, new_name
from .contents import FormContents
from .shapes import RecordedShape

MAX_STRIDE_FACTORS = 3
MAX_AXIS_NUMBER = 2  # a smaller integer argument is more likely an axis or a mode than a size

Column = tuple[Scalar, ...]


@dataclass
class TensorCode:
    """The arguments of `RealCall.tensor` for one tensor, as code."""

    sizes: list[str]
    dtype: str
    options: dict[str, str] = field(default_factory=dict)


class Form:
    """The keys and the code of one form. At least one of its shapes must have a sample."""

    def __init__(self, shapes: list[RecordedShape]) -> None:
        self.shapes = shapes
        self.sampled_shapes = [shape for shape in shapes if shape.samples]
        self.code = shapes[0].code
        self.contents = FormContents(shapes)
        self.columns: dict[str, Column] = {}
        """The values of each key."""
        self._taken_names = set(self.code.taken_names)
        self._bound_by_layout: set[str] = set()
        """The sizes that cannot change unless a stride or an offset does, in a way that is not known."""

        self.tensors = {name: self._name_sizes(name) for name in self.code.tensors}
        self._sizes = [key for key, column in self.columns.items() if type(column[0]) is int]
        self.scalars = {name: self._name_scalar(name) for name in self.code.scalars}
        """The code for each scalar: a key, or a literal if it never varies."""
        for name in self.tensors:
            self._describe_layout(name)

        loose_integers = [key for key in self.scalars.values() if self._is_integer_key(key) and key not in self._sizes]
        can_resize = not self.contents.is_structured and not loose_integers
        independent = [key for key in self._sizes if can_resize and self._is_independent(key)]
        self.free = [key for key in independent if self._may_be_odd(key)]
        """The sizes that hidden cases may set to anything."""
        self.doubled = [key for key in independent if key not in self.free and not self._varies(key)]
        """The sizes that never varied. A hidden case doubles each, which keeps any alignment that callers promise."""

    @property
    def fixed(self) -> list[str]:
        return [key for key in self.columns if self._is_integer_key(key) and key not in self.free]

    def keys_of(self, shape: RecordedShape) -> Shape:
        position = self.shapes.index(shape)
        return {key: column[position] for key, column in self.columns.items()}

    def constant_floats(self) -> dict[str, float]:
        """Returns the float arguments that never varied."""
        firsts = {key: column[0] for key, column in self.columns.items() if not self._varies(key)}
        return {key: value for key, value in firsts.items() if isinstance(value, float)}

    def never_varied(self) -> list[str]:
        """Describes the sizes and scalars that have one value in all cases."""
        varied = [*self.free, *self.doubled]
        sizes = [key for key in self._sizes if not self._varies(key) and key not in varied]
        constants = [f"{key}={self.columns[key][0]}" for key in sizes]
        return constants + [f"{name}={code}" for name, code in self.scalars.items() if code not in self.columns]

    # Naming the numbers

    def _column(self, name: str, read: Callable[[TensorArgument], Scalar]) -> Column:
        return tuple(read(shape.code.tensors[name]) for shape in self.shapes)

    def _axis_columns(self, name: str, attribute: str) -> list[Column]:
        """Returns the column of each of a tensor's sizes or strides."""
        return list(zip(*(getattr(shape.code.tensors[name], attribute) for shape in self.shapes), strict=True))

    def _key(self, column: Column, suggestion: str) -> str:
        """Returns the key that has this column, or else makes one."""
        for key, known in self.columns.items():
            if known == column and type(known[0]) is type(column[0]):
                return key
        key = new_name(suggestion, self._taken_names)
        self.columns[key] = column
        return key

    def _name_sizes(self, name: str) -> TensorCode:
        sizes = []
        for axis, column in enumerate(self._axis_columns(name, "sizes")):
            is_trivial = set(column) in ({0}, {1})
            sizes.append(literal(column[0]) if is_trivial else self._key(column, f"{name}_dim{axis}"))
        dtypes = self._column(name, lambda tensor: tensor.dtype)
        dtype = literal(dtypes[0]) if len(set(dtypes)) == 1 else self._key(dtypes, f"{name}_dtype")
        return TensorCode(sizes, dtype)

    def _name_scalar(self, name: str) -> str:
        column = tuple(shape.code.scalars[name] for shape in self.shapes)
        first = column[0]
        if type(first) is int or isinstance(first, DtypeName):
            is_telling = len(set(column)) > 1 or (type(first) is int and first > MAX_AXIS_NUMBER)
            for key, known in self.columns.items():
                if is_telling and known == column and type(known[0]) is type(first):
                    return key
        is_worth_varying = isinstance(first, float) and first != 0
        if len(set(column)) == 1 and not is_worth_varying:
            return literal(first)
        self.columns[name] = column
        return name

    # Layouts

    def _describe_layout(self, name: str) -> None:
        code = self.tensors[name]
        tensor = self.code.tensors[name]
        is_shared = Counter(other.memory for other in self.code.tensors.values())[tensor.memory] > 1
        order = _common_order([shape.code.tensors[name] for shape in self.shapes])
        if order is None:
            columns = self._axis_columns(name, "strides")
            strides = [self._express(column, f"{name}_stride{axis}") for axis, column in enumerate(columns)]
            code.options["strides"] = f"[{', '.join(strides)}]"
            for axis, stride in enumerate(strides):
                self._bind_inner_sizes(name, stride, columns[axis], skipped_axis=axis)
        elif order != sorted(order):
            code.options["order"] = str(order)

        offsets = self._column(name, lambda tensor: tensor.offset)
        if any(offsets):
            code.options["offset"] = self._express(offsets, f"{name}_offset")
        if is_shared:
            code.options["memory"] = literal(tensor.memory)
            for other in self.tensors:
                if other != name and self.code.tensors[other].memory == tensor.memory:
                    distances = self._column(other, lambda tensor: tensor.offset)
                    self._bind_beyond(other, code.options.get("offset", ""), offsets, distances)

    def _express(self, column: Column, suggestion: str) -> str:
        """Writes a stride or an offset as a number times some sizes, or else as a key of its own."""
        varying = [key for key in self._sizes if self._varies(key)]
        for count in range(MAX_STRIDE_FACTORS + 1):
            for factors in combinations(varying, count):
                products = [
                    math.prod(row) for row in zip([1] * len(column), *map(self._integers, factors), strict=True)
                ]
                ratio = int(column[0]) // max(products[0], 1)
                if column == tuple(ratio * product for product in products):
                    return " * ".join(factors if ratio == 1 and factors else [str(ratio), *factors])
        return self._key(column, suggestion)

    def _bind_inner_sizes(self, name: str, code: str, steps: Column, skipped_axis: int | None = None) -> None:
        """Fixes a tensor's sizes that must fit within a step through memory, unless its `code` follows them."""
        for shape, step in zip(self.shapes, steps, strict=True):
            tensor = shape.code.tensors[name]
            if skipped_axis is not None and tensor.sizes[skipped_axis] == 1:
                continue
            for axis, key in enumerate(self.tensors[name].sizes):
                if axis != skipped_axis and 0 < tensor.strides[axis] <= int(step) and key not in code.split(" * "):
                    self._bound_by_layout.add(key)

    def _bind_beyond(self, other: str, code: str, offsets: Column, other_offsets: Column) -> None:
        """Fixes the sizes by which `other` would grow into a tensor that starts at `offsets` in the same storage."""
        gaps = tuple(int(own) - int(theirs) for own, theirs in zip(offsets, other_offsets, strict=True))
        self._bind_inner_sizes(other, code, gaps)

    # Which sizes may change

    def _integers(self, key: str) -> list[int]:
        return [int(value) for value in self.columns[key]]

    def _is_integer_key(self, code: str) -> bool:
        return code in self.columns and type(self.columns[code][0]) is int

    def _varies(self, key: str) -> bool:
        return len(set(self.columns[key])) > 1

    def _may_be_odd(self, key: str) -> bool:
        """Says whether callers give a size any value: they gave it an odd one, or it counts the first tensor's rows."""
        if self._varies(key) and any(size % 2 for size in self._integers(key)):
            return True
        name, tensor = next(iter(max(self.shapes, key=lambda shape: shape.size).code.tensors.items()))
        axes = [axis for axis, size in enumerate(tensor.sizes) if size > 1]
        return bool(axes) and key == self.tensors[name].sizes[max(axes, key=lambda axis: tensor.strides[axis])]

    def _is_independent(self, key: str) -> bool:
        """Says whether a size seems to have no bearing on any other number.

        Two axes of one tensor are taken to be independent. Otherwise, a common ratio or difference may be a rule, as
        between the numbers of query heads and key heads.
        """
        if key in self._bound_by_layout:
            return False
        others = [self._integers(other) for other in self._sizes if not self._share_a_tensor(key, other)]
        for name, code in self.scalars.items():
            value = self.code.scalars[name]
            if code not in self.columns and type(value) is int and value > MAX_AXIS_NUMBER:
                others.append([value] * len(self.shapes))
        if self._counts_tokens(key):  # 1 and 128 tokens both divide a layer's width, but only by chance
            others = [other for other in others if len(set(other)) > 1]
        return not any(_seem_related(self._integers(key), other) for other in others)

    def _counts_tokens(self, key: str) -> bool:
        """Says whether a size varies down to 1, and passes on to the result, as the tokens of decoding do."""
        sizes = self._integers(key)
        sampled = [(size, shape.results) for size, shape in zip(sizes, self.shapes, strict=True) if shape.results]
        in_results = [any(size in result for result in results) for size, results in sampled if size > 1]
        return 1 in sizes and bool(in_results) and all(in_results)

    def _share_a_tensor(self, first: str, second: str) -> bool:
        if any({first, second} <= set(code.sizes) for code in self.tensors.values()):
            return True
        sampled = [position for position, shape in enumerate(self.shapes) if shape.results]
        for position in sampled:
            pair = {self.columns[first][position], self.columns[second][position]}
            if not any(pair <= set(sizes) for sizes in self.shapes[position].results):
                return False
        return bool(sampled)


def _seem_related(first: list[int], second: list[int]) -> bool:
    pairs = list(zip(first, second, strict=True))
    differences = {one - other for one, other in pairs}
    if len(differences) == 1 and (len(set(pairs)) > 1 or differences <= {-1, 1}):
        return True
    return all(one and other % one == 0 for one, other in pairs) or all(
        other and one % other == 0 for one, other in pairs
    )


def _common_order(tensors: Sequence[TensorArgument]) -> list[int] | None:
    """Returns the order of the axes in memory, if all these tensors are dense in one and the same order."""
    largest = max(tensors, key=lambda tensor: (sum(size > 1 for size in tensor.sizes), tensor.size))
    axes = range(len(largest.sizes))
    order = sorted(axes, key=lambda axis: (-largest.strides[axis], -largest.sizes[axis]))
    if all(_is_dense(tensor, list(axes), exactly=True) for tensor in tensors):
        return list(axes)
    for candidate in (order, list(axes)):
        if all(_is_dense(tensor, candidate, exactly=False) for tensor in tensors):
            return candidate
    return None


def _is_dense(tensor: TensorArgument, order: list[int], *, exactly: bool) -> bool:
    """Says whether a tensor has no gaps in this order. The stride of an axis of size 1 counts only if `exactly`."""
    step = 1
    for axis in reversed(order):
        if tensor.strides[axis] != step and (exactly or tensor.sizes[axis] > 1):
            return False
        step *= max(tensor.sizes[axis], 1)
    return True
