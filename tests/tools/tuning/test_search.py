from math import log2

from ratchet.tools.tuning.knobs import Knob
from ratchet.tools.tuning.search import descend

LADDER = tuple(2**power for power in range(11))
A, B = Knob("A", 16, LADDER, (), False), Knob("B", 16, LADDER, (), False)


def test_knobs_that_depend_on_each_other_are_revisited():
    def speedup(setting):
        a, b = log2(setting[A]), log2(setting[B])
        return 100 / (10 + (a - b - 5) ** 2 + 4 * (b - 2) ** 2)

    assert descend([A, B], speedup, 0.01) == {A: 128, B: 4}


def test_a_gain_within_the_margin_is_noise():
    assert descend([A], lambda setting: 1.0 if setting[A] == 16 else 1.02, 0.03) == {A: 16}


def test_every_declared_value_is_tried():
    declared = Knob("A", 16, LADDER, (), True)
    assert descend([declared], lambda setting: {16: 1.0, 1024: 2.0}.get(setting[declared], 0.0), 0.01) == {
        declared: 1024
    }
