"""Commands that start runs."""

from pathlib import Path
from typing import Annotated

import typer

from .options import Device, Json, TargetPath

app = typer.Typer()


@app.command()
def run(
    target: TargetPath,
    model: Annotated[
        str, typer.Option(envvar="RATCHET_MODEL", help="A litellm name, tuner, or replay:FILE.")
    ] = "tuner",
    api_base: Annotated[str | None, typer.Option(envvar="RATCHET_API_BASE", help="The model server's URL.")] = None,
    model_timeout: Annotated[float, typer.Option(min=1, help="Seconds to wait for one reply.")] = 600,
    iterations: Annotated[int, typer.Option(min=1, help="The most patches to judge.")] = 10,
    device: Device = None,
    runs_dir: Annotated[Path, typer.Option(file_okay=False, help="Where the run's folder is made.")] = Path("runs"),
    as_json: Json = False,
) -> None:
    """Optimise a target, and write the accepted patches and a report."""
    from ratchet.agent.commands import running
    from ratchet.agent.proposers import make_proposer

    proposer = make_proposer(model, api_base=api_base, timeout=model_timeout)
    raise typer.Exit(
        running.run(target, proposer, iterations=iterations, device=device, runs_dir=runs_dir, as_json=as_json)
    )
