"""Commands that make targets, and show their tuned knobs."""

import typer

app = typer.Typer()
