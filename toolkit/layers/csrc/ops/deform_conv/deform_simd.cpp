#include "ops/deform_conv/deform.h"

#include <vector>

#include "common/memory.h"
#include "common/parallel.h"
#include "common/vector.h"

namespace toolkit::TOOLKIT_PATH {
namespace {

// Calls visit(point, offset of its pixel and tap in the columns, group) for the given rows of the output,
// which are numbered through all images, and the given groups.
template <class T, class Visit>
void for_each_point(const DeformShape& s, const T* offsets, const T* masks, int64_t first_row, int64_t last_row,
                    int64_t first_group, int64_t last_group, Visit&& visit) {
  int64_t column = first_row * s.out_width * s.taps() * s.channels;
  for (int64_t row = first_row; row < last_row; ++row) {
    const int64_t image = row / s.out_height, y = row % s.out_height;
    for (int64_t x = 0; x < s.out_width; ++x)
      for (int64_t tap_y = 0; tap_y < s.kernel_h; ++tap_y)
        for (int64_t tap_x = 0; tap_x < s.kernel_w; ++tap_x, column += s.channels)
          for (int64_t group = first_group; group < last_group; ++group)
            visit(DeformPoint<T>(s, offsets, masks, image, y, x, tap_y, tap_x, group), column, group);
  }
}

// Fills the columns. Going backward, it first takes their old contents as the gradient.
template <bool backward, class T>
void gather(Cpu cpu, const DeformShape s, const T* map, const T* offsets, const T* masks, T* columns, T* grad_offsets,
            T* grad_masks) {
  const int64_t size = s.channels / s.groups;
  const std::vector<T> zeros(size);
  const auto visit = [&](const DeformPoint<T>& point, int64_t column, int64_t group) {
    T* __restrict out = columns + column + group * size;
    const T* in[4];
    T w[4], dots[4] = {};
    for (int k = 0; k < 4; ++k)
      in[k] = point.corners[k] < 0 ? zeros.data() : map + point.corners[k] + group * size, w[k] = point.weight(k);
    int64_t c = 0;
    if (size >= kWidth<T>) {
      Vector<T> products[4] = {};
      for (; c + kWidth<T> <= size; c += kWidth<T>) {
        const Vector<T> v[4] = {load(in[0] + c), load(in[1] + c), load(in[2] + c), load(in[3] + c)};
        for (int k = 0; backward && k < 4; ++k) products[k] += v[k] * load(out + c);
        store(out + c, v[0] * w[0] + v[1] * w[1] + v[2] * w[2] + v[3] * w[3]);
      }
      for (int k = 0; backward && k < 4; ++k) dots[k] = sum_of_lanes<T>(products[k]);
    }
    for (; c < size; ++c) {
      for (int k = 0; backward && k < 4; ++k) dots[k] += in[k][c] * out[c];
      out[c] = in[0][c] * w[0] + in[1][c] * w[1] + in[2][c] * w[2] + in[3][c] * w[3];
    }
    if (backward) point.write_gradients(s, dots, grad_offsets, grad_masks);
  };
  const int64_t row_cost = s.out_width * s.taps() * (s.channels + 32 * s.groups);
  parallel_for(s.images * s.out_height, (1 << 18) / row_cost, cpu, [&](int64_t begin, int64_t end, int) {
    for_each_point(s, offsets, masks, begin, end, 0, s.groups, visit);
  });
}

// A task has a slice of the channels of one image, so that no two add to the same number.
template <class T>
void scatter(Cpu cpu, const DeformShape s, const T* offsets, const T* masks, const T* columns, T* grad_map) {
  if (s.images * s.out_area() * s.taps() * s.channels < 1 << 16) cpu.threads = 1;
  const int64_t size = s.channels / s.groups;
  // Slices are whole cache lines.
  const int64_t slice = ceil_div(ceil_div(s.channels, ceil_div(cpu.threads, s.images)), 16) * 16;
  const int64_t slices = ceil_div(s.channels, slice);
  parallel_tasks(s.images * slices, cpu, [&](int64_t image, int) {
    const int64_t first = split_off(image, slices) * slice, last = std::min(first + slice, s.channels);
    const auto visit = [&](const DeformPoint<T>& point, int64_t column, int64_t group) {
      const int64_t begin = std::max(first, group * size), end = std::min(last, (group + 1) * size);
      const T* __restrict in = columns + column;
      for (int k = 0; k < 4; ++k) {
        if (point.corners[k] < 0) continue;
        T* __restrict out = grad_map + point.corners[k];
        const T weight = point.weight(k);
        for (int64_t c = begin; c < end; ++c) out[c] += weight * in[c];
      }
    };
    for_each_point(s, offsets, masks, image * s.out_height, (image + 1) * s.out_height, first / size,
                   ceil_div(last, size), visit);
  });
}

}  // namespace

void deform_sample(Cpu cpu, Dtype dtype, DeformShape s, const void* map, const void* offsets, const void* masks,
                   void* columns) {
  with_real(dtype, [&](auto zero) {
    using T = decltype(zero);
    prefer_huge_pages(columns, s.images * s.out_area() * s.taps() * s.channels * sizeof(T));
    gather<false, T>(cpu, s, (const T*)map, (const T*)offsets, (const T*)masks, (T*)columns, nullptr, nullptr);
  });
}

void deform_sample_backward(Cpu cpu, Dtype dtype, DeformShape s, const void* map, const void* offsets,
                            const void* masks, void* columns, void* grad_offsets, void* grad_masks, void* grad_map) {
  with_real(dtype, [&](auto zero) {
    using T = decltype(zero);
    if (grad_map) scatter(cpu, s, (const T*)offsets, (const T*)masks, (const T*)columns, (T*)grad_map);
    gather<true, T>(cpu, s, (const T*)map, (const T*)offsets, (const T*)masks, (T*)columns, (T*)grad_offsets,
                    (T*)grad_masks);
  });
}

}  // namespace toolkit::TOOLKIT_PATH
