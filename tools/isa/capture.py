"""Calls a task, and saves the assembly of the Triton kernels that it launches. FlyDSL dumps its own.

This script is started by path under the target's Python (3.10+), where Ratchet need not be installed. Its argument is
a JSON file that holds an `IsaRequest` and the task, and it writes its results beside that file.

Real arguments matter: from their alignment and size, Triton derives the hints that decide how wide its loads are.
"""

import importlib.util
import json
import sys
import types
from pathlib import Path
from typing import Any

COMPUTE_UNITS = {"gfx942": 304, "gfx950": 256, "sm_80": 108, "sm_90": 132, "sm_100": 148}
WAVE_LANES = 64
WARP_THREADS = 32
SETTINGS = ("shared", "num_warps", "enable_fp_fusion", "ptx_options")
RECORDING_MODULE = Path(__file__).parents[1] / "worker" / "recording.py"  # a captured task imports it


def compute_capability(arch: str) -> int | None:
    """Returns 90 for `sm_90`, and None for an AMD architecture."""
    return int(arch.removeprefix("sm_")) if arch.startswith("sm_") else None


def fake_gpu_for_triton(arch: str) -> None:
    """Makes Triton compile for `arch`, although no such GPU is present."""
    from triton.backends.compiler import GPUTarget
    from triton.runtime import driver

    def benchmark(call: Any, **options: Any) -> list[float]:
        return [0.0, 0.0, 0.0]  # the three quantiles that an autotuner asks for

    capability = compute_capability(arch)
    target = GPUTarget("cuda", capability, WARP_THREADS) if capability else GPUTarget("hip", arch, WAVE_LANES)
    fake_driver = types.SimpleNamespace(
        get_current_target=lambda: target,
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_benchmarker=lambda: benchmark,
    )
    driver.set_active(fake_driver)


def fake_gpu_for_torch(arch: str) -> None:
    """Makes torch answer what a kernel's Python wrapper asks of the GPU: its number of CUs, and the stream."""
    import torch

    capability = compute_capability(arch)
    properties = types.SimpleNamespace(
        multi_processor_count=COMPUTE_UNITS.get(arch, COMPUTE_UNITS["gfx942"]),
        gcnArchName=arch,
        warp_size=WARP_THREADS if capability else WAVE_LANES,
    )
    stream = types.SimpleNamespace(cuda_stream=0)
    cuda: Any = torch.cuda
    cuda.current_device = lambda *_, **__: 0
    cuda.get_device_properties = lambda *_, **__: properties
    cuda.current_stream = lambda *_, **__: stream
    if capability:
        properties.major, properties.minor = divmod(capability, 10)
        cuda.get_device_capability = lambda *_, **__: (properties.major, properties.minor)


def record_kernels(kernels: dict[str, Any], *, launch: bool) -> None:
    """Makes Triton add each kernel that is called to `kernels`. Without `launch`, it only compiles them."""
    from triton.runtime.autotuner import Autotuner
    from triton.runtime.jit import JITFunction

    original_run = JITFunction.run
    original_prune = Autotuner.prune_configs

    def run_and_record(self: Any, *arguments: Any, warmup: bool, **options: Any) -> Any:
        kernel = original_run(self, *arguments, warmup=warmup or not launch, **options)
        kernels[kernel.hash] = kernel
        return kernel

    JITFunction.run = run_and_record
    if not launch:
        # With nothing to time, an autotuner takes its first configuration.
        Autotuner.prune_configs = lambda self, options: original_prune(self, options)[:1]


def load_module(name: str, path: str, source: str) -> types.ModuleType:
    module = types.ModuleType(name)
    module.__file__ = path
    sys.modules[name] = module
    exec(compile(source, path, "exec"), vars(module))
    return module


def call_task(job: dict[str, Any], kernels: dict[str, Any]) -> None:
    """Runs the task on the requested shape, so that `kernels` holds only what the last `run` called."""
    load_module("ratchet_recording", str(RECORDING_MODULE), RECORDING_MODULE.read_text())
    task = load_module("task", job["task_path"], job["task_source"])
    shape_count = len(task.SHAPES)
    if not -shape_count <= job["shape"] < shape_count:
        sys.exit(f"the task's shapes are numbered from 0 to {shape_count - 1}")
    # A second call launches only what an autotuner chose in the first.
    calls = 2 if job["launch"] else 1
    for _ in range(calls):
        inputs = task.make_inputs(dict(task.SHAPES[job["shape"]]), job["device"])
        kernels.clear()
        task.run(*inputs)


def save_kernels(kernels: dict[str, Any], folder: Path) -> None:
    """Writes each kernel's assembly, GPU IR and launch settings, in the layout of Triton's own cache."""
    for number, kernel in enumerate(kernels.values()):
        launch = {name: getattr(kernel.metadata, name) for name in SETTINGS if hasattr(kernel.metadata, name)}
        (folder / f"{number:03}.json").write_text(json.dumps(launch))
        (folder / f"{number:03}.ttgir").write_text(kernel.asm.get("ttgir", ""))
        if "ptx" in kernel.asm:
            (folder / f"{number:03}.ptx").write_text(kernel.asm["ptx"])
            (folder / f"{number:03}.cubin").write_bytes(kernel.asm["cubin"])
        else:
            (folder / f"{number:03}.amdgcn").write_text(kernel.asm["amdgcn"])


def main(job_file: Path) -> None:
    job = json.loads(job_file.read_text())
    # Ratchet's modules beside this script must not shadow the target's: both may have a kernel.py.
    own_folder = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != own_folder]
    sys.path.insert(1, str(Path(job["task_path"]).parent))
    sys.dont_write_bytecode = True

    kernels: dict[str, Any] = {}
    if job["device"] == "cpu":
        fake_gpu_for_torch(job["arch"])
    if importlib.util.find_spec("triton"):
        if not job["launch"]:
            fake_gpu_for_triton(job["arch"])
        record_kernels(kernels, launch=job["launch"])
    try:
        call_task(job, kernels)
    finally:
        save_kernels(kernels, job_file.parent)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
