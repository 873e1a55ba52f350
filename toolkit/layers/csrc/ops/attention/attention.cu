// Threads lie along the channels, so that a warp reads, and adds to, neighbouring addresses.
#include "common/gpu.cuh"
#include "ops/attention/attention.h"

namespace toolkit::cuda {
namespace {

constexpr int kThreads = 256;

__device__ __forceinline__ bool fits(Level level, int64_t pixels) {
  const auto within = [pixels](int64_t number) { return uint64_t(number) <= uint64_t(pixels); };
  return within(level.height) && within(level.width) && within(level.first) &&
         within(level.first + level.height * level.width);
}

// A thread has `width` channels of one head of one query.
template <class T, int width>
__global__ void __launch_bounds__(kThreads) attend(AttentionShape s, const T* value, const Level* levels,
                                                   const Real<T>* locations, const Real<T>* weights, T* out) {
  using R = Real<T>;
  int64_t row = thread_index();
  const int64_t channel = split_off(row, s.channels / width) * width, stride = s.heads * s.channels;
  if (row >= s.images * s.queries * s.heads) return;
  int64_t image = row, index = row * s.levels * s.points;
  const int64_t head = split_off(image, s.heads);
  split_off(image, s.queries);
  const T* map = value + image * s.pixels * stride + head * s.channels + channel;

  R sums[width] = {};
  bool valid = true;
  for (int64_t l = 0; l < s.levels; ++l) {
    const Level level = levels[l];
    valid = valid && fits(level, s.pixels);
    for (int64_t p = 0; valid && p < s.points; ++p, ++index) {
      const AttentionPoint<R> point(level, stride, locations, weights, index);
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        Packet<T, width> corner = {};
        if (point.corners[k] >= 0) corner = *(const Packet<T, width>*)(map + point.corners[k]);
#pragma unroll
        for (int i = 0; i < width; ++i) sums[i] += R(corner.values[i]) * point.weight(k);
      }
    }
  }
  Packet<T, width> result;
#pragma unroll
  for (int i = 0; i < width; ++i) result.values[i] = T(valid ? sums[i] : R(NAN));
  *(Packet<T, width>*)(out + row * s.channels + channel) = result;
}

// A team of threads has one sampling point.
template <class T, class Sums>
__global__ void __launch_bounds__(kThreads)
    attend_backward(AttentionShape s, int64_t points, int team, const T* value, const Level* levels,
                    const Real<T>* locations, const Real<T>* weights, const T* grad, Real<T>* grad_locations,
                    Real<T>* grad_weights, Sums grad_value) {
  using R = Real<T>;
  int64_t index = thread_index();
  const int lane = int(split_off(index, team));
  // Spare threads repeat the last point and write nothing, so that whole warps reach the shuffles.
  const bool active = index < points;
  index = lesser(index, points - 1);
  int64_t row = index;
  split_off(row, s.points);
  Level level = levels[split_off(row, s.levels)];
  if (!fits(level, s.pixels)) level = {};
  int64_t image = row;
  const int64_t head = split_off(image, s.heads), stride = s.heads * s.channels;
  split_off(image, s.queries);
  const int64_t origin = image * s.pixels * stride + head * s.channels;
  const AttentionPoint<R> point(level, stride, locations, weights, index);

  R dots[4] = {};
  for (int64_t c = lane; active && c < s.channels; c += team) {
    const R gradient = R(grad[row * s.channels + c]);
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      if (point.corners[k] < 0) continue;
      dots[k] += R(value[origin + point.corners[k] + c]) * gradient;
      grad_value.add(origin + point.corners[k] + c, gradient * point.weight(k));
    }
  }
  sum_over_team(dots, team);
  if (active && lane == 0) point.write_gradients(level, dots, grad_locations, grad_weights, index);
}

}  // namespace

void deformable_attention(Gpu gpu, Dtype dtype, AttentionShape s, const void* value, const Level* levels,
                          const void* locations, const void* weights, void* out) {
  with_dtype(dtype, [&](auto zero) {
    using T = decltype(zero);
    constexpr int kWidest = Packet<T>::kSize;
    const bool packed = s.channels % kWidest == 0 && (uintptr_t(value) | uintptr_t(out)) % sizeof(Packet<T>) == 0;
    const int64_t threads = s.images * s.queries * s.heads * s.channels / (packed ? kWidest : 1);
    auto* kernel = &attend<T, 1>;
    if (packed) kernel = &attend<T, kWidest>;
    launch(gpu, kernel, ceil_div(threads, kThreads), kThreads, s, (const T*)value, levels, (const Real<T>*)locations,
           (const Real<T>*)weights, (T*)out);
  });
}

void deformable_attention_backward(Gpu gpu, Dtype dtype, AttentionShape s, const void* value, const Level* levels,
                                   const void* locations, const void* weights, const void* grad, void* grad_locations,
                                   void* grad_weights, void* grad_value, const double* sum_scale) {
  const int64_t points = s.images * s.queries * s.heads * s.levels * s.points;
  const int team = team_size(s.channels);
  with_dtype(dtype, [&](auto zero) {
    using T = decltype(zero);
    using R = Real<T>;
    with_sums<R>(grad_value, sum_scale, [&](auto sums) {
      launch(gpu, &attend_backward<T, decltype(sums)>, ceil_div(points * team, kThreads), kThreads, s, points, team,
             (const T*)value, levels, (const R*)locations, (const R*)weights, (const T*)grad, (R*)grad_locations,
             (R*)grad_weights, sums);
    });
  });
}

}  // namespace toolkit::cuda
