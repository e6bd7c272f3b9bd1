#if ENABLE_CK
#include "ck_tile/core.hpp"
#endif
#define __global__ static
#define PARAMETERS float* out, const float* x, const float* weight, int rows, int cols, float epsilon
#define ARGUMENTS out, x, weight, rows, cols, epsilon

static float inverse_rms(const float* row, int cols, float epsilon) {
    double sum = 0;
    for (int c = 0; c < cols; c++) sum += row[c] * row[c];
    return 1 / __builtin_sqrt(sum / cols + epsilon);
}
