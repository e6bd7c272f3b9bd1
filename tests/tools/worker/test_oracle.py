import torch
from torch.utils._pytree import register_pytree_node

from ratchet.tools.worker.oracle import _describe_tensors


class Cache:
    """A container that is registered without names for its parts."""

    def __init__(self, keys):
        self.keys = keys


register_pytree_node(Cache, lambda cache: ([cache.keys], None), lambda parts, _: Cache(*parts))


def test_tensors_are_described_by_their_place_even_in_a_projects_own_container():
    inputs = (0.5, {"q": torch.ones(2, 3).T}, [torch.ones(4, dtype=torch.int32)], Cache(torch.ones(5)))
    assert _describe_tensors(inputs) == [
        "[1]['q']: float32 (3, 2), strides (1, 3)",
        "[2][0]: int32 (4,)",
        "[3]: float32 (5,)",
    ]
