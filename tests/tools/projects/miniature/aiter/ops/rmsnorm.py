from ..jit.core import compile_ops

WIDE_MODULE = "module_rmsnorm"


@compile_ops(WIDE_MODULE)
def wide(out, x, weight, rows, cols, epsilon): ...


@compile_ops("module_rmsnorm_quant")
def narrow(out, x, weight, rows, cols, epsilon): ...


def rms_norm(x, weight, epsilon):
    x, out = x.contiguous(), x.new_empty(x.shape)
    launch = narrow if x.shape[1] <= 64 else wide
    launch(out.data_ptr(), x.data_ptr(), weight.data_ptr(), *x.shape, epsilon)
    return out
