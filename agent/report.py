"""A run's result in three forms: the closing summary, REPORT.md and report.html."""

import math
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined, select_autoescape

from ratchet.memory.records import describe_shape
from ratchet.tools.judge.explain import ratio

from .run_folder import Run, RunFolder

WIDTH, HEIGHT, MARGIN = 720, 240, 44


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    accepted: bool
    label: str


def headline(run: Run) -> str:
    if not run.wins:
        return "No patch was accepted."
    if run.overall:
        return f"Speedup over the original: {ratio(run.overall.speedup, run.overall.interval)}."
    return f"The accepted steps multiply to {run.speedup:.3f}x; the total has not been measured."


def apply_command(run: Run) -> str:
    keep_cr = " --keep-cr" if any("\r" in win.diff for win in run.wins) else ""
    return f"git am{keep_cr} {shlex.quote(str(run.run_dir / 'patches'))}/*.patch"


def summary(run: Run) -> str:
    counts = (
        f"Run {run.status}: {run.accepted} of {run.iterations} attempts accepted in {run.seconds:.0f} s ({run.usage})."
    )
    lines = [counts, run.note, headline(run), f"Apply the patches: {apply_command(run)}" if run.wins else ""]
    lines += [f"Warning, iteration {win.iteration}: {text}" for win in run.wins for text in win.verdict.warnings]
    return "\n".join([*filter(None, lines), f"Report: {run.run_dir / 'report.html'}"])


def write_reports(folder: RunFolder, run: Run) -> None:
    values = {"run": run, "headline": headline(run), "apply": apply_command(run), **_chart(run)}
    for name in ("REPORT.md", "report.html"):
        folder.write(name, _environment.get_template(f"{name}.j2").render(values))


def _chart(run: Run) -> dict[str, object]:
    """Each timed attempt's speedup over the original, on a log scale, and the incumbent's as a staircase."""
    best, steps, timed = 1.0, [1.0], []
    for number, experiment in enumerate(run.experiments, 1):
        if speedup := experiment.verdict.speedup:
            timed.append((number, best * speedup, experiment))
            best *= speedup if experiment.verdict.accepted else 1
        steps.append(best)
    low = math.log(min(1.0, *(speedup for _, speedup, _ in timed), best))
    high = math.log(max(1.1, *(speedup for _, speedup, _ in timed), best))

    def x(number: int) -> float:
        return round(MARGIN + (WIDTH - 2 * MARGIN) * number / max(run.iterations, 1), 1)

    def y(speedup: float) -> float:
        return round(HEIGHT - MARGIN - (HEIGHT - 1.5 * MARGIN) * (math.log(speedup) - low) / (high - low), 1)

    return {
        "size": (WIDTH, HEIGHT, MARGIN),
        "staircase": f"M{x(0)} {y(1)}" + "".join(f"H{x(number)}V{y(step)}" for number, step in enumerate(steps)),
        "levels": [(y(level), f"{level:.2f}x") for level in ({1.0, best} if y(1) - y(best) > 14 else {1.0})],
        "ticks": [(x(n), n) for n in range(1, run.iterations + 1, math.ceil(run.iterations / 12) or 1)],
        "points": [Point(x(n), y(s), e.verdict.accepted, f"{e.summary}: {e.verdict.headline}") for n, s, e in timed],
    }


def _markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&])", r"\\\1", " ".join(text.split()))


_environment = Environment(
    loader=FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=select_autoescape(["html.j2"]),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_environment.filters |= {"shape": describe_shape, "text": _markdown_text}
