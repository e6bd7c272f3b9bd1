"""Checks a call's results against the correct ones for its case."""

import math
from collections.abc import Iterator
from functools import cached_property, partial, reduce

import torch

from .caller import CheckedCaller
from .case_results import CaseResults
from .comparison import FEW_ELEMENTS, ResultComparison
from .guards import same_bits
from .inputs import tensors_in
from .protocol import Case, Fault, Layouts, Reference
from .results import Values, is_output
from .sensitivity import Patience, Sensitivity
from .task import LoadedTask
from .tolerance import RelativeError, error_floor, measure_error

EXTRA_DRAWS = 15
MEMORY_FOR_NOISE = 20  # times a call's bytes: a noisy run in fp64, beside the oracle's tensors and the candidate's


class Expectation:
    """What a call must give in one case.

    A candidate's error is measured against the correct results. How large it may be depends on the original's error,
    and on how sensitive the correct results are to rounding.
    """

    def __init__(
        self, task: LoadedTask, caller: CheckedCaller, case: Case, reference: Reference, tolerance: float | None
    ) -> None:
        self._reference = reference
        self._tolerance = tolerance
        self._results = CaseResults(task, caller, case, reference)
        self.inputs = self._results.inputs
        self.original = self._results.original

    def keep_original(self) -> None:
        """Copies the original's results, so that they survive another call in the same buffers. Call it first."""
        copies = {name: value.clone() for name, value in self.original.values.items()}
        for name, value in self.original.values.items():
            if self._results.expected[name] is value:
                self._results.expected[name] = copies[name]
        self.original.values = copies

    def check_layouts(self, layouts: Layouts) -> None:
        """Raises a `Fault` unless a call has the same results as the original, laid out in the same way."""
        self._check_names(layouts)
        has_usual_strides = self._results.case.placement == "as_drawn"
        for name, layout in layouts.items():
            for key, expected in self.original.layouts[name].items():
                if layout[key] == expected:
                    continue
                if key == "contiguous" and not (expected and has_usual_strides):
                    continue  # a result may be contiguous where the original's is not, or follow a strided argument
                if key == "shape" and not self._results.is_visible:
                    raise Fault("incorrect", f"{name}: {key} is wrong")
                raise Fault("incorrect", f"{name}: {key} is {layout[key]}, not {expected}")

    def check_values(self, values: Values) -> RelativeError:
        """Returns the largest error in `values`, or raises a `Fault` if they are wrong.

        Only a visible case's error is ever reported, so a hidden result that equals the original's is not measured.
        """
        if not self._equals_original(values):
            self.run_task_compare(values)
        elif not self._results.is_visible:
            return RelativeError()
        actual = self._results.comparable(values)
        worst = RelativeError()
        for name, comparison in self._comparisons.items():
            error = comparison.error_of(actual[name])
            flaw = comparison.find_flaw(actual[name], error, reveal=self._results.is_visible)
            if flaw:
                raise Fault("incorrect", f"{name} {flaw}")
            if math.isfinite(error.element):  # otherwise it is the outcome of a near tie, which is no error
                worst = worst.joined(error)
        return worst

    def error_of_baseline(self, values: Values) -> float:
        """Returns the largest error in norm among a baseline's results, up to 1 for results that are wholly wrong.

        As with a reference, what it returns is matched in order if it is not named as the original's results are.
        """
        originals = self.original.values
        primary_names = self._results.primary_names
        outputs = {name: value for name, value in values.items() if is_output(name)}
        if outputs and outputs.keys() != set(primary_names):
            values = dict(zip(primary_names, outputs.values(), strict=True))
        given = {name: values[name].to(originals[name].dtype).reshape(originals[name].shape) for name in primary_names}
        # Nothing is comparable if the task has its own `compare`, which gives no figure.
        actual = self._results.comparable(originals | given) or given
        expected = self._results.comparable(self._results.expected) or self._results.expected
        errors = [measure_error(value, expected[name]).norm for name, value in actual.items()]
        return max(error if error < 1 else 1.0 for error in errors)

    def accepts(self, values: Values) -> bool:
        """Tells whether `check_values` would pass."""
        try:
            self.check_values(values)
        except Fault as fault:
            if fault.kind != "incorrect":
                raise
            return False
        return True

    def is_repeated_by(self, values: Values) -> bool:
        """Tells whether the results of a second call of the original agree with those of the first."""
        if values.keys() != self.original.values.keys():
            return False
        if any(value.shape != self.original.values[name].shape for name, value in values.items()):
            return False
        if self._reference == "original":
            # Its own randomness would pass for sensitivity, and then excuse any result.
            actual = self._results.comparable(values)
            if not all(each.is_close_without_noise(actual[name]) for name, each in self._comparisons.items()):
                return False
        return self.accepts(values)

    def run_task_compare(self, values: Values) -> None:
        """Raises a `Fault` if the task has a `compare`, and that refuses `values`."""
        self._results.run_task_compare(values)

    def original_error(self) -> tuple[RelativeError, RelativeError]:
        """Returns the original's largest error, and the widest bound that follows from it."""
        worst = RelativeError()
        widest_bound = RelativeError()
        for comparison in self._comparisons.values():
            error, bound = comparison.original_error()
            worst = worst.joined(error)
            widest_bound = widest_bound.joined(bound)
        return worst, widest_bound

    def original_is_well_rounded(self) -> bool:
        """Tells whether rounding in fp32 explains the original's error in every result, however large that is."""
        return all(comparison.original_is_well_rounded() for comparison in self._comparisons.values())

    def distinct_names(self) -> list[str]:
        """Names the results, without the written arguments that are also returned."""
        duplicates = self._results.arguments_in_primary_results() - set(self._results.primary_names)
        return [name for name in self.original.values if name not in duplicates]

    def widest_floor(self) -> RelativeError:
        """Returns the error that is always allowed in the narrowest type among the results."""
        floors = [error_floor(value, self._tolerance) for value in self.original.values.values()]
        return reduce(RelativeError.joined, floors, RelativeError())

    @cached_property
    def _comparisons(self) -> dict[str, ResultComparison]:
        return _comparisons_for(self._results, self._tolerance, Patience(has_memory=_has_memory(self._results)))

    def _equals_original(self, values: Values) -> bool:
        return all(same_bits(values[name], original) for name, original in self.original.values.items())

    def _check_names(self, layouts: Layouts) -> None:
        differing = layouts.keys() ^ self.original.layouts.keys()
        if not differing:
            return
        name = min(differing)
        if is_output(name):
            given = _list_outputs(layouts)
            expected = _list_outputs(self.original.layouts)
            raise Fault("incorrect", f"run returns {given}, not {expected}")
        if name in layouts:
            raise Fault("incorrect", f"tensor {name} changed, but the original leaves it alone")
        raise Fault("incorrect", f"tensor {name} was not written")


def _has_memory(results: CaseResults) -> bool:
    tensors = tensors_in((results.inputs, results.original.values))
    if not any(tensor.is_cuda for tensor in tensors):
        return True
    device_bytes = torch.cuda.get_device_properties(torch.cuda.current_device()).total_memory
    return bool(MEMORY_FOR_NOISE * sum(tensor.nbytes for tensor in tensors) <= device_bytes)


def _comparisons_for(results: CaseResults, tolerance: float | None, patience: Patience) -> dict[str, ResultComparison]:
    """Makes a comparison for each result. None refers back to its `Expectation`, whose memory is thus freed at once."""
    original = results.comparable(results.original.values)
    expected = results.comparable(results.expected)
    sensitivity = Sensitivity(expected, results.disturbed, patience)
    return {
        name: ResultComparison(
            name=name,
            original=original[name],
            expected=expected[name],
            tolerance=tolerance,
            sensitivity=sensitivity,
            narrow_epsilon=results.narrow_epsilon,
            redraw=partial(_redrawn_comparisons, results, tolerance, patience, name),
        )
        for name in expected
    }


def _redrawn_comparisons(
    results: CaseResults, tolerance: float | None, patience: Patience, name: str
) -> Iterator[ResultComparison]:
    """Yields the comparison of one result for further draws, but not for one on which the original fails."""
    results_are_tiny = all(value.numel() < FEW_ELEMENTS for value in results.original.values.values())
    if not patience.has_memory and not results_are_tiny:  # tiny results cannot be judged without further draws
        return
    for number in patience.runs(0, EXTRA_DRAWS):
        try:
            comparisons = _comparisons_for(results.redrawn(number + 1), tolerance, patience)
        except Fault as fault:
            if fault.kind == "harness":
                raise
            continue
        if name in comparisons and comparisons[name].original.numel():
            yield comparisons[name]
        del comparisons  # or two draws would need memory at once


def _list_outputs(layouts: Layouts) -> str:
    return ", ".join(name for name in layouts if is_output(name)) or "None"
