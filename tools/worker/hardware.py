"""What a worker can learn about its device, through calls that CUDA and ROCm builds of torch both offer."""

import contextlib
import platform
import re
import subprocess
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

COMPILERS = ("c++", "nvcc", "hipcc")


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
    toolchain |= {name: version for name in COMPILERS if (version := _version(name))}
    if not (prefer_gpu and torch.cuda.is_available()):
        model = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
        name = model[1] if model else "CPU"
        features = torch.backends.cpu.get_cpu_capability().lower()
        arch = f"{platform.machine()}-{features}"
        return {
            "device": "cpu",
            "name": name,
            "arch": arch,
            "compute_units": 1,
            "caches": _cpu_caches(),
            "toolchain": toolchain,
        }
    gpu = torch.cuda.get_device_properties(0)
    hip = torch.version.hip
    return {
        "device": "cuda",
        "name": gpu.name,
        "arch": gpu.gcnArchName.partition(":")[0] if hip else f"sm_{gpu.major}{gpu.minor}",
        "compute_units": gpu.multi_processor_count,
        "caches": {"L2": f"{size >> 10}K"} if (size := getattr(gpu, "L2_cache_size", 0)) else {},
        "memory": gpu.total_memory,
        "uuid": str(getattr(gpu, "uuid", "")),
        "toolchain": toolchain | ({"hip": hip} if hip else {"cuda": torch.version.cuda}),
    }


def _version(compiler: str) -> str | None:
    try:
        said = subprocess.run([compiler, "--version"], capture_output=True, text=True, timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    version = re.search(r"\d+\.\d+\.\d+", said)
    return version and ("clang " if "clang" in said else "gcc " if "Free Software" in said else "") + version[0]


def _cpu_caches() -> dict[str, str]:
    caches = {}
    for folder in sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*")):
        with contextlib.suppress(OSError):
            level, kind, size = ((folder / name).read_text().strip() for name in ("level", "type", "size"))
            if kind != "Instruction":
                caches[f"L{level}"] = size
    return caches
