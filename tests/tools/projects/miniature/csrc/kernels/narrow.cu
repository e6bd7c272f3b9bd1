#include "common.h"

__global__ void narrow_kernel(PARAMETERS) {
    for (int r = 0; r < rows; r++, x += cols, out += cols) {
        float scale = inverse_rms(x, cols, epsilon);
        for (int c = 0; c < cols; c++) out[c] = x[c] * scale * weight[c];
    }
}

extern "C" const char* narrow(PARAMETERS) {
    narrow_kernel(ARGUMENTS);
    return "narrow_kernel";
}
