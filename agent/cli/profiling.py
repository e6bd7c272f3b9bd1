"""Commands that read profiler output."""

import typer

app = typer.Typer()
