import json
import os
import sys
from pathlib import Path

import pytest

from ratchet.agent import api
from ratchet.memory.errors import RatchetError
from ratchet.memory.history import History
from ratchet.memory.records import ShapeTiming, Timing, Verdict
from ratchet.tools.common.analysis import OUTSIDE_OPERATORS
from ratchet.tools.evaluator import vendor_profilers
from ratchet.tools.evaluator.cross_check import agrees
from ratchet.tools.evaluator.diagnose import diagnose
from ratchet.tools.evaluator.interface import ProfileRequest
from ratchet.tools.evaluator.local import LocalEvaluator
from ratchet.tools.evaluator.vendor_profilers import VendorProfilers
from ratchet.tools.judge.judge import Judge
from ratchet.tools.judge.preflight import run_preflight
from ratchet.tools.judge.probes import TaskProbes
from ratchet.tools.judge.target_kind import KernelRow
from ratchet.tools.profile.floor import Floor
from ratchet.tools.profile.launch import DEVICE_REQUEST, NO_MARKERS
from ratchet.tools.profile.recordings import read_recording
from ratchet.tools.source import patching
from ratchet.tools.source.repository import scratch_repository
from ratchet.tools.target.config import load_target
from ratchet.tools.toolbox import find_tool
from ratchet.tools.toolbox.context import ToolContext
from ratchet.tools.tuning.tuner import Tuner
from tests.support import FILES, TASK, write_files
from tests.tools.judge.test_command_target import FILES as COMMAND_TARGET
from tests.tools.profile import reports
from tests.tools.profile.reports import KERNEL, SHARED

RECORDED = {(3, 0): "3.0.0", (3, 2): "3.2.2", (3, 11): "3.3.0-dev"}
MARKER = ("at::cuda::(anonymous namespace)::spin_kernel(long)", 900)
TASK_THAT_PRINTS_ITS_ENVIRONMENT = f"""{TASK}
import os, sys
if "replay" in sys.argv:
    print("replayed with", *map(os.environ.get, ("LD_PRELOAD", "ROCPROF_SEEN", "OPENAI_API_KEY")))
"""


def marked(nanoseconds, marker=MARKER, calls=3):
    """Makes the trace of a replay, in which inputs are drawn and the kernel is tuned before the measured calls."""
    call = [("at::native::randn", 7000), marker, (KERNEL, nanoseconds - 1000), ("tail", 1000), marker]
    return reports.trace([(KERNEL, 900000)] * 5 + call * calls)


def recordings(release):
    """Returns the stand-in's answers for a release, from recordings.

    The newest release has only the Speed-of-Light table of its manual, so the rest is the latest recorded.
    """
    folder = SHARED / "rocprof-compute" / RECORDED[release]
    report = (folder / "mi300x_b2_6_7_10_11_12_16_17.stdout.txt").read_text()
    answers = {"report": report, "list_stats": (folder / "mi300x_list_stats.stdout.txt").read_text()}
    if release == (3, 11):
        rule = "-" * 80
        start = report.index(f"{rule}\n2. ")
        end = report.index(f"{rule}\n6. ")
        newest = (folder.parent / "published/newest_docs_mi200_b2_sol.txt").read_text()
        table = newest[newest.index("2. System") :]
        return answers | {"report": f"{report[:start]}{rule}\n{table}{report[end:]}"}
    helps = {
        "profile_help": folder / "profile_help.stdout.txt",
        "trace_help": SHARED / "rocprofv3/help_rocm7.0.stdout.txt",
    }
    return answers | {name: file.read_text() for name, file in helps.items()}


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs stand-ins on PATH, and returns a function that lists their calls."""
    folder = tmp_path / "rocm" / "bin"
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")

    def install(release=(3, 2), programs=("rocprof-compute", "rocprofv3"), **setup):
        script = f"#!{sys.executable} -SI\n{Path(__file__).with_name('stand_in.py').read_text()}"
        usual = {"release": release, "report": reports.report(), "sysinfo": reports.sysinfo(), "traces": []}
        usual["list_stats"] = reports.kernel_list(["__amd_rocclr_copyBuffer", KERNEL], [KERNEL])
        write_files(folder, dict.fromkeys(programs, script) | {"stand_in.json": json.dumps(usual | setup)})
        (folder / "calls.jsonl").write_text("")
        for program in programs:
            (folder / program).chmod(0o755)
        return lambda: [" ".join(json.loads(line)) for line in (folder / "calls.jsonl").read_text().splitlines()]

    return install


@pytest.fixture(scope="module")
def prepared(pool, tmp_path_factory):
    config = FILES["ratchet.toml"] + "baselines = []\n"  # or each test would measure the floors
    files = FILES | {"task.py": TASK_THAT_PRINTS_ITS_ENVIRONMENT, "ratchet.toml": config}
    folder = write_files(tmp_path_factory.mktemp("target") / "two words", files)
    with scratch_repository(load_target(folder)) as repository, run_preflight(pool, repository) as prepared:
        yield prepared


@pytest.fixture
def evaluator(prepared):
    """An evaluator that has not yet run a vendor's profiler."""
    return LocalEvaluator(prepared, warn=print)


@pytest.fixture
def every_patch_wins(monkeypatch):
    """Skips the judge's stages, so that only the cross-check can change a verdict."""
    monkeypatch.setattr(Judge, "verdict", lambda *_: win())


def edited(prepared, old="= 8", new="= 1", base=None):
    return patching.replace_text(prepared.repository, base or prepared.original.commit, "kernel.py", old, new)


def diagnose_original(evaluator):
    original = evaluator.info.original
    return diagnose(evaluator, original, original.commit)


def shape_timing(incumbent_us, candidate_us):
    speedup = incumbent_us / candidate_us
    return ShapeTiming(shape={}, incumbent_us=incumbent_us, candidate_us=candidate_us, speedup=speedup, interval=(1, 9))


def win():
    ratios = {"speedup": 2, "total_speedup": 2, "latency_speedup": 2, "interval": (1, 9), "latency_interval": (1, 9)}
    return Verdict(reason="faster", detail="", timing=Timing(shapes=[shape_timing(100, 50)], pairs=3, **ratios))


@pytest.mark.parametrize(("release", "candidate_ns"), [((3, 0), 50000), ((3, 2), 90000), ((3, 11), 10000)])
def test_a_whole_run_against_each_release(
    install, make_target, shared_pool, tmp_path, monkeypatch, release, candidate_ns
):
    answers = recordings(release) if SHARED.is_dir() else {}
    calls = install(release, traces=[marked(40000), marked(candidate_ns)], **answers)
    steps = [("apply_patch", {"path": "kernel.py", "old": "= 8", "new": "= 1"}), ("submit", {"summary": "One pass"})]
    steps.insert(0, ("profile", {}))
    lines = [json.dumps({"iteration": 1, "tool": tool, "arguments": arguments}) for tool, arguments in steps]
    (tmp_path / "replay.jsonl").write_text("\n".join(lines))
    if release == (3, 11):
        monkeypatch.setenv("PATH", os.environ["PATH"].partition(os.pathsep)[2])
        monkeypatch.setenv("ROCM_PATH", str(tmp_path / "rocm"))
    target = make_target({"ratchet.toml": FILES["ratchet.toml"] + "baselines = []\n"})
    run = api.run(target, model=f"replay:{tmp_path / 'replay.jsonl'}", iterations=1, runs_dir=tmp_path / "runs")

    iteration = run.run_dir / "iteration-001"
    agreed = candidate_ns < 40000
    assert (run.status, run.accepted) == ("completed", agreed)
    brief = (iteration / "brief.md").read_text()
    verdict = json.loads((iteration / "verdict.json").read_text())
    assert "No hardware counters were collected" in brief and "failed" not in brief
    transcript = [json.loads(line) for line in (iteration / "transcript.jsonl").read_text().splitlines()]
    (answer,) = [entry["result"] for entry in transcript if entry.get("tool") == "profile"]
    assert "memory_latency" in answer and "(rocprof-compute 2.1." in answer and "failed" not in answer
    recorded_figure = "485.48" if release == (3, 11) else "424.17"
    assert (recorded_figure if answers else "600.25") in answer
    check = verdict["cross_check"]
    assert (check["incumbent_us"], check["candidate_us"], check["agrees"]) == (40, candidate_ns / 1000, agreed)
    assert check["judged"]["speedup"] > 1 and verdict["reason"] == ("faster" if agreed else "inconclusive")
    assert not any("--gui" in call or "--tui" in call for call in calls())


def test_the_replay_runs_under_the_profilers_library_and_without_credentials(install, evaluator, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    install(runs={"LD_PRELOAD": "libm.so.6", "ROCPROF_SEEN": "yes"})
    evaluator.take_log()
    assert diagnose_original(evaluator).kernel == KERNEL
    assert "replayed with libm.so.6 yes None" in evaluator.take_log()


def test_speed_of_light_chooses_the_blocks_and_equal_source_is_profiled_once(install, prepared, evaluator):
    calls = install(report=reports.report({"VALU Utilization": 90}))
    original = prepared.original
    same = edited(prepared, "= 1", "= 8", base=edited(prepared))
    assert same != original.commit
    assert diagnose(evaluator, original, original.commit).limiter == "compute"
    assert diagnose(evaluator, original, same).limiter == "compute"
    analyses = [call.split(" ", 4)[4] for call in calls() if " analyze " in call]
    assert analyses == ["--list-stats", "-k 1 -b 2", "-k 1 -b 2 7 11"]


def test_only_the_measured_launches_are_analysed(install, evaluator):
    call = ["randn", MARKER[0], KERNEL, "tail", MARKER[0]]
    launches = ["tuned", KERNEL, *call, *call]
    calls = install(list_stats=reports.kernel_list(["tuned", "randn", KERNEL, "tail", MARKER[0]], launches))
    diagnose_original(evaluator)
    assert "--dispatch 5 10 -b 2" in calls()[-1]


def test_rocprof_compute_can_be_aimed_at_one_launch_of_another_kernel(install, evaluator, monkeypatch):
    rows = [
        KernelRow(name=KERNEL, launches=1, seconds=9e-5, seconds_by_position={1: 9e-5}),
        KernelRow(name="tail", launches=2, seconds=3e-5, seconds_by_position={0: 2e-5, 2: 1e-5}),
    ]
    monkeypatch.setattr(TaskProbes, "profile", lambda *_: rows)
    launches = [MARKER[0], "tail", KERNEL, "tail", MARKER[0]]
    calls = install(list_stats=reports.kernel_list([KERNEL, "tail", MARKER[0]], launches))
    original = evaluator.info.original
    diagnosis = evaluator.profile(original, original.commit, ProfileRequest(kernel="tail", launch=1)).diagnosis
    assert "--dispatch 4 -b 2" in calls()[-1]
    assert "2 launches of 20.00, 10.00 us: tail" in str(diagnosis)


@pytest.mark.parametrize(
    ("release", "flags"), [((3, 0), "-b SQ TCC --"), ((3, 2), "-b 12 17 --"), ((3, 11), "-b 12 17 --")]
)
def test_a_subset_of_counters_says_which_panels_are_empty(install, evaluator, release, flags):
    calls = install(release)
    original = evaluator.info.original
    diagnosis = evaluator.profile(original, original.commit, ProfileRequest(blocks=["lds", "l2"])).diagnosis
    assert flags in calls()[1] and "empty or partial: sol, roofline, spi, wavefront, cu_pipe, vl1d." in str(diagnosis)


def test_a_call_at_its_floor_is_told_so_whatever_the_counters_suggest(install, evaluator, monkeypatch):
    install()
    original = evaluator.info.original
    floors = [
        Floor(bytes_moved=1, flops=0, memory_us=1e6 * seconds, arithmetic_us=0, launch_us=0.01)
        for seconds in original.seconds
    ]
    monkeypatch.setattr(evaluator._profiler, "_floors", lambda _: floors)
    analysis = evaluator.profile(original, original.commit, ProfileRequest(profiler="rocprof-compute"))
    assert analysis.kind == "rocprof-compute report" and "Little is left on this shape" in str(analysis.diagnosis)


def test_counters_are_collected_for_a_call_that_waits_for_the_host_only_on_request(install, evaluator, monkeypatch):
    calls = install()
    original = evaluator.info.original
    short_kernel = KernelRow(name=KERNEL, launches=1, seconds=min(original.seconds) / 10)
    monkeypatch.setattr(TaskProbes, "profile", lambda *_: [short_kernel])
    monkeypatch.setattr(evaluator._profiler, "_on_gpu", True)
    monkeypatch.setattr(evaluator._profiler, "_bandwidth", lambda: 4e12)

    unasked = evaluator.profile(original, original.commit, ProfileRequest())
    assert "The GPU waits for the host" in unasked.diagnosis.summary and not calls()
    asked = evaluator.profile(original, original.commit, ProfileRequest(profiler="rocprof-compute"))
    assert asked.kind == "rocprof-compute report" and "Share of the time in kernels" in str(asked.diagnosis)


@pytest.mark.parametrize(("operator_share", "percents"), [(0.75, [75, 25]), (1.2, [100])])
def test_the_profilers_own_time_does_not_pass_for_pythons(evaluator, monkeypatch, operator_share, percents):
    original = evaluator.info.original
    call = original.seconds[0]
    times = {OUTSIDE_OPERATORS: 3 * call, "aten::mul": operator_share * call}
    rows = [KernelRow(name=name, launches=1, seconds=seconds) for name, seconds in times.items()]
    monkeypatch.setattr(TaskProbes, "profile", lambda *_: rows)
    kernels = evaluator.profile(original, original.commit, ProfileRequest(shape=0, quick=True)).kernels
    assert kernels[0].name == "aten::mul"
    assert [kernel.percent for kernel in kernels] == pytest.approx(percents)


def test_a_failure_is_reported_and_the_next_profiler_answers(install, prepared):
    calls = install(failure="Permission denied: /dev/kfd", traces=[marked(3000)])
    said = []
    evaluator = LocalEvaluator(prepared, said.append)
    diagnosis = diagnose_original(evaluator)
    assert diagnose_original(evaluator) == diagnosis and said == diagnosis.notes[:1]
    assert "Permission denied: /dev/kfd" in diagnosis.notes[0] and "render and video groups" in diagnosis.notes[0]
    assert (diagnosis.limiter, diagnosis.kernel) == ("launch_overhead", KERNEL)
    assert sum("profile -n" in call for call in calls()) == 1


@pytest.mark.parametrize(("release", "blocks"), [((3, 0), "SQ SQC TCP TCC SPI TA"), ((3, 2), "2 6 7 11 12 16 17")])
def test_only_the_blocks_that_the_rules_read_are_collected(install, evaluator, release, blocks):
    calls = install(release)
    assert "empty or partial" not in str(diagnose_original(evaluator))
    assert f"-b {blocks} --no-roof --" in calls()[1]


def test_a_profiler_that_hangs_is_stopped_and_never_tried_again(install, prepared, every_patch_wins):
    calls = install(hangs="W rocprofv3 caught signal 6...")
    said = []
    evaluator = LocalEvaluator(prepared, said.append)
    assert diagnose_original(evaluator).kernel.startswith("aten::")
    assert [line.partition(",")[0] for line in said] == [
        'rocprof-compute reported "caught signal 6"',
        'rocprofv3 reported "caught signal 6"',
    ]

    calls_so_far = calls()
    assert "is not tried again" in str(diagnose(evaluator, prepared.original, edited(prepared)))
    verdict = evaluator.judge(prepared.original, edited(prepared))
    assert verdict.accepted and verdict.warnings[0].startswith("Not cross-checked: rocprofv3 reported")
    assert calls() == calls_so_far


def test_a_slow_rocprof_compute_gives_way_to_rocprofv3_unless_it_is_named(install, prepared, monkeypatch):
    monkeypatch.setattr(vendor_profilers, "SLOW_SECONDS", 0)
    install(traces=[marked(3000)])
    said = []
    evaluator = LocalEvaluator(prepared, said.append)
    original = prepared.original
    requests = [(original.commit, None), (edited(prepared), None), (edited(prepared), "rocprof-compute")]
    kinds = [evaluator.profile(original, commit, ProfileRequest(profiler=name)).kind for commit, name in requests]
    assert [kind.split()[0] for kind in kinds] == ["rocprof-compute", "rocprofv3", "rocprof-compute"]
    assert len(said) == 1 and "runs only when named" in said[0]


def test_the_marker_is_found_under_another_name(install, prepared, evaluator, every_patch_wins):
    install(traces=[marked(nanoseconds, ("sleep.kd", 900), calls=10) for nanoseconds in (40000, 20000)])
    verdict = evaluator.judge(prepared.original, edited(prepared))
    assert (verdict.cross_check.incumbent_us, verdict.cross_check.candidate_us, verdict.warnings) == (40, 20, [])


def test_a_profile_without_markers_says_so(install, prepared, evaluator, every_patch_wins):
    install(traces=[reports.trace([(KERNEL, nanoseconds)] * 12) for nanoseconds in (40000, 20000)])
    verdict = evaluator.judge(prepared.original, edited(prepared))
    assert verdict.accepted and verdict.warnings == [f"The cross-check is rough. {NO_MARKERS}"]
    for name in ("rocprof-compute", "rocprofv3"):
        analysis = evaluator.profile(prepared.original, prepared.original.commit, ProfileRequest(profiler=name))
        assert NO_MARKERS in analysis.diagnosis.notes


def test_a_cpu_target_with_nothing_to_trace_is_traced_once_and_keeps_its_verdict(
    install, prepared, evaluator, every_patch_wins
):
    calls = install(programs=["rocprofv3"])
    diagnosis = diagnose_original(evaluator)
    assert diagnosis.kernel.startswith("aten::") and diagnosis.notes == []
    assert {"Share of the bandwidth", "The device's bandwidth"} <= {row.name for row in diagnosis.evidence if row.value}
    assert evaluator.judge(prepared.original, edited(prepared)) == win() and len(calls()) == 2


def test_a_command_target_is_neither_profiled_nor_cross_checked(install, evaluating, tmp_path, every_patch_wins):
    calls = install()
    with evaluating(write_files(tmp_path / "target", COMMAND_TARGET)) as (repository, evaluator):
        assert "command target" in diagnose_original(evaluator).summary
        assert evaluator.judge(evaluator.info.original, repository.original) == win()
    assert calls() == []


def test_a_saved_workload_is_analysed_by_the_installed_tool_on_a_copy(install, tmp_path):
    calls = install()
    workload = write_files(tmp_path / "saved", {"sysinfo.csv": reports.sysinfo()})
    analysis = read_recording(workload)
    assert (analysis.diagnosis.limiter, analysis.system["gpu_arch"]) == ("memory_latency", "gfx942")
    assert len(calls()) == 3 and not any(str(workload) in call for call in calls())


def test_a_contradiction_must_repeat(install, prepared, evaluator, every_patch_wins):
    install(traces=[marked(40000), marked(50000), marked(40000), marked(20000)])
    verdict = evaluator.judge(prepared.original, edited(prepared))
    assert verdict.accepted and verdict.cross_check.candidate_us == 20


@pytest.mark.parametrize(
    ("traced", "device_clock", "expected"),
    [
        ((100, 52), True, True),
        ((100, 110), False, False),
        ((100, 99), True, False),  # the kernels were all of the time, and did not change
        ((40, 40), True, True),  # the gaps between them shrank
        ((100, 99), False, True),  # the host's work shrank
    ],
)
def test_what_contradicts_a_twofold_gain(traced, device_clock, expected):
    assert agrees(shape_timing(100, 50), *traced, device_clock=device_clock) == expected


def test_the_tool_compares_the_draft_with_the_incumbent(install, prepared, evaluator, home):
    install()
    context = ToolContext(
        repository=prepared.repository,
        evaluator=evaluator,
        history=History(home, print),
        tuner=Tuner(prepared.repository, evaluator),
        run="run",
        base=prepared.original,
    )
    tool = find_tool("profile")
    diagnose_original(evaluator)
    install(report=reports.report({"L2-Fabric Read BW": 4000}, 1e6), sysinfo=reports.sysinfo(compute_partition="CPX"))
    context.draft = edited(prepared)
    said = tool.call(context, tool.parse({"compare": True}))
    assert "was memory_latency, and is memory_bandwidth" in said and "2000000 -> 1000000 ns (-50.0%)" in said
    assert "differ in partition (compute_partition SPX -> CPX)" in said and "same in both profiles: GPU, clocks" in said
    assert "rocprof-compute" not in tool.call(context, tool.parse({"profiler": "torch"}))
    assert "must be one of" in tool.call(context, tool.parse({"profiler": "gdb"}))


def test_the_environment_chooses_a_profiler(install, prepared, monkeypatch):
    calls = install()
    monkeypatch.setenv("RATCHET_PROFILER", "torch")
    assert "aten::sin" in str(diagnose_original(LocalEvaluator(prepared, print))) and calls() == []
    monkeypatch.setenv("RATCHET_PROFILER", "gdb")
    with pytest.raises(RatchetError, match="use one of rocprof-compute"):
        LocalEvaluator(prepared, print)


@pytest.fixture
def ncu(pool, prepared, monkeypatch):
    """Installs a stand-in for ncu, which runs the replay and answers with a recorded report."""
    folder = prepared.launcher.workspace.folder / "cuda"  # where the sandbox can see it
    script = f"""#!/bin/sh
case "$*" in
--import*) cat {Path(__file__).parents[1] / "profile" / "ncu" / "h200-raw.csv"} ;;
*) while [ "$1" != --export ]; do shift; done; "$3" && touch "$2" ;;
esac"""
    (write_files(folder, {"bin/ncu": script}) / "bin/ncu").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(pool, "hardware", pool.hardware.model_copy(update={"arch": "sm_90"}))


def test_an_nvidia_gpu_is_profiled_by_ncu_alone(install, ncu, prepared):
    calls = install()
    diagnosis = diagnose_original(LocalEvaluator(prepared, print))
    assert (diagnosis.limiter, diagnosis.notes, calls()) == ("memory_access_pattern", [], [])


def test_ncu_gets_the_device_only_when_its_replay_has_started_and_waits(ncu, prepared, monkeypatch):
    take_turn = VendorProfilers._exclusive
    waiting_replays = []

    def note_who_waits(self, tree):
        waiting_replays.append(len(list(prepared.launcher.workspace.folder.glob(f"profile-*/*/{DEVICE_REQUEST}"))))
        return take_turn(self, tree)

    monkeypatch.setattr(VendorProfilers, "_exclusive", note_who_waits)
    assert diagnose_original(LocalEvaluator(prepared, print)).limiter == "memory_access_pattern"
    assert waiting_replays == [1]
