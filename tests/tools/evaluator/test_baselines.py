from unittest.mock import Mock

import pytest

from ratchet.tools.common.incumbent import Incumbent
from ratchet.tools.evaluator import baseline_timer
from ratchet.tools.evaluator.baselines import BaselineMeter
from ratchet.tools.evaluator.interface import ProfileRequest
from tests.support import FILES, TASK, write_files

CONFIG = 'edit = ["kernel.py"]\nfixed = ["rows", "cols"]\n'
# The kernel makes eight passes where the reference makes one, the reference breaks under torch.compile, and the
# vendor's library rounds to 16 bits. The second shape is the slowest, but claims more arithmetic than it has time for.
RIVALS = """
def flops(shape):
    return 2e9 if shape["rows"] == 256 else 0


def vendor(x):
    return reference(x.half()).float()


VENDOR = "halfBLAS"
SHAPES.append({"rows": 256, "cols": 512})
torch.compile = None
"""


@pytest.fixture(scope="module")
def evaluator(evaluating, tmp_path_factory):
    files = FILES | {"task.py": TASK + RIVALS, "ratchet.toml": CONFIG}
    with evaluating(write_files(tmp_path_factory.mktemp("target"), files)) as (_, evaluator):
        yield evaluator


@pytest.fixture(scope="module")
def by_default(evaluator):
    return evaluator.baselines(evaluator.info.original)


def test_baselines_stand_beside_the_incumbent(by_default):
    bound_by_memory, capped = by_default
    assert bound_by_memory.roofline_us < bound_by_memory.eager_us < bound_by_memory.incumbent_us / 2
    assert 0 < bound_by_memory.floor.launch_us < capped.floor.memory_us
    assert bound_by_memory.floor.bytes_moved == 2 * 64 * 512 * 4
    assert capped.floor.cause == "arithmetic"
    assert capped.roofline_us == min(capped.eager_us, capped.vendor_us)
    assert (bound_by_memory.compiled_us, bound_by_memory.max_autotune_us) == (None, None)
    assert "list 'compiled' under `baselines`" in bound_by_memory.notes[0]


def test_each_has_its_peak_memory_and_its_error(by_default):
    baseline = by_default[0]
    assert baseline.vendor == "halfBLAS"
    assert baseline.errors.keys() == baseline.peak_bytes.keys() == {"incumbent", "eager", "vendor"}
    assert 0 < baseline.errors["incumbent"] < 1e-6 < 1e-4 < baseline.errors["vendor"] < 1e-2
    assert baseline.peak_bytes["eager"] == pytest.approx(2 * 64 * 512 * 4, rel=0.01)  # the sine, and its double


def test_batches_are_sized_by_the_original_however_fast_the_incumbent_is(evaluator, monkeypatch):
    batch_size = Mock(wraps=baseline_timer.batch_size)
    monkeypatch.setattr(baseline_timer, "batch_size", batch_size)
    original = evaluator.info.original
    evaluator.baselines(Incumbent(commit=original.commit, seconds=[1e-6, 1e-6]), ["eager"])
    assert [call.args[2] for call in batch_size.call_args_list] == original.seconds


def test_a_failure_is_a_note_and_tf32_is_only_for_a_gpu(evaluator):
    original = evaluator.info.original
    failed, _ = evaluator.baselines(original, ["max_autotune", "tf32"])
    assert (failed.max_autotune_us, failed.tf32_us) == (None, None)
    assert "max-autotune could not be timed: TypeError" in " ".join(failed.notes)
    assert evaluator.baselines(original, []) == []


def test_the_diagnosis_is_of_the_shape_with_the_most_to_gain(evaluator):
    original = evaluator.info.original
    assert original.slowest_shape == 1
    chosen = str(evaluator.profile(original, original.commit, ProfileRequest(profiler="torch")).diagnosis)
    assert "(shape 0)" in chosen and "Floor by launch" in chosen and "shape 1 beats its floor" in chosen
    slowest = evaluator.profile(original, original.commit, ProfileRequest(shape=1, profiler="torch")).diagnosis
    assert "the floor is wrong" in str(slowest) and slowest.limiter != "compute"


def test_a_kernel_can_be_named_and_its_launches_show_apart(evaluator):
    original = evaluator.info.original

    def profile(**aim):
        return evaluator.profile(original, original.commit, ProfileRequest(profiler="torch", **aim))

    analysis = profile(kernel="mul")
    assert analysis.diagnosis.kernel == "aten::mul" and analysis.diagnosis.regions[0].endswith("aten::mul")
    sine = next(kernel for kernel in analysis.kernels if kernel.name == "aten::sin")
    assert len(sine.launches_ns) == sine.calls == 8
    assert "A call launches: aten::sin" in str(profile(kernel="absent").diagnosis)
    assert "`launch` must be from 0 to 7" in str(profile(kernel="sin", launch=8).diagnosis)


def test_the_tensors_are_described_at_the_largest_shape(evaluator):
    assert evaluator.info.tensors == ["[0]: float32 (256, 512)"]


@pytest.mark.parametrize(
    ("dtypes", "listed", "wanted"),
    [(["float32"], None, True), (["bfloat16"], None, False), (["bfloat16"], ["tf32"], True)],
)
def test_a_gpu_times_tf32_for_fp32_arguments_or_on_request(dtypes, listed, wanted):
    prepared = Mock()
    prepared.launcher.device = "cuda"
    prepared.launcher.target.config.baselines = listed
    prepared.plan.dtypes = dtypes
    assert BaselineMeter(prepared)._wants_tf32("tf32") == wanted
