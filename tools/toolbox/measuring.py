"""Tools that run the draft. Nothing that they measure counts toward a verdict."""

from typing import Annotated

from pydantic import Field

from ratchet.memory.records import Timing
from ratchet.tools.common.timing_text import per_shape, ratio
from ratchet.tools.evaluator.diagnose import PROFILER_NAMES
from ratchet.tools.evaluator.interface import ProfileRequest
from ratchet.tools.judge.acceptance import LATENCY_FLOOR, SHAPE_FLOOR, regressed
from ratchet.tools.profile.comparison import compare
from ratchet.tools.profile.rocprof_compute.rules import Block
from ratchet.tools.tuning.tuner import Tuning

from .context import ToolContext
from .tool import Arguments

NO_KNOBS = "No knob was found. A knob is a name bound to an integer literal, as in `#define TILE 64` or `BLOCK = 64`."
PROMISING = "Promising: check the hidden cases with run_op_test, then submit."
PRINTED_ERROR = (
    "The draft printed a compiler's error and went on, so a fallback may have run in place of your code. "
    "To see the error, call the draft in a script, or let the error be raised."
)


def run_op_test(context: ToolContext, arguments: Arguments) -> str:
    """Builds the draft, and runs the judge's correctness checks, hidden ones included, and the project's own test."""
    info = context.evaluator.info
    result = context.evaluator.check(context.draft)
    if not info.checks_outputs:
        return "Passed the project's test."
    op_test = ", and the op test" if context.repository.target.config.test else ""
    passed = f"Passed the checks on visible and hidden cases{op_test}."
    limits = f"original: {info.original_error.element:.2g}; allowed: {info.allowed_error.element:.2g}"
    lines = [f"{passed} Largest relative error on the visible cases: {result.error.element:.2g} ({limits})."]
    lines += [f"The reviewer would be warned, so fix this too. {warning}" for warning in result.warnings]
    if result.printed_error:
        lines.insert(0, PRINTED_ERROR)
    return "\n".join(lines)


def bench(context: ToolContext, arguments: Arguments) -> str:
    """Builds the draft, checks it on the visible shapes, and times it against the incumbent on each."""
    screening = context.evaluator.screen(context.base, context.draft)
    timing = screening.timing
    title = "Incumbent -> draft, per call, in one pair of processes (the intervals leave out how pairs differ):"
    doubt = _doubt_about(context, timing)
    if not doubt:
        context.promising[context.draft] = timing.speedup
    overall = f"Overall {ratio(timing.speedup, timing.interval)}. {doubt or PROMISING}"
    lines = [title, per_shape(timing), overall]
    if screening.printed_error:
        lines.insert(0, PRINTED_ERROR)
    return "\n".join(lines)


def _doubt_about(context: ToolContext, timing: Timing) -> str | None:
    """Tells the proposer why the judge would probably reject a draft with this timing, if it would."""
    needed_speedup = 1 + context.evaluator.info.detectable_gain
    if not context.diff():
        return "The draft is still the incumbent, so any difference here is noise."
    if regressed(timing):
        return f"A shape below {SHAPE_FLOOR}x gets a patch rejected: fix that shape, or branch on size."
    if timing.latency_speedup < LATENCY_FLOOR:
        seen = ratio(timing.latency_speedup, timing.latency_interval)
        return (
            f"With the host's work counted, an eager call gets {seen}. "
            f"A patch is rejected if that whole interval lies below {LATENCY_FLOOR:g}x, so cut the host's work."
        )
    if timing.speedup < needed_speedup:
        return f"Under about {needed_speedup:.3f}x, the judge may not tell a gain from noise here, but you can try."
    return None


class Profile(Arguments):
    shape: int | None = Field(None, ge=0)
    """Which shape, counted from 0. By default, the one with the most to gain, by its weight and its floor."""
    kernel: str = ""
    """A part of the name of the kernel to diagnose. By default, the costliest kernel."""
    launch: int | None = Field(None, ge=0)
    """Which launch of that kernel, counted from 0, if a call makes several."""
    profiler: str | None = Field(None, json_schema_extra={"enum": list(PROFILER_NAMES)})
    """By default, the best that is installed. torch is the quickest; thread-trace ranks instructions on an AMD GPU."""
    blocks: list[Block] = Field(default_factory=list)
    """For rocprof-compute: collect only these blocks' counters, which is quicker."""
    compare: bool = False
    """Also say what changed since the incumbent."""


def profile(context: ToolContext, arguments: Profile) -> str:
    """Diagnoses the draft on one shape: what limits it, the numbers behind that, the shape's floor, the time of each
    launch in a call, and an experiment that would confirm it."""
    evaluator = context.evaluator
    shape_count = len(evaluator.info.shapes)
    if arguments.shape is not None and arguments.shape >= shape_count:
        return f"`shape` must be from 0 to {shape_count - 1}."
    if arguments.profiler not in (None, *PROFILER_NAMES):
        return f"`profiler` must be one of {', '.join(PROFILER_NAMES)}."

    request = ProfileRequest(
        shape=arguments.shape,
        kernel=arguments.kernel,
        launch=arguments.launch,
        profiler=arguments.profiler,
        blocks=list(arguments.blocks),
    )
    analysis = evaluator.profile(context.base, context.draft, request)
    if arguments.compare:
        before = evaluator.profile(context.base, context.base.commit, request)
        analysis = compare(before, analysis)
    return str(analysis.diagnosis)


class Tune(Arguments):
    knobs: dict[str, Annotated[list[int], Field(min_length=1)]] = Field(default_factory=dict)
    """Only these names, with the values to try, as in {"BLOCK": [64, 128]}. By default, every knob that is found."""
    trials: int = Field(20, ge=1, le=100)
    """The most settings to measure, besides the draft as it is."""


def tune(context: ToolContext, arguments: Tune) -> str:
    """Searches integer constants in the draft, and leaves the fastest correct setting in it. Once no single setting is
    better, it tries picking knobs by shape. A knob is a name bound to an integer literal (`#define TILE 64`,
    `constexpr int N = 4`, `BLOCK = 64`, `num_warps=4`), or a launch option that a Triton kernel is not yet given.
    Naming knobs and values saves trials. To compare versions of the code, branch on a constant, and name it."""
    tuner = context.tuner
    found = tuner.knobs(context.draft, arguments.knobs or context.repository.target.config.knobs)
    missing = arguments.knobs.keys() - {knob.name for knob in found}
    if missing:
        names = ", ".join(knob.name for knob in found) or "none"
        return f"No integer literal is bound to {', '.join(sorted(missing))}. The knobs found are: {names}."
    knobs = [knob for knob in found if knob.declared] if arguments.knobs else found
    if not knobs:
        context.tuning = None
        return NO_KNOBS

    tuning = tuner.tune(context.base, context.draft, knobs, arguments.trials)
    context.tuning = tuning
    context.draft = tuning.commit
    lines = ["Speedups over the incumbent:", *tuning.trials]
    if tuning.timing:
        lines.append(f"The draft now has {tuning.changes}, and passes the checks. Timed again:")
        lines.append(per_shape(tuning.timing))
    else:
        lines.append(_why_unchanged(tuning, tuner.margin))
    if not tuning.exhausted:
        lines.append("The trials ran out; calling again continues the search.")
    return "\n".join(lines)


def _why_unchanged(tuning: Tuning, margin: float) -> str:
    """Explains a search that left the draft as it was."""
    lines = []
    if tuning.failed_winners:
        lines.append(f"Faster, but failed a check: {'; '.join(tuning.failed_winners)}. So the draft is unchanged.")
    if tuning.base_failure:
        failure = tuning.base_failure
        lines.append(f"The draft itself fails ({failure.reason}), so fix that and tune again: {failure.detail}")
    elif tuning.failed_winners:
        label, failure = next(iter(tuning.failed_winners.items()))
        lines.append(f"{label} fails ({failure.reason}): {failure.detail}")
    return "\n".join(lines) or f"No setting beat the draft by {margin:.1%} in two timings, so the draft is unchanged."
