"""Divides a campaign's budget among its runs.

A run that starts gets its part of what is neither spent nor promised, and what it leaves goes back. So the first
targets cannot starve the last, and no run needs to ask what the others are spending. Parts follow the runs' weights.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ratchet.agent.state.settings import SECONDS_PER_HOUR, Settings
from ratchet.agent.state.status import RunSummary
from ratchet.memory.records import Usage

from .state import Campaign

Limits = dict[str, float]
"""One run's limits, by their names in Settings, such as `max_dollars`."""

USAGE_LIMITS: dict[str, Callable[[Usage], float]] = {
    "max_dollars": lambda usage: usage.cost or 0,
    "max_tokens": lambda usage: usage.tokens,
}
"""For each limit on a model's usage, how much of it a Usage takes."""


@dataclass(frozen=True)
class _Allowance:
    """What a run has already spent of one resource, and how much more it may spend."""

    spent: float
    extra: float

    def covers_an_iteration(self, iterations_done: int) -> bool:
        average_cost = self.spent / iterations_done if iterations_done else 0
        return self.extra > average_cost


def limits_for(
    settings: Settings,
    campaign: Campaign,
    run: RunSummary,
    promised: Mapping[Path, Limits],
    *,
    waiting: Sequence[float],
    running: Sequence[float] = (),
    slots: int,
) -> Limits | None:
    """Returns the limits for a run that starts now, or None if they would not cover one of its iterations.

    `promised` has the limits of the runs in progress, and `running` has their weights. `waiting` has the weights
    of the runs still to start, with this one's first. `slots` is how many can be in progress at once.
    """
    allowances = {}
    for name, amount_of in USAGE_LIMITS.items():
        total = getattr(settings, name)
        if total:
            free = total - _spent_or_promised(name, campaign, promised)
            allowances[name] = _Allowance(spent=amount_of(run.usage), extra=free * waiting[0] / sum(waiting))
    if settings.max_hours:
        hours_left = settings.max_hours - campaign.seconds / SECONDS_PER_HOUR
        hours = hours_left * waiting[0] / _weight_in_own_slot(waiting, running, slots)
        allowances["max_hours"] = _Allowance(spent=run.seconds / SECONDS_PER_HOUR, extra=hours)

    if not all(allowance.covers_an_iteration(run.iterations) for allowance in allowances.values()):
        return None
    limits = {name: allowance.spent + allowance.extra for name, allowance in allowances.items()}
    if "max_tokens" in limits:
        limits["max_tokens"] = max(1, int(limits["max_tokens"]))
    return limits


def _weight_in_own_slot(waiting: Sequence[float], running: Sequence[float], slots: int) -> float:
    """Deals the waiting runs out to the slots, and returns the total weight in the first one's slot.

    Runs that go side by side use the same hours, so a run shares the time only with those that follow it there.
    """
    loads = [*running, waiting[0]]
    own = len(running)
    loads += [0] * (slots - len(loads))
    for weight in waiting[1:]:
        loads[loads.index(min(loads))] += weight
    return loads[own]


def _spent_or_promised(name: str, campaign: Campaign, promised: Mapping[Path, Limits]) -> float:
    """Returns how much of the campaign's limit `name` is no longer free."""
    amount_of = USAGE_LIMITS[name]
    taken = amount_of(campaign.check_usage)
    for run in campaign.runs:
        limits = promised.get(run.run_dir, {})
        taken += max(amount_of(run.usage), limits.get(name, 0))
    return taken
