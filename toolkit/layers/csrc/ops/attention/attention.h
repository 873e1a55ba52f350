// Multi-scale deformable attention: equation 3 of "Deformable DETR" (Zhu et al., 2021), without its projections.
//
//   value       (images, pixels, heads, channels)
//   levels      (levels, 3) as height, width, first pixel
//   locations   (images, queries, heads, levels, points, 2) as x, y from 0 to 1, in Real<T>
//   weights     (images, queries, heads, levels, points) in Real<T>
//   out         (images, queries, heads, channels)
#pragma once

#include "common/device.h"
#include "ops/bilinear.h"

namespace toolkit {

struct AttentionShape {
  int64_t images, pixels, heads, channels, queries, levels, points;
};

struct Level {
  int64_t height, width, first;
};

// One sample of one head of one query. `index` is its place in `weights`.
template <class T>
struct AttentionPoint : Bilinear<T> {
  T attention;

  // The level's pixels lie `stride` apart.
  TOOLKIT_HOST_DEVICE AttentionPoint(Level level, int64_t stride, const T* locations, const T* weights, int64_t index)
      : attention(weights[index]) {
    const T x = locations[2 * index] * T(level.width) - T(0.5), y = locations[2 * index + 1] * T(level.height) - T(0.5);
    this->locate(y, x, level.height, level.width, level.first * stride, stride);
  }

  TOOLKIT_HOST_DEVICE T weight(int k) const { return this->share(k) * attention; }

  // dots[k] is the sum, over the channels, of the output's gradient times corner k.
  TOOLKIT_HOST_DEVICE void write_gradients(Level level, const T* dots, T* locations, T* weights, int64_t index) const {
    locations[2 * index] = attention * T(level.width) * this->slope_x(dots);
    locations[2 * index + 1] = attention * T(level.height) * this->slope_y(dots);
    weights[index] = this->blend(dots);
  }
};

// Every level must lie within the pixels. The CPU takes float and double, and its results do not depend on
// the threads. Its backward pass sets all of `grad_value`.
TOOLKIT_SIMD_DECLARE(void deformable_attention(Cpu, Dtype, AttentionShape, const void* value, const Level* levels,
                                               const void* locations, const void* weights, void* out);
                     void deformable_attention_backward(Cpu, Dtype, AttentionShape, const void* value,
                                                        const Level* levels, const void* locations, const void* weights,
                                                        const void* grad, void* grad_locations, void* grad_weights,
                                                        void* grad_value);)

namespace cuda {
// Nothing on the host has seen the levels. One that does not lie within the pixels makes the output NaN.
void deformable_attention(Gpu, Dtype, AttentionShape, const void* value, const Level* levels, const void* locations,
                          const void* weights, void* out);
// `grad_value` and `sum_scale` are those of with_sums in common/gpu.cuh.
void deformable_attention_backward(Gpu, Dtype, AttentionShape, const void* value, const Level* levels,
                                   const void* locations, const void* weights, const void* grad, void* grad_locations,
                                   void* grad_weights, void* grad_value, const double* sum_scale);
}  // namespace cuda

}  // namespace toolkit
