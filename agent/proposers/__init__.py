"""Where patches come from: a model, the tuner, or a recorded run."""

from pathlib import Path

from ratchet.agent.iteration import Proposer
from ratchet.agent.settings import Settings

from .failover import Failover
from .model import ModelProposer
from .replay import ReplayProposer
from .tuner import TunerProposer


def make_proposer(settings: Settings) -> Proposer:
    if settings.model == "tuner":
        return TunerProposer()
    if settings.model.startswith("replay:"):
        return ReplayProposer(Path(settings.model.removeprefix("replay:")).expanduser())
    return ModelProposer(Failover(settings), settings.max_calls)
