"""Implements `ratchet report`."""

from pathlib import Path

from ratchet.agent.report import as_it_stands, refresh_reports, summary
from ratchet.agent.review.series import open_series
from ratchet.tools.common.text import harmless


def report(path: Path) -> None:
    """Rewrites the reports of the run at `path`, and prints its result."""
    series = open_series(path)
    refresh_reports(series)
    print(harmless(summary(as_it_stands(series))))
