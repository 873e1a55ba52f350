#include "boxes/iou.h"
#include "boxes/rotated_iou.h"
#include "common/gpu.cuh"

namespace toolkit::cuda {
namespace {

constexpr int kRows = 32, kColumns = 64, kThreads = 256;

template <class T>
__device__ T measure(const Box<T>& a, const Box<T>& b, Overlap kind) {
  return overlap(a, b, kind);
}

__device__ double measure(const RotatedBox& a, const RotatedBox& b, Overlap) {
  const bool near = fabs(b.x - a.x) <= a.reach_x() + b.reach_x() && fabs(b.y - a.y) <= a.reach_y() + b.reach_y();
  return near ? rotated_iou(a, b) : 0.0;
}

// A block fills one tile of the matrix, and prepares each of the tile's boxes once.
template <class Shape, class T>
__global__ void __launch_bounds__(kThreads)
    measure_tiles(const T* first, int64_t n, const T* second, int64_t m, int numbers, Overlap kind, T* out) {
  __shared__ Shape rows[kRows], columns[kColumns];
  int64_t top = blockIdx.x;
  const int64_t left = split_off(top, ceil_div(m, kColumns)) * kColumns;
  top *= kRows;
  const int x = threadIdx.x % kColumns, band = threadIdx.x / kColumns;
  if (band == 0 && left + x < m) columns[x] = Shape::from(second + numbers * (left + x));
  if (band == 1 && x < kRows && top + x < n) rows[x] = Shape::from(first + numbers * (top + x));
  __syncthreads();
  if (left + x >= m) return;
  const Shape column = columns[x];
  for (int y = band; y < kRows && top + y < n; y += kThreads / kColumns)
    out[(top + y) * m + left + x] = T(measure(rows[y], column, kind));
}

int64_t tiles(int64_t n, int64_t m) { return ceil_div(n, kRows) * ceil_div(m, kColumns); }

}  // namespace

void box_overlap(Gpu gpu, Dtype dtype, const void* first, int64_t n, const void* second, int64_t m, Overlap kind,
                 void* out) {
  with_real(dtype, [&](auto zero) {
    using T = decltype(zero);
    launch(gpu, measure_tiles<Box<T>, T>, tiles(n, m), kThreads, (const T*)first, n, (const T*)second, m, 4, kind,
           (T*)out);
  });
}

void box_iou_rotated(Gpu gpu, Dtype dtype, const void* first, int64_t n, const void* second, int64_t m, void* out) {
  with_real(dtype, [&](auto zero) {
    using T = decltype(zero);
    launch(gpu, measure_tiles<RotatedBox, T>, tiles(n, m), kThreads, (const T*)first, n, (const T*)second, m, 5,
           Overlap::of_union, (T*)out);
  });
}

}  // namespace toolkit::cuda
