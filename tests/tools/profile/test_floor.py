import pytest

from ratchet.tools.profile.floor import Floor, by_possible_gain


def floor(memory_us=0.0, arithmetic_us=0.0):
    return Floor(bytes_moved=1, flops=1, memory_us=memory_us, arithmetic_us=arithmetic_us, launch_us=1)


@pytest.mark.parametrize(
    ("limits", "cause", "microseconds"),
    [((30, 207), "arithmetic", 207), ((30, 2), "bytes", 30), ((1.5, 0), "launch", 1), ((0.5, 0), "launch", 1)],
)
def test_the_longest_limit_is_the_floor_unless_it_is_a_tiny_copy(limits, cause, microseconds):
    assert (floor(*limits).cause, floor(*limits).microseconds) == (cause, microseconds)


def test_shapes_rank_by_their_weight_and_their_time_over_the_floor():
    seconds = [57e-6, 30e-6, 120e-6]
    floors = [floor(10), floor(10), floor(100)]
    assert by_possible_gain(seconds, [1, 1, 1], floors) == [0, 1, 2]
    assert by_possible_gain(seconds, [1, 2, 1], floors) == [1, 0, 2]
    assert by_possible_gain(seconds, [1, 2, 1], []) == [2, 0, 1]
