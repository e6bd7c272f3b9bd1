"""What was measured of a program, and how that is read from the journals of its processes."""

from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from ratchet.memory.errors import RatchetError
from ratchet.tools.capture.events import read_events

from .costs import ProgramCosts, Stack, add_timeline
from .roofline import CopyRoofline
from .steady import SampledSlice, add_up, steady_samples
from .timeline import DeviceSpan, HostSpan, Timeline
from .trace_file import read_timeline


@dataclass(frozen=True)
class InspectedCall:
    """What was seen of one call of a function."""

    shape: str
    size: int
    """The bytes of its arguments and results."""
    obstacle: str | None
    """Why capture would leave it out."""


@dataclass
class ProfileEvidence:
    """All that was measured of a program. A saved trace gives only `costs`."""

    costs: ProgramCosts = field(default_factory=ProgramCosts)
    samples: dict[Stack, float] | None = None
    """The steady seconds of each stack."""
    has_steady_state: bool = True
    """If it has none, `samples` has all the time outside imports and loading."""
    repeated: set[str] = field(default_factory=set)
    """The functions of which more than one call was sampled."""
    calls: dict[str, list[InspectedCall]] = field(default_factory=dict)
    python: str | None = None
    """The interpreter of a process that was traced."""
    roofline: CopyRoofline | None = None
    problems: list[str] = field(default_factory=list)


def read_evidence(journals: Path) -> ProfileEvidence:
    """Gathers what all the processes of a profiled command have recorded in a folder."""
    evidence = ProfileEvidence()
    processes = []
    windows = []
    for journal in sorted(journals.glob("*.jsonl")):
        slices = []
        for event in read_events(journal):
            match event["event"]:
                case "steady" | "unsteady":
                    stacks = {tuple(stack): seconds for stack, seconds in event["stacks"]}
                    slices.append(SampledSlice(event["event"] == "steady", stacks))
                case "repeated":
                    evidence.repeated.add(event["function"])
                case "call":
                    call = InspectedCall(event["shape"], event["size"], event["obstacle"])
                    evidence.calls.setdefault(event["function"], []).append(call)
                case "window":
                    windows.append(event)
                    evidence.python = event["python"]
                case "problem":
                    evidence.problems.append(event["text"])
        processes.append(slices)

    steady = steady_samples(processes)
    evidence.has_steady_state = bool(steady)
    evidence.samples = steady or add_up(chain.from_iterable(processes))
    evidence.costs = _add_up_windows(windows, journals)
    return evidence


def _add_up_windows(windows: list[dict[str, Any]], journals: Path) -> ProgramCosts:
    """Adds up the traces in which a GPU ran, or all of them if there is no such trace."""
    on_cpu = ProgramCosts()
    on_gpu = ProgramCosts(on_gpu=True)
    for window in windows:
        try:
            timeline = read_timeline(journals / window["file"])
        except RatchetError:  # its thread did nothing, or the disk was full, which is reported already
            continue
        costs = on_gpu if timeline.devices else on_cpu
        idle_before = costs.idle
        add_timeline(timeline, costs)
        counted_idle = costs.idle - idle_before
        if counted_idle:
            costs.idle -= _idle_from_tracing(timeline, counted_idle, 1e6 * window["overhead"])
    return on_gpu if on_gpu.stacks else on_cpu


def _idle_from_tracing(timeline: Timeline, counted_idle: float, overhead: float) -> float:
    """Estimates how much of a GPU's counted idle time it spent waiting for the tracing itself, in microseconds.

    The overhead is spread over all of its idle time, including the long pauses and partial calls that do not count.
    """
    kernels = list(chain.from_iterable(timeline.devices.values()))
    spans: list[HostSpan | DeviceSpan] = [*kernels, *chain.from_iterable(timeline.threads.values())]
    duration = max(span.start + span.duration for span in spans) - min(span.start for span in spans)
    busy = sum(kernel.duration for kernel in kernels) / len(timeline.devices)
    all_idle = max(duration - busy, counted_idle / len(timeline.devices))  # kernels may overlap
    return counted_idle * min(overhead / all_idle, 1)
