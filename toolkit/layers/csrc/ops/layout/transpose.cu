#include "common/gpu.cuh"
#include "ops/layout/transpose.h"

namespace toolkit::cuda {
namespace {

constexpr int kSide = 64, kThreads = 256, kRowsAtOnce = kThreads / kSide;

// A square passes through shared memory, so that both its reads and its writes are coalesced.
template <class T>
__global__ void __launch_bounds__(kThreads) transpose_squares(const T* in, int64_t rows, int64_t columns, T* out) {
  __shared__ T square[kSide][kSide + 1];
  int64_t matrix = blockIdx.x;
  const int64_t left = split_off(matrix, ceil_div(columns, kSide)) * kSide;
  const int64_t top = split_off(matrix, ceil_div(rows, kSide)) * kSide;
  in += matrix * rows * columns, out += matrix * rows * columns;
  const int along = threadIdx.x % kSide, first = threadIdx.x / kSide;
#pragma unroll
  for (int step = 0; step < kSide; step += kRowsAtOnce) {
    const int y = first + step;
    if (top + y < rows && left + along < columns) square[y][along] = in[(top + y) * columns + left + along];
  }
  __syncthreads();
#pragma unroll
  for (int step = 0; step < kSide; step += kRowsAtOnce) {
    const int x = first + step;
    if (left + x < columns && top + along < rows) out[(left + x) * rows + top + along] = square[along][x];
  }
}

}  // namespace

void transpose(Gpu gpu, Dtype dtype, const void* in, int64_t count, int64_t rows, int64_t columns, void* out) {
  with_dtype(dtype, [&](auto zero) {
    using T = std::conditional_t<sizeof(zero) == 2, uint16_t, decltype(zero)>;
    const int64_t squares = count * ceil_div(rows, kSide) * ceil_div(columns, kSide);
    launch(gpu, transpose_squares<T>, squares, kThreads, (const T*)in, rows, columns, (T*)out);
  });
}

}  // namespace toolkit::cuda
