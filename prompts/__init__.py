"""What the model is told, as Jinja templates."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ratchet.memory.cards import fenced, quoted

_environment = Environment(
    loader=FileSystemLoader(Path(__file__).parent), undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_environment.filters |= {"fenced": fenced, "quoted": quoted}


def render(name: str, **values: object) -> str:
    return _environment.get_template(f"{name}.j2").render(values).strip()
