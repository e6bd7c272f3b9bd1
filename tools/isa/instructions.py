"""What an AMD instruction is, by its mnemonic. Listings and thread traces share this."""

import re
from typing import Literal

Unit = Literal["load", "store", "scalar_load", "lds", "matrix", "vector", "scalar"]

MNEMONIC = re.compile(r"(s|v|ds|global|buffer|tbuffer|flat|scratch|image)_[a-z0-9_]+(?=\s|$)(?!\s*=)")
VECTOR_MEMORY = ("global_", "buffer_", "tbuffer_", "flat_", "scratch_", "image_")
SHUFFLES = ("ds_bpermute", "ds_permute")
WIDTH = re.compile(r"_(?:dwordx(?P<dwords>\d+)|[biu](?P<bits>\d+)|[us]?(?P<word>byte|short|dword))(?=_|$)")
WORD_BYTES = {"byte": 1, "short": 2, "dword": 4}
LIBRARY_CODE = re.compile(r"/include/(hip|c\+\+)/|/lib/clang/|/(triton|flydsl)/(language|expr|compiler|_mlir)/")


def mnemonic(text: str) -> str:
    """Empty if `text` is no instruction."""
    found = MNEMONIC.match(text)
    return found[0] if found else ""


def unit(name: str) -> Unit:
    if name.startswith(VECTOR_MEMORY):
        return "load" if "_load" in name else "store"
    if name.startswith(("s_load", "s_buffer_load")):
        return "scalar_load"
    if name.startswith("ds_"):
        return "lds"
    if name.startswith(("v_mfma", "v_smfmac", "v_wmma")):
        return "matrix"
    return "vector" if name.startswith("v_") else "scalar"


def width(name: str) -> int | None:
    """The bytes that one lane loads or stores."""
    if "atomic" in name or not (found := WIDTH.search(name)):
        return None
    if found["dwords"]:
        return 4 * int(found["dwords"])
    return int(found["bits"]) // 8 if found["bits"] else WORD_BYTES[found["word"]]


def is_dpp(text: str) -> bool:
    return mnemonic(text).endswith("_dpp") or bool(re.search(r" (quad_perm|row_mask):", text))


def own_line(places: list[str]) -> str:
    """Of the places where inlined code stands, innermost first, the first that is not in a library."""
    own = (place for place in places if place and not place.endswith(":0") and not LIBRARY_CODE.search(place))
    return next(own, "")
