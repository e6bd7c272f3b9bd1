"""Numbers iterations in the order of their verdicts, although several may be under way at once."""

from collections.abc import Iterator

from ratchet.agent.iteration.iteration import Iteration
from ratchet.agent.iteration.starting_point import StartingPoint
from ratchet.agent.state.folder import RunFolder, iteration_name
from ratchet.agent.state.run import Run


class OpenIterations:
    """The iterations that have begun and have no verdict yet. Each has a provisional number, which names its folder."""

    def __init__(self, folder: RunFolder, run: Run) -> None:
        self._folder = folder
        self._run = run
        self._iterations: list[Iteration] = []

    def __len__(self) -> int:
        return len(self._iterations)

    def __iter__(self) -> Iterator[Iteration]:
        return iter(list(self._iterations))

    @property
    def starts(self) -> list[StartingPoint]:
        return [iteration.start for iteration in self._iterations]

    def note_repair(self) -> None:
        """Tells each iteration that a repair has been accepted, which its draft must not undo."""
        for iteration in self._iterations:
            iteration.context.base_was_repaired = True

    def next_number(self) -> int:
        """Returns the lowest number that no iteration has."""
        taken = {iteration.number for iteration in self._iterations}
        number = len(self._run.experiments) + 1
        while number in taken:
            number += 1
        return number

    def add(self, iteration: Iteration) -> None:
        self._iterations.append(iteration)

    def replace(self, old: Iteration, new: Iteration) -> None:
        self._iterations[self._iterations.index(old)] = new

    def close(self, iteration: Iteration) -> None:
        iteration.transcript.close()
        self._iterations.remove(iteration)

    def close_with_verdict(self, iteration: Iteration) -> None:
        """Closes an iteration and gives it its final number, swapping with whichever iteration had that one."""
        self.close(iteration)
        final = len(self._run.experiments) + 1
        if iteration.number == final:
            return
        self._folder.swap(iteration_name(iteration.number), iteration_name(final))
        for other in self._iterations:
            if other.number == final:
                other.number = iteration.number
        iteration.number = final

    def close_all(self) -> None:
        for iteration in self:
            self.close(iteration)
