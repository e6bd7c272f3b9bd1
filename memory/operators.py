"""Tells the kind of an operator from its name, so that notes and experiments go only to kernels that are alike."""

import re
from typing import Literal

Kind = Literal[
    "gemm",
    "moe",
    "attention",
    "decode",
    "convolution",
    "norm",
    "softmax",
    "reduction",
    "scan",
    "quantiser",
    "sort",
    "topk",
    "elementwise",
    "fusion",
]
"""`fusion` is a chain of eager PyTorch operators. No name shows that, so only a target's languages give it."""

# Each pattern matches whole words, in a name that has been split into words.
PATTERNS: dict[Kind, str] = {
    "gemm": r"\w*gemm\w*|gemv|matmul|b?mm|gmm|addmm|linear(?! att)|mlp|ffn|dot|einsum|matrix \w* ?multiplication",
    "moe": r"f?moe|experts?",
    "attention": r"\w*attention|attn|f?mha|sdpa|mla|gqa|pa|paged|prefill|flash decod\w+",
    "convolution": r"conv(\dd)?|convolution",
    "norm": r"(rms|layer|group|batch|instance)?norm(\dd)?|normali[sz]e",
    "softmax": r"softmax|logsumexp|log sum exp|cross entropy",
    "reduction": r"sum|mean|reduce|reduction|(arg|a)?(max|min)(?! gpt)|loss|(avg|max)?pool(ing|\dd)?",
    "scan": r"scan|cumsum|cumprod|prefix sum",
    "quantiser": r"(de|smooth)?quant(i[sz](e|er|ation))?",
    "sort": r"(arg)?sort(ing)?|align block|moe align|histogram|bincount",
    "topk": r"topk|top k|routing|router",
    "elementwise": r"elementwise|activation|(leaky)?relu|gelu|silu|swiglu|swish|mish|sigmoid|tanh|rope|rotary",
}
DECODE_WORDS = r"decod(e|ing)|paged|pa"
PREFILL_WORDS = r"prefill|extend"
# Experiments carry over within a family. A kind that is not listed is a family of its own.
FAMILIES: dict[Kind, Kind] = {"moe": "gemm", "decode": "attention", "norm": "reduction", "softmax": "reduction"}


def words_of(name: str) -> list[str]:
    """Splits a name such as `fused_moe` or `BatchNorm2d` into words in lower case."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})", " ", name.replace("MoE", "Moe"))
    spaced = spaced.replace("Re LU", "Relu").replace("Si LU", "Silu").replace("Ro PE", "Rope")
    return re.findall(r"[^\W_]+", spaced.lower())


def kinds_of(name: str) -> set[Kind]:
    """Returns the kinds of operator that a name mentions. The set is empty for an unfamiliar name."""
    words = " ".join(words_of(name))

    def mentions(pattern: str) -> bool:
        return re.search(rf"\b({pattern})\b", words) is not None

    kinds = {kind for kind, pattern in PATTERNS.items() if mentions(pattern)}
    if kinds & {"sort", "topk", "quantiser"}:  # such a step of a mixture of experts multiplies no matrices
        kinds.discard("moe")
    if "attention" in kinds and mentions(DECODE_WORDS) and not mentions(PREFILL_WORDS):
        kinds.remove("attention")
        kinds.add("decode")
    return kinds


def are_related(name: str, other: str) -> bool:
    """Tells whether two operators are of one family, or one's name has all the words of the other's."""
    if _families(name) & _families(other):
        return True
    shorter, longer = sorted([set(words_of(name)), set(words_of(other))], key=len)
    return bool(shorter) and shorter <= longer


def _families(name: str) -> set[Kind]:
    """Returns a name's families. An activation counts only on its own, since one follows almost any operator."""
    families = {FAMILIES.get(kind, kind) for kind in kinds_of(name)}
    return families - {"elementwise"} or families
