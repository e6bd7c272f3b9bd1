// c = a @ b for row-major floats: a is m x k, b is k x n, and c is m x n.
#include <algorithm>

#define TILE_M 16
#define TILE_N 16
#define TILE_K 16

extern "C" void matmul(const float* a, const float* b, float* c, int m, int n, int k) {
    std::fill(c, c + static_cast<long>(m) * n, 0.0f);
    for (int i0 = 0; i0 < m; i0 += TILE_M) {
        for (int p0 = 0; p0 < k; p0 += TILE_K) {
            for (int j0 = 0; j0 < n; j0 += TILE_N) {
                const int i_end = std::min(i0 + TILE_M, m);
                const int p_end = std::min(p0 + TILE_K, k);
                const int j_end = std::min(j0 + TILE_N, n);
                for (long i = i0; i < i_end; ++i) {
                    for (long p = p0; p < p_end; ++p) {
                        const float scale = a[i * k + p];
                        for (long j = j0; j < j_end; ++j) {
                            c[i * n + j] += scale * b[p * n + j];
                        }
                    }
                }
            }
        }
    }
}
