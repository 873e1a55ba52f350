// A team of up to a warp has one sampling point, and its threads lie along the channels.
#include "common/gpu.cuh"
#include "ops/deform_conv/deform.h"

namespace toolkit::cuda {
namespace {

constexpr int kThreads = 256;

template <class T, class Sums>
struct Gradients {
  T *offsets, *masks;
  Sums map;
};

// `team` is a power of two, and `size` is the number of channels in a group. A thread takes `width` at a time.
template <class T, int width, bool backward, class Sums>
__global__ void __launch_bounds__(kThreads)
    sample(DeformShape s, int64_t points, int team, int size, const T* map, const Real<T>* offsets,
           const Real<T>* masks, T* columns, Gradients<Real<T>, Sums> gradients) {
  using R = Real<T>;
  int64_t index = thread_index();
  const int lane = int(split_off(index, team));
  // Spare threads repeat the last point and write nothing, so that whole warps reach the shuffles.
  const bool active = index < points;
  int64_t image = lesser(index, points - 1);
  T* column = columns + image * size;
  const int64_t group = split_off(image, s.groups);
  const int64_t tap_x = split_off(image, s.kernel_w), tap_y = split_off(image, s.kernel_h);
  const int64_t x = split_off(image, s.out_width), y = split_off(image, s.out_height);
  const DeformPoint<R> point(s, offsets, masks, image, y, x, tap_y, tap_x, group);

  R dots[4] = {};
  for (int c = lane * width; active && c < size; c += team * width) {
    const R gradient = backward ? R(column[c]) : R(0);
    Packet<T, width> corners[4] = {}, result;
#pragma unroll
    for (int k = 0; k < 4; ++k)
      if (point.corners[k] >= 0) corners[k] = *(const Packet<T, width>*)(map + point.corners[k] + group * size + c);
#pragma unroll
    for (int i = 0; i < width; ++i) {
      R value = 0;
#pragma unroll
      for (int k = 0; k < 4; ++k) value += R(corners[k].values[i]) * point.weight(k);
      result.values[i] = T(value);
    }
    *(Packet<T, width>*)(column + c) = result;
    if constexpr (backward) {
      static_assert(width == 1, "a warp's atomic additions should be to neighbouring addresses");
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        dots[k] += R(corners[k].values[0]) * gradient;
        if (gradients.map.data && point.corners[k] >= 0)
          gradients.map.add(point.corners[k] + group * size + c, gradient * point.weight(k));
      }
    }
  }

  if constexpr (backward) {
    sum_over_team(dots, team);
    if (active && lane == 0) point.write_gradients(s, dots, gradients.offsets, gradients.masks);
  }
}

template <class T, bool backward, class Sums>
void sample_all(Gpu gpu, DeformShape s, const void* map, const void* offsets, const void* masks, void* columns,
                Gradients<Real<T>, Sums> gradients) {
  using R = Real<T>;
  const int size = int(s.channels / s.groups);
  const int64_t points = s.images * s.out_area() * s.taps() * s.groups;
  constexpr int kWidest = backward ? 1 : Packet<T>::kSize;
  const bool packed = size % kWidest == 0 && (uintptr_t(map) | uintptr_t(columns)) % sizeof(Packet<T, kWidest>) == 0;
  const int team = team_size(packed ? size / kWidest : size);
  auto* kernel = &sample<T, 1, backward, Sums>;
  if (packed) kernel = &sample<T, kWidest, backward, Sums>;
  launch(gpu, kernel, ceil_div(points * team, kThreads), kThreads, s, points, team, size, (const T*)map,
         (const R*)offsets, (const R*)masks, (T*)columns, gradients);
}

}  // namespace

void deform_sample(Gpu gpu, Dtype dtype, DeformShape s, const void* map, const void* offsets, const void* masks,
                   void* columns) {
  with_dtype(dtype, [&](auto zero) {
    using T = decltype(zero);
    sample_all<T, false, RealSums<Real<T>>>(gpu, s, map, offsets, masks, columns, {});
  });
}

void deform_sample_backward(Gpu gpu, Dtype dtype, DeformShape s, const void* map, const void* offsets,
                            const void* masks, void* columns, void* grad_offsets, void* grad_masks, void* grad_map,
                            const double* sum_scale) {
  with_dtype(dtype, [&](auto zero) {
    using T = decltype(zero);
    using R = Real<T>;
    with_sums<R>(grad_map, sum_scale, [&](auto sums) {
      sample_all<T, true, decltype(sums)>(gpu, s, map, offsets, masks, columns, {(R*)grad_offsets, (R*)grad_masks, sums});
    });
  });
}

}  // namespace toolkit::cuda
