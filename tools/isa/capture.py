"""Calls a task once, and keeps the assembly of the Triton kernels that it launches. FlyDSL dumps its own.

It is started by path under the target's Python (3.10+), where Ratchet need not be installed. Real arguments matter:
from their alignment and size, Triton derives the hints that decide how wide its loads are.
"""

import importlib.util
import json
import sys
import types
from pathlib import Path
from typing import Any

COMPUTE_UNITS = {"gfx942": 304, "gfx950": 256}


def pretend_triton_gpu(arch: str) -> None:
    """Has Triton compile for `arch`. With nothing to time, an autotuner takes its first setting."""
    from triton.backends.compiler import GPUTarget
    from triton.runtime import driver

    stand_in = types.SimpleNamespace(
        get_current_target=lambda: GPUTarget("hip", arch, 64),
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_benchmarker=lambda: lambda call, **_: [0.0] * 3,
    )
    driver.set_active(stand_in)


def pretend_torch_gpu(arch: str) -> None:
    """Launchers ask torch for the number of CUs, and for the stream."""
    import torch

    units = COMPUTE_UNITS.get(arch, COMPUTE_UNITS["gfx942"])
    answers = {
        "current_device": 0,
        "get_device_properties": types.SimpleNamespace(multi_processor_count=units, gcnArchName=arch, warp_size=64),
        "current_stream": types.SimpleNamespace(cuda_stream=0),
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)


def record_launches(kernels: dict[str, Any], *, launch: bool) -> None:
    from triton.runtime.autotuner import Autotuner
    from triton.runtime.jit import JITFunction

    run, prune = JITFunction.run, Autotuner.prune_configs

    def recording(self: Any, *arguments: Any, warmup: bool, **options: Any) -> Any:
        kernel = run(self, *arguments, warmup=warmup or not launch, **options)
        kernels[kernel.hash] = kernel
        return kernel

    JITFunction.run = recording
    if not launch:
        Autotuner.prune_configs = lambda self, options: prune(self, options)[:1]


def main(job: dict[str, Any], folder: Path) -> None:
    kernels: dict[str, Any] = {}
    if job["device"] == "cpu":
        pretend_torch_gpu(job["arch"])
    if importlib.util.find_spec("triton"):
        if not job["launch"]:
            pretend_triton_gpu(job["arch"])
        record_launches(kernels, launch=job["launch"])
    task = sys.modules["task"] = types.ModuleType("task")
    task.__file__ = job["task_path"]
    try:
        exec(compile(job["task_source"], job["task_path"], "exec"), vars(task))
        if not -len(task.SHAPES) <= job["shape"] < len(task.SHAPES):
            sys.exit(f"the task's shapes are numbered from 0 to {len(task.SHAPES) - 1}")
        for _ in range(1 + job["launch"]):  # a second call launches only what an autotuner chose in the first
            inputs = task.make_inputs(dict(task.SHAPES[job["shape"]]), job["device"])
            kernels.clear()
            task.run(*inputs)
    finally:
        for number, kernel in enumerate(kernels.values()):
            launch = {"shared": kernel.metadata.shared, "num_warps": kernel.metadata.num_warps}
            (folder / f"{number:03}.json").write_text(json.dumps(launch))
            (folder / f"{number:03}.amdgcn").write_text(kernel.asm["amdgcn"])


if __name__ == "__main__":
    job_file = Path(sys.argv[1])
    given = json.loads(job_file.read_text())
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != Path(__file__).resolve().parent]
    sys.path.insert(1, str(Path(given["task_path"]).parent))
    sys.dont_write_bytecode = True
    main(given, job_file.parent)
