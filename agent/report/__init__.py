"""Presents a run's result in three forms: the closing summary, REPORT.md and report.html.

The two files are rewritten after every iteration, so they show only a bounded part of a long run. A run that tunes a
table has templates of its own, and a third file: PULL_REQUEST.md.
"""

from collections.abc import Mapping
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined, select_autoescape
from markupsafe import Markup

from ratchet.agent.review.series import Series
from ratchet.agent.state.folder import RunFolder, iteration_name
from ratchet.agent.state.run import Run
from ratchet.agent.state.status import describe
from ratchet.agent.state.table import TableState
from ratchet.memory.records import describe_shape
from ratchet.tools.common.text import harmless
from ratchet.tools.tables.rows import describe_setting

from . import excerpts, text
from .chart import lay_out_chart
from .findings import select_findings
from .markdown import markdown_text
from .shapes import compare_shapes
from .table import TableReport
from .table_plot import lay_out_plot
from .warnings import all_warnings, patch_cautions

MARKDOWN_NAME = "REPORT.md"
HTML_NAME = "report.html"
PULL_REQUEST_NAME = "PULL_REQUEST.md"


def summary(run: Run) -> str:
    """Returns the lines that are printed when a run ends: its result, any warnings, and what to do next."""
    series = Series(RunFolder(run.run_dir), run)
    table = TableState.load(series.folder)
    status_line = TableReport(table).status_line(run) if table else text.status_line(run)
    lines = [status_line, text.headline(series)]
    lines += [f"Be wary: {warning}" for warning in all_warnings(series)]
    lines += [f"{title}: {command}" for title, command in text.next_commands(series).items()]
    if table:
        lines.append(f"Summary for a pull request: {run.run_dir / PULL_REQUEST_NAME}")
    lines.append(f"Report: {run.run_dir / HTML_NAME}")
    return "\n".join(lines)


def write_reports(folder: RunFolder, run: Run) -> None:
    """Writes REPORT.md and report.html into the run's folder, taking any review into account."""
    series = Series(folder, run)
    table = TableState.load(folder)
    if table:
        _write_table_reports(series, table)
        return
    values = {
        "run": run,
        "series": series,
        "warnings": all_warnings(series),
        "shapes": compare_shapes(series),
        "findings": select_findings(series),
        "chart": lay_out_chart(run.experiments, run.overall),
    }
    for name in (MARKDOWN_NAME, HTML_NAME):
        folder.write(name, render(name, values))


def _write_table_reports(series: Series, table: TableState) -> None:
    report = TableReport(table)
    values = {
        "run": series.run,
        "series": series,
        "warnings": all_warnings(series),
        "table": table,
        "report": report,
        "plot": lay_out_plot(report.shapes),
    }
    for name in (MARKDOWN_NAME, HTML_NAME, PULL_REQUEST_NAME):
        series.folder.write(name, render(f"table/{name}", values))


def render(name: str, values: Mapping[str, object]) -> str:
    """Fills in the template for the file of this name."""
    return _environment.get_template(f"{name}.j2").render(values)


def refresh_reports(series: Series) -> Run:
    """Rewrites the reports, and returns the run as they show it. A live run rewrites them at its next iteration."""
    if series.folder.live:
        return series.run
    run = _as_it_stands(series)
    write_reports(series.folder, run)
    return run


def _as_it_stands(series: Series) -> Run:
    """Returns the run to report on. One that was killed counts as stopped, though it could not store that."""
    if describe(series.folder).status != "interrupted":
        return series.run
    note = f"It was interrupted. Continue it with: {text.command(series, 'resume')}"
    return series.run.model_copy(update={"status": "stopped", "note": note})


def _without_control_characters(value: object) -> object:
    """Cleans each value that a template prints. Markup is clean already, and would be escaped again if changed."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return harmless(value)
    return value


_environment = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=select_autoescape(["html.j2"]),
    undefined=StrictUndefined,
    finalize=_without_control_characters,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
    auto_reload=False,
)
_environment.globals.update(
    text=text,
    excerpts=excerpts,
    patch_cautions=patch_cautions,
    iteration_name=iteration_name,
)
_environment.filters.update(
    clip=excerpts.clip,
    markdown=markdown_text,
    microseconds=text.microseconds,
    setting=describe_setting,
    shape=describe_shape,
    times=text.times,
)
