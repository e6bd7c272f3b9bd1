"""The `ratchet` command. Everything heavy is imported inside a command, so that `--help` is quick."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from ratchet.memory.errors import RatchetError

app = typer.Typer(
    help="Makes a kernel faster, and keeps only what it can prove.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
history = typer.Typer(help="Look at earlier experiments.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(history, name="history")

TargetPath = Annotated[Path, typer.Argument(metavar="TARGET", help="A folder with a ratchet.toml.")]
Device = Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N. By default, the first GPU if there is one.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON alone; progress goes to standard error.")]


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
    from . import commands
    from .proposers import make_proposer

    proposer = make_proposer(model, api_base=api_base, timeout=model_timeout)
    raise typer.Exit(
        commands.run(target, proposer, iterations=iterations, device=device, runs_dir=runs_dir, as_json=as_json)
    )


@app.command()
def check(
    target: TargetPath,
    patch: Annotated[list[Path], typer.Option(help="A unified diff. Repeat it for more.")],
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Judge patches, each against the original.

    Exits with 0 if all are accepted, 1 if any is rejected, and 2 for a bad target or usage.
    """
    from . import commands

    raise typer.Exit(commands.check(target, patch, device=device, as_json=as_json))


@app.command()
def selftest(
    device: Device = None,
    no_ops: Annotated[int, typer.Option(min=0, help="How many no-op patches to try.")] = 10,
    planted: Annotated[int, typer.Option(min=0, help="How often to try each planted gain.")] = 2,
    suite: Annotated[list[str] | None, typer.Option(help="Only this suite. Repeat it for more.")] = None,
    as_json: Json = False,
) -> None:
    """Try the judge on this hardware with cheats, honest rewrites and noise, and print a scorecard.

    Exits with 1 if the judge gets any of them wrong.
    """
    from . import commands

    raise typer.Exit(
        commands.selftest(device=device, no_ops=no_ops, planted=planted, only=suite or [], as_json=as_json)
    )


@history.command()
def search(
    text: Annotated[str, typer.Argument(help="An idea, a kernel or a symptom.")],
    limit: Annotated[int, typer.Option(min=1, help="The most experiments to show.")] = 5,
    as_json: Json = False,
) -> None:
    """Show the nearest experiments in $RATCHET_HOME."""
    from . import commands

    raise typer.Exit(commands.search_history(text, limit=limit, as_json=as_json))


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # stop as cleanly as on Ctrl-C
    try:
        app()
    except (RatchetError, OSError) as error:
        print(f"ratchet: {error}", file=sys.stderr)
        sys.exit(2)
