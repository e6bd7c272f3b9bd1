"""Where patches come from: a model, the tuner, or a recorded run."""

from pathlib import Path

from ratchet.agent.iteration import Proposer

from .model import ModelProposer
from .provider import Provider
from .replay import ReplayProposer
from .tuner import TunerProposer


def make_proposer(name: str, *, api_base: str | None, timeout: float) -> Proposer:
    if name == "tuner":
        return TunerProposer()
    if name.startswith("replay:"):
        return ReplayProposer(Path(name.removeprefix("replay:")).expanduser())
    return ModelProposer(Provider(name, api_base=api_base, timeout=timeout))
