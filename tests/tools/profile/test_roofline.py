import pytest

from ratchet.tools.judge.target_kind import KernelRow
from ratchet.tools.profile import roofline
from ratchet.tools.profile.floor import Floor


def analyse(kernels, bandwidth=1e12, floor=None):
    """Diagnoses a call that moves 100 MB, given each kernel's name, launches and microseconds."""
    rows = [KernelRow(name=name, launches=launches, seconds=us / 1e6) for name, launches, us in kernels]
    return roofline.analyse(rows, size=10**8, judged=None, bandwidth=bandwidth, floor=floor)


@pytest.mark.parametrize(
    ("kernels", "limiter"),
    [
        ([("copy", 1, 120)], "memory_bandwidth"),
        ([("add", 4, 250), ("mul", 4, 250)], "memory_bandwidth"),
        ([("add", 200, 500)], "launch_overhead"),
        ([(f"small {number}", 8, 20) for number in range(25)], "launch_overhead"),
        ([("sm90_gemm", 1, 900)], "compute"),
        ([("sm90_gemm", 1, 900), ("view", 200, 20)], "compute"),
        ([("index", 4, 300), ("sub", 2, 250), ("mul", 8, 200), ("view", 200, 20)], "memory_bandwidth"),
        ([("mystery", 1, 900)], "unknown"),
        ([], "unknown"),
    ],
)
def test_the_roofline_of_a_call_whose_bytes_take_100_us(kernels, limiter):
    assert analyse(kernels).diagnosis.limiter == limiter


@pytest.mark.parametrize(("microseconds", "bandwidth"), [(0, 1e12), (120, 0), (120, None)])
def test_without_a_time_or_a_bandwidth_the_roofline_is_unknown(microseconds, bandwidth):
    diagnosis = analyse([("copy", 1, microseconds)], bandwidth).diagnosis
    assert diagnosis.summary == "Too little evidence: the roofline is unknown."


@pytest.mark.parametrize(
    ("kernels", "limiter", "words"),
    [
        ([("attention", 1, 250)], "compute", "products alone take 80%"),
        ([("attention", 1, 600)], "unknown", "3.0 times the floor by arithmetic"),
        ([(f"step {number}", 5, 100) for number in range(6)], "unknown", "5 launches, mean 20.00 us each"),
        ([("attention", 1, 100)], "unknown", "the floor is wrong"),
    ],
)
def test_a_call_whose_arithmetic_takes_200_us_and_whose_bytes_take_30(kernels, limiter, words):
    floor = Floor(bytes_moved=3 * 10**7, flops=1e11, memory_us=30, arithmetic_us=200, launch_us=1)
    diagnosis = analyse(kernels, floor=floor).diagnosis
    assert diagnosis.limiter == limiter
    assert words in str(diagnosis)


@pytest.mark.parametrize(
    ("launches", "kernels_us", "call_us", "eager_on_gpu", "waits"),
    [
        (1, 2, 25, True, True),
        (8, 14, 70, True, True),
        (1, 300, 325, True, False),
        (1, 2, 25, False, False),
        (0, 0, 25, True, False),  # the profiler has lost its events
    ],
)
def test_a_gpu_that_waits_for_the_host(launches, kernels_us, call_us, eager_on_gpu, waits):
    rows = [KernelRow(name="norm", launches=launches, seconds=kernels_us / 1e6)] if launches else []
    analysis = roofline.analyse(rows, size=8192, judged=call_us / 1e6, bandwidth=4e12, eager_on_gpu=eager_on_gpu)
    assert roofline.waits_for_host(analysis.diagnosis) == waits
    assert analysis.diagnosis.limiter == ("launch_overhead" if waits else "unknown")


def test_a_small_operator_beside_native_code_is_not_named_as_the_kernel():
    times = {roofline.OUTSIDE_OPERATORS: 94e-6, "aten::empty": 6e-6}
    rows = [KernelRow(name=name, launches=1, seconds=seconds) for name, seconds in times.items()]
    diagnosis = roofline.analyse(rows, size=1000, judged=50e-6, bandwidth=1e10).diagnosis
    assert not diagnosis.kernel and "cannot see into" in str(diagnosis)


@pytest.mark.parametrize(
    ("microseconds", "limiter", "at_floor"),
    [(3.95, "memory_bandwidth", True), (3.6, "memory_bandwidth", True), (4.4, "launch_overhead", False)],
)
def test_a_short_kernel_at_its_floor_is_not_told_to_launch_less(microseconds, limiter, at_floor):
    floor = Floor(bytes_moved=9 * 10**6, flops=0, memory_us=3.7, arithmetic_us=0, launch_us=0.8)
    diagnosis = analyse([("rope", 1, microseconds)], bandwidth=4.1e12, floor=floor).diagnosis
    assert (diagnosis.limiter, roofline.is_at_floor(diagnosis)) == (limiter, at_floor)


@pytest.mark.parametrize("launches", [1, 2])
def test_a_diagnosis_tells_whether_the_call_is_one_launch(launches):
    assert roofline.is_one_launch(analyse([("gemm", launches, 120)]).diagnosis) == (launches == 1)


def test_a_kernel_as_fast_as_a_tiny_copy_is_not_at_its_floor():
    floor = Floor(bytes_moved=13_000, flops=0, memory_us=1.5, arithmetic_us=0, launch_us=0.87)
    diagnosis = analyse([("sort_tokens", 1, 1.52)], bandwidth=3e12, floor=floor).diagnosis
    assert diagnosis.limiter == "launch_overhead" and not roofline.is_at_floor(diagnosis)
    assert "Floor by bytes" not in str(diagnosis) and not floor.is_beaten_by(1.26e-6)


@pytest.mark.parametrize(("launches", "limiter"), [(4, "memory_bandwidth"), (18, "unknown")])
def test_a_network_of_many_layers_is_not_taken_for_many_passes_over_its_weights(launches, limiter):
    floor = Floor(bytes_moved=56 * 10**7, flops=4e10, memory_us=187, arithmetic_us=41, launch_us=0.87)
    assert analyse([("layer", launches, 800)], bandwidth=3e12, floor=floor).diagnosis.limiter == limiter


@pytest.mark.parametrize(("arithmetic_us", "limiter"), [(0.02, "launch_overhead"), (3, "compute")])
def test_a_short_product_is_bound_by_arithmetic_only_if_it_has_some(arithmetic_us, limiter):
    floor = Floor(bytes_moved=6 * 10**5, flops=2e7, memory_us=1.6, arithmetic_us=arithmetic_us, launch_us=0.8)
    diagnosis = analyse([("gemm_nn", 1, 7.1), ("gemm_nt", 1, 6.9)], bandwidth=4.1e12, floor=floor).diagnosis
    assert diagnosis.limiter == limiter
