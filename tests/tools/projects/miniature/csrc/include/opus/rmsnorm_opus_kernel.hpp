#include "common.h"

__global__ void rmsnorm_opus_kernel(PARAMETERS) {
    for (int r = 0; r < rows; r++, x += cols, out += cols) {
        float scale = 0;
        for (int c = 0; c < cols; c++) {
            scale = inverse_rms(x, cols, epsilon);
            out[c] = x[c] * scale * weight[c];
        }
    }
}
