"""Commands about this machine."""

import typer

app = typer.Typer()
