"""`ratchet history` and its subcommands."""

from typing import Annotated

import typer

from .options import Json

app = typer.Typer(help="Look at earlier experiments.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def search(
    text: Annotated[str, typer.Argument(help="An idea, a kernel or a symptom.")],
    limit: Annotated[int, typer.Option(min=1, help="The most experiments to show.")] = 5,
    as_json: Json = False,
) -> None:
    """Show the nearest experiments in $RATCHET_HOME."""
    from ratchet.agent.commands import history

    raise typer.Exit(history.search_history(text, limit=limit, as_json=as_json))
