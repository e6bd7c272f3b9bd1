"""What a worker can learn about its device, through calls that CUDA and ROCm builds of torch both offer."""

import contextlib
import platform
import re
from importlib import metadata
from pathlib import Path
from typing import Any

import torch


def warm() -> None:
    """Starts the GPU and loads the kernels that the harness itself uses, which is most of a worker's birth."""
    values = torch.randn(64, device="cuda")
    raw = torch.full((256,), 0, dtype=torch.uint8, device="cuda")
    torch.equal(raw, raw.clone())
    torch.cat([values.half()[::2].float(), values]).mul_(2).tolist()
    bool((raw == 0).all())


def synchronize(device: str) -> None:
    if device == "cuda":
        torch.cuda.synchronize()


def describe(*, prefer_gpu: bool) -> dict[str, Any]:
    toolchain = {"python": platform.python_version(), "torch": str(torch.__version__)}
    with contextlib.suppress(metadata.PackageNotFoundError):
        toolchain["triton"] = metadata.version("triton")
    if not (prefer_gpu and torch.cuda.is_available()):
        model = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
        name = model[1] if model else "CPU"
        features = torch.backends.cpu.get_cpu_capability().lower()
        arch = f"{platform.machine()}-{features}"
        return {"device": "cpu", "name": name, "arch": arch, "compute_units": 1, "toolchain": toolchain}
    gpu = torch.cuda.get_device_properties(0)
    hip = torch.version.hip
    return {
        "device": "cuda",
        "name": gpu.name,
        "arch": gpu.gcnArchName.partition(":")[0] if hip else f"sm_{gpu.major}{gpu.minor}",
        "compute_units": gpu.multi_processor_count,
        "memory": gpu.total_memory,
        "uuid": str(getattr(gpu, "uuid", "")),
        "toolchain": toolchain | ({"hip": hip} if hip else {"cuda": torch.version.cuda}),
    }
