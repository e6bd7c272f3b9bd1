import pytest

from ratchet.memory.operators import are_related, kinds_of


@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("moe_align_block_size", {"sort"}),
        ("FusedMoE", {"moe"}),
        ("pa_decode", {"decode"}),
        ("paged_prefill", {"attention"}),
        ("level3_43_MinGPTCausalAttention", {"attention"}),
        ("level2_12_Gemm_Multiply_LeakyReLU", {"gemm", "elementwise"}),
        ("ConvTranspose3d_BatchNorm2d", {"convolution", "norm"}),
        ("RMSNorm", {"norm"}),
        ("jpeg_decode", set()),
        ("summary", set()),
    ],
)
def test_a_name_gives_the_kinds_of_operator(name, kinds):
    assert kinds_of(name) == kinds


def test_operators_are_related_by_family_or_by_name():
    assert are_related("pa_decode", "flash_attention") and are_related("nbody", "nbody_forces")
    assert are_related("silu_and_mul", "gelu") and not are_related("Conv3d_Tanh", "Matmul_Divide_GELU")
    assert not are_related("moe_sort", "flash_attention") and not are_related("fused_fft", "fused_rope")
