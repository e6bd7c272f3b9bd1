"""Puts verdicts and preflight's findings into words. Nothing here decides anything."""

from collections import Counter

from ratchet.memory.records import Hardware, Reason, Timing, describe_shape
from ratchet.tools.common.timing_text import by_shape, ratio

from . import acceptance
from .plan import Plan
from .statistics import gain_is_significant

REFERENCE_NAMES = {"fp64": "the reference in fp64", "native": "the reference", "original": "the original"}
UNEVEN_RATIO = 1.5  # of the speedup by medians to the speedup by total time


def explain_verdict(reason: Reason, timing: Timing, min_gain: float) -> str:
    """Says what was measured and, for a rejection, which part of the acceptance rule it failed."""
    if timing.pairs == 1:
        finding = "slower" if timing.interval[1] < acceptance.SHAPE_FLOOR else "no gain worth confirming"
        return f"{finding} in screening, {by_shape(timing)}"

    overall = f"{ratio(timing.speedup, timing.interval)} over {timing.pairs} fresh process pairs"
    if reason == "faster":
        return f"{overall}, {by_shape(timing)}"
    if acceptance.stalls(timing, min_gain):
        return f"{overall} in the median, but some calls stall, and by total time it is {timing.total_speedup:.3f}x"
    if reason == "regression" and acceptance.latency_regressed(timing):
        latency = ratio(timing.latency_speedup, timing.latency_interval)
        return f"{overall}, but an eager caller waits longer: {latency}. Cut the work that the host does per call"

    proved = timing.interval[0] > 1 + min_gain
    unsettled = acceptance.unsettled(timing)
    a_shape_decided = reason == "regression" or (proved and reason != "not_faster")
    if unsettled and a_shape_decided:
        worst = min(unsettled, key=lambda shape: shape.interval[1])
        loss = f"{describe_shape(worst.shape)} runs at {ratio(worst.speedup, worst.interval)}"
        return f"{overall}, but {loss}, and no shape may lose over {1 - acceptance.SHAPE_FLOOR:.0%}"
    if proved and not gain_is_significant(timing):
        return f"{overall}, {by_shape(timing)}; that could still be chance, since the 99.9% interval includes 1"
    if proved:  # a table's rows need more evidence, the more there are
        return f"{overall}, {by_shape(timing)}; at this level of noise, that could still be chance"
    return f"{overall}, {by_shape(timing)}; the interval must lie above {1 + min_gain:g}"


def timing_warnings(timing: Timing, sizes: list[int], bandwidth: float | None) -> list[str]:
    """Lists what a reviewer should look at in a timing. `sizes` are in bytes, and `bandwidth` in bytes per second."""
    warnings = _roofline_warnings(timing, sizes, bandwidth) if bandwidth else []
    if timing.total_speedup < timing.speedup / UNEVEN_RATIO:
        warnings.append(f"Some calls stall: by total time, the speedup is only {timing.total_speedup:.3f}x.")
    if timing.latency_speedup < acceptance.LATENCY_FLOOR:
        warnings.append(f"An eager caller may wait longer: {ratio(timing.latency_speedup, timing.latency_interval)}.")
    return warnings


def describe_plan(plan: Plan, hardware: Hardware, detectable_gain: float) -> list[str]:
    """Tells the user what preflight found, one finding to a line."""
    lines = [f"{hardware.name}, {plan.clock} clock: gains from about {detectable_gain:.1%} can be proved."]
    if plan.is_sample:
        lines.append(f"Each row is checked against {REFERENCE_NAMES[plan.reference]}.")
    elif plan.checks:
        counts = f"{len(plan.shapes)} visible and {len(plan.hidden_checks)} hidden cases"
        lines.append(f"{counts} are checked against {REFERENCE_NAMES[plan.reference]}.")
    if plan.constants:
        lines.append(f"Never varied, so a patch could hard-code it: {'; '.join(plan.constants)}.")
    lines += plan.notes
    for case, count in Counter(plan.dropped).items():
        lines.append(f"Not checked {case}." if count == 1 else f"Not checked {case}. That is so for {count} cases.")
    return lines


def _roofline_warnings(timing: Timing, sizes: list[int], bandwidth: float) -> list[str]:
    """Warns of each shape on which the candidate, unlike the incumbent, moves data faster than the device can."""
    warnings = []
    for row, size in zip(timing.shapes, sizes, strict=True):
        candidate_rate = 1e6 * size / row.candidate_us
        incumbent_rate = candidate_rate / row.speedup
        if incumbent_rate <= acceptance.ROOFLINE_SLACK * bandwidth < candidate_rate:
            warnings.append(
                f"Beyond the roofline at {describe_shape(row.shape)}: its arguments and outputs make "
                f"{candidate_rate / 1e9:.0f} GB/s, and this device copies {bandwidth / 1e9:.0f} GB/s."
            )
    return warnings
