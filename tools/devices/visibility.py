"""Which GPUs the environment leaves to us, and what torch calls them."""

from collections.abc import Mapping

from .gpu import Gpu

VARIABLES = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
SLURM_VARIABLES = ("SLURM_STEP_GPUS", "SLURM_JOB_GPUS")


def permitted(gpus: list[Gpu], env: Mapping[str, str]) -> dict[str, Gpu]:
    """`gpus` are one vendor's, in its runtime's order. The result's keys are `cuda:N`."""
    rocr, hip, cuda = (env.get(name) for name in VARIABLES)
    masks = [rocr, cuda if hip is None else hip] if gpus and gpus[0].vendor == "amd" else [cuda]
    seen = gpus
    for mask in masks:
        seen = seen if mask is None else _select(seen, mask)
    devices = {f"cuda:{number}": gpu for number, gpu in enumerate(seen)}
    granted = next((env[name].split(",") for name in SLURM_VARIABLES if env.get(name)), [])
    if 0 < len(granted) < len(seen):  # Slurm has hidden nothing, so its numbers are the machine's
        return {device: gpu for device, gpu in devices.items() if str(gpu.index) in granted}
    return devices


def _select(gpus: list[Gpu], mask: str) -> list[Gpu]:
    """As the runtimes do: by number or by the start of an id, and up to the first entry that names nothing new."""
    selected: list[Gpu] = []
    for entry in (entry.strip().lower() for entry in mask.split(",")):
        if entry.isdigit():
            named = gpus[int(entry) : int(entry) + 1]
        elif entry.startswith("mig-"):  # NVML does not say how busy a slice is
            named = [Gpu(vendor="nvidia", index=len(selected), name="MIG slice", uuid=entry)]
        else:
            named = [gpu for gpu in gpus if entry.startswith("gpu-") and gpu.uuid.lower().startswith(entry)]
        if len(named) != 1 or named[0] in selected:
            break
        selected += named
    return selected
