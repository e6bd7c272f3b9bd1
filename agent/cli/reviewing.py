"""Commands for the morning after a run."""

import typer

app = typer.Typer()
