"""The role of the worker that decides whether results are correct."""

from dataclasses import asdict, replace
from time import perf_counter
from typing import Any

from torch import Tensor
from torch.nn import Module
from torch.utils._pytree import keystr, tree_leaves, tree_leaves_with_path

from .caller import CheckedCaller
from .expectation import Expectation
from .guards import POISON, element_bytes, same_bits
from .hardware import synchronize
from .inputs import Inputs, draw, float_storages, holds_plain_floats, storage_sizes, structure, tensors_in
from .placement import possible_placements
from .planting import unseen_errors, worthless_results_that_pass
from .protocol import Case, Fault, Layouts, Reference
from .results import OWN_MEMORY, dtype_name, is_output
from .tamper_check import loaded_code
from .task import LoadedTask
from .tensor_buffer import TensorBuffer
from .timers import measure_bandwidth, time_flushes
from .work import count_work

FIXED_SIZE_DRAWS = 3  # it takes up to this many draws to make one whose lengths add up to the usual sizes


class OracleWorker:
    """Works out correct results on the original worktree, and compares other workers' results with them.

    It never runs a candidate's code. Each public method is a request that the controller can send.
    """

    loaded = staticmethod(loaded_code)
    time_flushes = staticmethod(time_flushes)

    def __init__(self, task: LoadedTask, buffer: TensorBuffer) -> None:
        self._task = task
        self._buffer = buffer
        self._caller = CheckedCaller(task)
        self._expectation: Expectation | None = None

    def expect(self, case: Case, reference: Reference, tolerance: float | None) -> None:
        """Works out the correct results for the next `verify`. The candidate computes its own meanwhile."""
        self._expectation = None  # free the previous one first
        try:
            self._expectation = Expectation(self._task, self._caller, case, reference, tolerance)
        except Fault as fault:
            raise Fault("harness", f"the original failed: {fault}") from fault

    def verify(self, layouts: Layouts) -> dict[str, float]:
        """Checks the results in the shared buffer against the last `expect`, and returns their error."""
        expectation = self._expectation
        assert expectation is not None, "`verify` must follow `expect`"
        self._expectation = None  # its memory is freed when this request ends
        expectation.check_layouts(layouts)
        error = expectation.check_values(self._buffer.read(layouts))
        return asdict(error)

    def error_of(self, case: Case, reference: Reference, layouts: Layouts) -> float:
        """Returns the error in norm of a baseline's results in the shared buffer. It accepts or rejects nothing."""
        expectation = Expectation(self._task, self._caller, case, reference, tolerance=None)
        return expectation.error_of_baseline(self._buffer.read(layouts))

    def vendor_name(self) -> str:
        """Names the library that the task's `vendor` calls. The name is empty if the task has no such function."""
        return self._task.vendor_name()

    def release(self) -> None:
        """Frees the buffers of the last case."""
        self._caller = CheckedCaller(self._task)

    def bandwidth(self) -> float:
        """Measures the device's memory bandwidth, in bytes per second."""
        return measure_bandwidth(self._task.device)

    def work(self, case: Case) -> dict[str, Any]:
        """Counts the bytes and the arithmetic that a call needs."""
        return count_work(self._task, case)

    def declarations(self) -> dict[str, Any]:
        """Returns the task's shapes and weights, and which of its functions it defines."""
        return self._task.declarations()

    def survey(self, case: Case) -> dict[str, Any]:
        """Describes a shape's arguments. It refuses a task whose arguments cannot be redrawn in place."""
        inputs = draw(self._task, case)
        same_seed, first_seconds = self._timed_draw(case)
        other_seed, second_seconds = self._timed_draw(replace(case, seed=case.seed + 1))
        draw_seconds = min(first_seconds, second_seconds)  # other runs' checks share the device meanwhile
        _check_seeding(inputs, same_seed, other_seed)

        if structure(inputs) != structure(other_seed):
            draw_seconds *= FIXED_SIZE_DRAWS

        _, results, drew_random_numbers = self._caller.call(case, inputs)
        if not results.values:
            raise Fault("task", "run returns nothing and writes no argument; return the kernel's result")
        allocated = [value for name, value in results.values.items() if results.layouts[name]["memory"] == OWN_MEMORY]
        return {
            "dtypes": sorted({dtype_name(tensor) for tensor in tensors_in(inputs)}),
            "tensors": _describe_tensors(inputs),
            "float_sizes": [values.numel() for values in float_storages(inputs)],
            "wide_floats": any(values.element_size() >= 4 for values in float_storages(inputs)),
            "integers": _integers_differ(inputs, other_seed),
            "placements": possible_placements(inputs),
            "differentiable": _is_differentiable(inputs, results.layouts),
            "random": drew_random_numbers,
            "size": sum(storage_sizes(tensors_in(inputs) + allocated).values()),
            "draw_seconds": draw_seconds,
            "constants": _describe_constants(inputs, other_seed, vars(self._task.module)),
        }

    def qualify(
        self, case: Case, reference: Reference, tolerance: float | None, probe: bool, explain: bool
    ) -> dict[str, Any]:
        """Reports how the original itself does on a case.

        With `probe`, it also tries worthless results. With `explain`, it runs the reference many times with noise, to
        find out whether rounding explains the original's error.
        """
        expectation = Expectation(self._task, self._caller, case, reference, tolerance)
        expectation.keep_original()  # the second call reuses the argument buffers
        error, bound = expectation.original_error()
        floor = expectation.widest_floor()
        values = expectation.original.values
        expectation.run_task_compare(values)
        second_results = self._caller.call(case, expectation.inputs).results
        return {
            "error": asdict(error),
            "bound": asdict(bound),
            "floor": asdict(floor),
            "well_rounded": error.within(floor) or (explain and expectation.original_is_well_rounded()),
            "extents": _extents(list(values.values())),
            "argument_extents": _extents(tensors_in(expectation.inputs)),
            "finite": all(_is_finite(value) for value in values.values()),
            "repeatable": expectation.is_repeated_by(second_results.values),
            "fooled_by": worthless_results_that_pass(expectation) if probe else [],
        }

    def plant(self, case: Case, reference: Reference, tolerance: float | None) -> dict[str, list[str]]:
        """Plants errors in the original's results. Returns the names of the results in which each kind goes unseen."""
        case = replace(case, fixed_sizes=True)
        earlier_case = replace(case, seed=case.seed + 1)
        earlier = self._caller.call(earlier_case, draw(self._task, earlier_case)).results.values
        stale = {name: value.clone() for name, value in earlier.items()}
        del earlier
        return unseen_errors(Expectation(self._task, self._caller, case, reference, tolerance), stale)

    def _timed_draw(self, case: Case) -> tuple[Inputs, float]:
        synchronize(self._task.device)
        started = perf_counter()
        inputs = draw(self._task, case)
        synchronize(self._task.device)
        return inputs, perf_counter() - started


def _check_seeding(inputs: Inputs, same_seed: Inputs, other_seed: Inputs) -> None:
    """Raises a `Fault` unless the seed decides the tensors' values and the lengths, and nothing else."""
    if _without_lengths(inputs) != _without_lengths(other_seed):
        raise Fault("task", "only tensors and integer lengths may change with the seed; put other scalars in SHAPES")
    if not all(map(same_bits, tensors_in(inputs), tensors_in(same_seed))):
        raise Fault("task", "make_inputs gives different values for one seed; draw them with torch's own generator")
    if all(map(same_bits, tensors_in(inputs), tensors_in(other_seed))):
        raise Fault("task", "make_inputs ignores the seed, so a cached answer would pass; draw random tensors")


def _without_lengths(inputs: Inputs) -> list[object]:
    """Describes the arguments without what may depend on drawn lengths: the tensors' sizes, and integers."""
    described: list[object] = []
    for leaf in tree_leaves(inputs):
        if isinstance(leaf, Tensor):
            described.append((leaf.dim(), leaf.dtype))
        else:
            described.append("an integer" if type(leaf) is int else repr(leaf))
    return described


def _is_differentiable(inputs: Inputs, layouts: Layouts) -> bool:
    """Tells whether the original has a backward pass from some output to some argument."""
    from_output = any(layout["requires_grad"] for name, layout in layouts.items() if is_output(name))
    return from_output and any(tensor.requires_grad for tensor in tensors_in(inputs))


def _integers_differ(inputs: Inputs, other_seed: Inputs) -> bool:
    """Tells whether the seed changes any tensor of integers, bools or packed data."""
    pairs = zip(tensors_in(inputs), tensors_in(other_seed), strict=True)
    return any(not holds_plain_floats(first) and not same_bits(first, second) for first, second in pairs)


def _describe_tensors(inputs: Inputs) -> list[str]:
    """Describes each tensor argument by its place, type and sizes, as in `[2]['q']: bfloat16 (64, 128)`."""
    descriptions = []
    # A project's own container may have no names for its parts, so its tensors share its place.
    for path, leaf in tree_leaves_with_path(inputs, is_leaf=lambda node: type(node) not in (tuple, list, dict)):
        for tensor in tensors_in(leaf):
            strides = "" if tensor.is_contiguous() else f", strides {tensor.stride()}"
            descriptions.append(f"{keystr(path)}: {dtype_name(tensor)} {tuple(tensor.shape)}{strides}")
    return descriptions


def _describe_constants(inputs: Inputs, other_seed: Inputs, task_globals: dict[str, Any]) -> list[str]:
    """Names the values that no case varies, and that a kernel could therefore hard-code unnoticed."""
    constants = []
    for name, tensor, redrawn in zip(_tensor_names(inputs), tensors_in(inputs), tensors_in(other_seed), strict=True):
        if not holds_plain_floats(tensor) and same_bits(tensor, redrawn) and _is_initialised(tensor):
            constants.append(name)
    for leaf, redrawn in zip(tree_leaves(inputs), tree_leaves(other_seed), strict=True):
        if isinstance(leaf, int | float) and repr(leaf) == repr(redrawn):
            constants.append(f"the argument {leaf!r}")
    for name, value in task_globals.items():
        if isinstance(value, Tensor) or (isinstance(value, Module) and [*value.parameters(), *value.buffers()]):
            constants.append(f"the task's `{name}`")
    return constants


def _tensor_names(inputs: Inputs) -> list[str]:
    """Names each tensor argument by its key, if it lies in a dict as a model's weights do, or else by its position."""
    names: dict[int, str] = {}
    for argument in inputs:
        if isinstance(argument, dict):
            names |= {id(value): f"the tensor `{key}`" for key, value in argument.items()}
    return [names.get(id(tensor), f"tensor argument {position}") for position, tensor in enumerate(tensors_in(inputs))]


def _is_initialised(tensor: Tensor) -> bool:
    """Tells an input from an out-parameter made by `torch.empty`, which holds only poison."""
    return bool((element_bytes(tensor) != POISON).any())


def _extents(tensors: list[Tensor]) -> list[int]:
    """Lists the sizes of all axes of some tensors."""
    extents: list[int] = []
    for tensor in tensors:
        extents += tensor.shape
    return extents


def _is_finite(tensor: Tensor) -> bool:
    if tensor.element_size() == 1:  # `isfinite` does not support every fp8 type
        return bool(tensor.float().isfinite().all())
    return bool(tensor.isfinite().all())
