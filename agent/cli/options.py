"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

TargetPath = Annotated[Path, typer.Argument(metavar="TARGET", help="A folder with a ratchet.toml.")]
Device = Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N. By default, an idle GPU if there is one.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON alone; progress goes to standard error.")]
