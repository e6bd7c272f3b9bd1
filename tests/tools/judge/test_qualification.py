"""Tests when the original's error on a hidden case drops that case, and what finding that out costs."""

import pytest

from ratchet.memory.records import NumericalError
from ratchet.tools.judge.plan import PlannedCheck
from ratchet.tools.judge.qualification import Qualifier
from ratchet.tools.judge.task_facts import OriginalOutcome
from ratchet.tools.worker.protocol import Case

ALLOWED = NumericalError(element=1e-3, norm=1e-3)


def outcome(error, *, well_rounded=False):
    return OriginalOutcome(
        error=NumericalError(element=error, norm=error),
        bound=ALLOWED,
        floor=NumericalError(element=1e-5, norm=1e-5),
        well_rounded=well_rounded,
        argument_extents=[8],
        extents=[8],
        finite=True,
        repeatable=True,
        fooled_by=[],
    )


@pytest.mark.parametrize(
    ("error", "rounding_explains_it", "is_kept", "explanations"),
    [(2e-3, False, True, 0), (0.1, True, True, 1), (0.1, False, False, 1)],
)
def test_only_an_error_that_would_drop_a_case_is_explained(error, rounding_explains_it, is_kept, explanations):
    asked = []
    seeds = set()

    def try_original(check, *, explain=False):
        asked.append(explain)
        seeds.add(check.case.seed)
        return outcome(error, well_rounded=explain and rounding_explains_it)

    qualifier = Qualifier(try_original, [outcome(2e-4)])
    qualifier.qualify([PlannedCheck(Case(0, variation="grow"), "with larger values")])
    assert (bool(qualifier.kept), sum(asked)) == (is_kept, explanations)
    assert len(seeds) == 1 and seeds != {0}
    assert qualifier.dropped == ([] if is_kept else ["with larger values: the original is imprecise"])


@pytest.mark.parametrize(("extents", "is_kept"), [([8, 4, 9], False), ([8, 4, 4, 8], True), ([8, 8], True)])
def test_linked_axes_are_compared_only_if_a_shape_has_the_usual_arguments(extents, is_kept):
    """The first and the last axis are the rows. Each layer adds a tensor between them."""
    odd_rows = PlannedCheck(Case(0, resized={"rows": 7}), "odd rows")
    other_layers = PlannedCheck(Case(0, resized={"layers": 2}), "other layers")

    def with_extents(argument_extents):
        return outcome(0).model_copy(update={"argument_extents": argument_extents})

    def try_original(check, *, explain=False):
        return with_extents([7, 4, 7] if "rows" in check.case.resized else extents)

    qualifier = Qualifier(try_original, [with_extents([8, 4, 8])])
    qualifier.qualify([odd_rows, other_layers])
    assert qualifier.kept == [odd_rows, other_layers][: 1 + is_kept]
