"""Finds where Triton converts a tensor from one layout over the threads to another, which machine code does not show.

The conversions are read from Triton's GPU IR (TTGIR), which it saves beside a kernel's assembly.
"""

import re
from pathlib import Path, PurePosixPath

from ratchet.tools.common.tables import read_output

CONVERSION = re.compile(
    r"\bconvert_layout \S+ : tensor<(?P<tensor>[\w!.]+)[^#]*#(?:ttg\.)?(?P<old>[a-z_]+)"
    r".* -> tensor<[^#]*#(?:ttg\.)?(?P<new>[a-z_]+)"
    r".* loc\((?P<location>#loc\d*)\)"
)
LOCATION = re.compile(r"^(#loc\d*) = loc\((.*)\)$", re.MULTILINE)
LOCATION_NAME = re.compile(r"#loc\d*")
FILE_AND_LINE = re.compile(r'"([^"]+)":(\d+)')
SHOWN_CONVERSIONS = 6


def read_conversions(listing: Path) -> list[str]:
    """Describes each conversion in the kernel of an assembly file. There are none unless Triton compiled it."""
    file = listing.with_suffix(".ttgir")
    if not file.is_file() or file.is_symlink():  # the target's code could have linked it to any file
        return []
    return parse_conversions(read_output(file))


def parse_conversions(ttgir: str) -> list[str]:
    """Describes each conversion in TTGIR, as in `64x64xf16 from mma to blocked (kernel.py:8)`."""
    locations = dict(LOCATION.findall(ttgir))
    return [
        f"{found['tensor']} from {found['old']} to {found['new']} ({_source_line(found['location'], locations)})"
        for found in CONVERSION.finditer(ttgir)
    ]


def describe_conversions(conversions: list[str]) -> str:
    """Returns a line on a kernel's conversions, which is empty if it has none."""
    if not conversions:
        return ""
    shown = conversions[:SHOWN_CONVERSIONS]
    if len(conversions) > SHOWN_CONVERSIONS:
        shown.append(f"and {len(conversions) - SHOWN_CONVERSIONS} more")
    return (
        f"Triton converts layouts, which costs shuffles or shared memory if values change threads: {'; '.join(shown)}."
    )


def _source_line(name: str, locations: dict[str, str]) -> str:
    """Follows a location to a line of the kernel itself. That of an inlined function names its caller's last."""
    followed = set()
    while name in locations and name not in followed:
        followed.add(name)
        if place := FILE_AND_LINE.match(locations[name]):
            return f"{PurePosixPath(place[1]).name}:{place[2]}"
        inner_names = LOCATION_NAME.findall(locations[name])
        name = inner_names[-1] if inner_names else ""
    return "line unknown"
