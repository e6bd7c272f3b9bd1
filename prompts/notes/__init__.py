"""What a kernel's author should know of the hardware, chosen by the device and by what limits the kernel."""

from ratchet.prompts import render

FAMILIES = {"gfx942": "cdna3", "gfx950": "cdna4", "sm_90": "hopper"}
TOPICS = {
    "memory_bandwidth": "memory",
    "memory_access_pattern": "memory",
    "memory_latency": "latency",
    "dependency_wait": "latency",
    "barrier": "latency",
    "compute": "compute",
    "mfma_starvation": "compute",
    "lds_latency": "lds",
    "lds_bank_conflicts": "lds",
    "lds_occupancy": "occupancy",
    "register_occupancy": "occupancy",
    "register_spills": "occupancy",
    "underfilled": "launch",
    "launch_overhead": "launch",
}


def hardware_notes(arch: str, device: str, limiter: str) -> str:
    """Empty for a GPU that has no notes, since another's figures would mislead."""
    family = "cpu" if device == "cpu" else FAMILIES.get(arch)
    return render(f"notes/{family}", topic=TOPICS.get(limiter)) if family else ""
