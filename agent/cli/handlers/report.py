"""Implements `ratchet report`."""

from pathlib import Path

from ratchet.agent.report import refresh_reports, summary
from ratchet.agent.review.series import open_series
from ratchet.tools.common.text import harmless


def report(path: Path) -> None:
    """Rewrites the reports of the run at `path`, and prints its result."""
    run = refresh_reports(open_series(path))
    print(harmless(summary(run)))
