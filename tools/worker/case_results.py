"""Works out the correct results for one case, by running the original and the task's reference."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

from .caller import CheckedCaller
from .gradients import gradients
from .guards import same_bits
from .inputs import FLOAT_DTYPES, Inputs, draw, tensors_in
from .noise import DisturbedArithmetic, Noise, NoiseSource, TieBreaker, disturb
from .placement import place
from .protocol import Case, Fault, FaultKind, Reference
from .results import Values, argument_name, is_output, named_outputs
from .task import LoadedTask, describe_error, is_out_of_memory
from .tolerance import is_inexact


class CaseResults:
    """The correct results for one case, with the original's own results beside them."""

    def __init__(self, task: LoadedTask, caller: CheckedCaller, case: Case, reference: Reference) -> None:
        self._task = task
        self._reference = reference
        self.case = case
        is_unvaried = case == Case(case.shape, case.seed, fixed_sizes=case.fixed_sizes)
        self.is_visible = is_unvaried and case.shape < len(task.module.SHAPES)
        """Whether messages may reveal sizes and values. A hidden case must stay hidden from the model."""

        # The original may ignore strides, so the correct results come from the arguments as they were drawn.
        self._plain_case = replace(case, placement="as_drawn")
        self._plain_inputs = draw(task, self._plain_case)
        self.inputs = place(self._plain_inputs, case.placement, case.changed)
        self._returned, self.original, _ = caller.call(case, self.inputs)
        names = list(self.original.values)
        self.primary_names = [name for name in names if is_output(name)] or names
        """The results that the task's functions call `outputs`: the returned tensors, or else the written arguments."""

        self.expected = dict(self.original.values)
        if case != self._plain_case:
            self.expected = self._run_original(self._plain_inputs)
            if self.expected.keys() != self.original.values.keys():
                raise Fault("incorrect", "it does not write the same arguments as usual")
        self._written_by_reference: set[str] = set()
        if reference != "original":
            self.expected |= self._first_run_of_reference()

    @property
    def narrow_epsilon(self) -> float:
        """The epsilon of the 16-bit arguments, if the correct results were computed from them as they are. Else 0."""
        if self._reference == "fp64":
            return 0.0
        dtypes = {tensor.dtype for tensor in tensors_in(self.inputs)} & {torch.float16, torch.bfloat16}
        return max((torch.finfo(dtype).eps for dtype in dtypes), default=0.0)

    def redrawn(self, number: int) -> "CaseResults":
        """Returns the results of another draw of the same case."""
        case = replace(self._plain_case, seed=self.case.seed + 2 * number)  # redrawn arguments use the odd offsets
        return CaseResults(self._task, CheckedCaller(self._task), case, self._reference)

    def disturbed(self, noise: Noise, source: NoiseSource, favoured: Tensor | None) -> Values:
        """Returns the comparable results that are correct for slightly different arguments, and other tie-breaks."""
        arguments = draw(self._task, self._plain_case)
        if self._reference != "original":
            arguments = tree_map_only(Tensor, self._copy_for_reference, arguments)
        disturb(arguments, noise, source)
        try:
            with DisturbedArithmetic(noise, source), TieBreaker(noise, source, favoured):
                results = self._run_again(arguments)
        except Fault as fault:
            if fault.kind == "harness":
                raise
            results = {}  # a reference that refuses such arguments excuses nothing

        usable = dict(self.expected)
        for name, value in results.items():
            if name in usable and value.shape == usable[name].shape:
                usable[name] = value
        return self.comparable(usable)

    def _run_again(self, arguments: Inputs) -> Values:
        """Returns the correct results for other arguments, which may be overwritten."""
        if self._reference == "original":
            return self._run_original(arguments)
        returned = self._run_reference(arguments)
        named = {argument_name(position): tensor for position, tensor in enumerate(tensors_in(arguments))}
        written = {name: named[name] for name in self._written_by_reference}
        return self._fitted(written | returned)

    def _run_original(self, inputs: Inputs) -> Values:
        return CheckedCaller(self._task).call(self._plain_case, inputs).results.values

    def _first_run_of_reference(self) -> Values:
        """Runs the task's `reference` on a copy of the inputs, and checks that its results match the original's."""
        arguments = tree_map_only(Tensor, self._copy_for_reference, self._plain_inputs)
        returned = self._run_reference(arguments)
        written = self._arguments_written_by_reference(arguments)
        self._written_by_reference = set(written)
        expected = written | returned
        if not expected:
            raise Fault("task", "reference returns nothing, and writes none of the arguments that run writes")

        for name, value in expected.items():
            original = self.original.values[name]
            if value.shape != original.shape:
                raise Fault("task", f"{name} has shape {list(original.shape)}, but reference gives {list(value.shape)}")
        return self._fitted(expected)

    def _run_reference(self, arguments: Inputs) -> Values:
        """Returns the outputs of the task's `reference`, and any gradients, named as the original's are named."""
        self._task.seed_call(self.case)
        with _without_cudnn() if self._reference == "fp64" else nullcontext():
            returned = named_outputs(self._call_task("reference", *arguments))
        if returned and len(returned) != len(self.primary_names):
            raise Fault("task", f"reference returns {len(returned)} tensors, but run gives {len(self.primary_names)}")
        if returned and returned.keys() != set(self.primary_names):
            # The two nest their results differently, so they are matched in order.
            returned = dict(zip(self.primary_names, returned.values(), strict=True))
        if self.case.variation != "backward":
            return returned

        layouts = self.original.layouts
        detached = {name: value.detach() for name, value in returned.items() if not layouts[name]["requires_grad"]}
        return returned | gradients(returned | detached, arguments, self.case.seed)

    def _fitted(self, results: Values) -> Values:
        return {name: _fitted_to(value.detach(), self.original.values[name]) for name, value in results.items()}

    def _copy_for_reference(self, tensor: Tensor) -> Tensor:
        widen = self._reference == "fp64" and tensor.dtype in FLOAT_DTYPES
        copy = tensor.detach().to(torch.float64 if widen else tensor.dtype, copy=True)
        return copy.requires_grad_(tensor.requires_grad and self.case.variation == "backward")

    def _arguments_written_by_reference(self, arguments: Inputs) -> Values:
        """Returns those of the reference's `arguments` that it has changed, and that the original writes too."""
        written = {}
        pairs = zip(tensors_in(self._plain_inputs), tensors_in(arguments), strict=True)
        for position, (before, after) in enumerate(pairs):
            name = argument_name(position)
            if name in self.original.values and not same_bits(self._copy_for_reference(before), after):
                written[name] = after
        return written

    def comparable(self, values: Values) -> Values:
        """Returns the tensors that the default comparison covers, in the task's canonical form."""
        excluded = {*self.primary_names, *self.arguments_in_primary_results()}
        secondary = {name: value for name, value in values.items() if name not in excluded}
        if self._task.function("compare"):
            return secondary  # the task compares the primary results itself
        if self._task.function("canonical"):
            return named_outputs(self._canonical(values), "canonical output") | secondary
        return {name: values[name] for name in self.primary_names} | secondary

    def arguments_in_primary_results(self) -> set[str]:
        """Names the written arguments that are also primary results, as when a kernel returns its out-parameter."""
        layouts = self.original.layouts
        primary_layouts = [layouts[name] for name in self.primary_names]
        owners = {layout["memory"] for layout in primary_layouts}
        return {name for name in owners if name in layouts and layouts[name] in primary_layouts}

    def run_task_compare(self, values: Values) -> None:
        """Raises a `Fault` if the task has a `compare`, and that returns a message or a false value other than None."""
        if not self._task.function("compare"):
            return
        answer = self._call_task("compare", self._canonical(values), self._canonical(self.expected), self._plain_inputs)
        if answer is None:
            return
        is_message = isinstance(answer, str)
        if is_message or not answer:
            detail = f": {answer}" if is_message and self.is_visible else ""
            raise Fault("incorrect", f"the task's compare refused the outputs{detail}")

    def _canonical(self, values: Values) -> Any:
        """Returns the primary results as the task's `compare` expects them: after its `canonical`, if it has one."""
        outputs = self._nest_like_original(values)
        if self._task.function("canonical"):
            return self._call_task("canonical", outputs, self._plain_inputs)
        return outputs

    def _nest_like_original(self, values: Values) -> Any:
        """Puts the primary results back into the tuples and dicts that the original returned."""
        tensors = [values[name] for name in self.primary_names]
        if not is_output(self.primary_names[0]):  # the kernel works in place
            return tensors[0] if len(tensors) == 1 else tuple(tensors)
        leaves, structure = tree_flatten(self._returned)
        return tree_unflatten([None if leaf is None else tensors.pop(0) for leaf in leaves], structure)

    def _call_task(self, function: str, *arguments: Any) -> Any:
        """Calls the task's `reference`, `canonical` or `compare`."""
        try:
            return getattr(self._task.module, function)(*arguments)
        except Exception as error:
            if is_out_of_memory(error):
                raise Fault("harness", describe_error(error)) from error
            # The other two are given a candidate's results, so their failure counts against the candidate.
            is_reference = function == "reference"
            kind: FaultKind = "task" if is_reference else "incorrect"
            detail = describe_error(error) if is_reference or self.is_visible else type(error).__name__
            raise Fault(kind, f"the task's {function} raised:\n{detail}") from error


@contextmanager
def _without_cudnn() -> Iterator[None]:
    """Makes torch use its own convolutions, which are matrix products. In fp64, cuDNN's can be far slower."""
    was_enabled = torch.backends.cudnn.enabled
    torch.backends.cudnn.enabled = False
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = was_enabled


def _fitted_to(expected: Tensor, original: Tensor) -> Tensor:
    """Gives a reference's result the range of the original's: floats for floats, and infinity where fp16 overflows."""
    if is_inexact(original) and not is_inexact(expected):
        expected = expected.double()
    if original.dtype != torch.float16 or expected.dtype == original.dtype:
        return expected
    rounded = expected.to(original.dtype)
    return torch.where(rounded.isinf(), rounded, expected)
