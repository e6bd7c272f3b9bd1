// The Euclidean norm of each row of a float matrix. One workgroup reduces one row.
#ifdef __CUDACC__
using hipStream_t = cudaStream_t;
#define hipGetLastError cudaGetLastError
#define __shfl_down(value, offset) __shfl_down_sync(0xffffffff, value, offset)
#else
#include <hip/hip_runtime.h>
#endif

#define BLOCK_THREADS 64

// Leaves the wave's sum in lane 0.
__device__ float wave_sum(float value) {
    for (int offset = warpSize / 2; offset > 0; offset /= 2) {
        value += __shfl_down(value, offset);
    }
    return value;
}

__global__ void row_norm_kernel(const float* x, float* norms, int cols) {
    __shared__ float wave_sums[32];
    const float* row = x + static_cast<long>(blockIdx.x) * cols;
    const int lane = threadIdx.x % warpSize;
    const int wave = threadIdx.x / warpSize;

    float sum = 0.0f;
    for (int col = threadIdx.x; col < cols; col += BLOCK_THREADS) {
        sum += row[col] * row[col];
    }
    sum = wave_sum(sum);
    if (lane == 0) wave_sums[wave] = sum;
    __syncthreads();

    if (wave == 0) {
        sum = wave_sum(lane < BLOCK_THREADS / warpSize ? wave_sums[lane] : 0.0f);
        if (lane == 0) norms[blockIdx.x] = sqrtf(sum);
    }
}

extern "C" int row_norm(const float* x, float* norms, int rows, int cols, hipStream_t stream) {
    row_norm_kernel<<<rows, BLOCK_THREADS, 0, stream>>>(x, norms, cols);
    return hipGetLastError();
}
