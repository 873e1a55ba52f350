// The sampling half of deformable convolution. Matrix products with the weights are left to torch.
//
//   map       (images, height, width, channels)
//   offsets   (images, groups, taps, 2, out_height, out_width) as y, x, in Real<T>
//   masks     (images, groups, taps, out_height, out_width) in Real<T>, or null
//   columns   (images, out_height, out_width, taps, channels)
#pragma once

#include "common/device.h"
#include "ops/bilinear.h"

namespace toolkit {

struct DeformShape {
  int64_t images, channels, height, width, out_height, out_width, groups;
  int64_t kernel_h, kernel_w, stride_h, stride_w, padding_h, padding_w, dilation_h, dilation_w;

  TOOLKIT_HOST_DEVICE int64_t taps() const { return kernel_h * kernel_w; }
  TOOLKIT_HOST_DEVICE int64_t out_area() const { return out_height * out_width; }
};

// Where one tap of one output pixel samples the map, for one group of channels.
template <class T>
struct DeformPoint : Bilinear<T> {
  int64_t offset_index, mask_index;
  T mask;

  TOOLKIT_HOST_DEVICE DeformPoint(const DeformShape& s, const T* offsets, const T* masks, int64_t image, int64_t out_y,
                                  int64_t out_x, int64_t tap_y, int64_t tap_x, int64_t group) {
    const int64_t plane = (image * s.groups + group) * s.taps() + tap_y * s.kernel_w + tap_x;
    mask_index = plane * s.out_area() + out_y * s.out_width + out_x;
    offset_index = mask_index + plane * s.out_area();
    mask = masks ? masks[mask_index] : T(1);
    const T y = T(out_y * s.stride_h - s.padding_h + tap_y * s.dilation_h) + offsets[offset_index];
    const T x = T(out_x * s.stride_w - s.padding_w + tap_x * s.dilation_w) + offsets[offset_index + s.out_area()];
    this->locate(y, x, s.height, s.width, image * s.height * s.width * s.channels, s.channels);
  }

  TOOLKIT_HOST_DEVICE T weight(int k) const { return this->share(k) * mask; }

  // dots[k] is the sum, over the group's channels, of the column's gradient times corner k.
  TOOLKIT_HOST_DEVICE void write_gradients(const DeformShape& s, const T* dots, T* offsets, T* masks) const {
    offsets[offset_index] = mask * this->slope_y(dots);
    offsets[offset_index + s.out_area()] = mask * this->slope_x(dots);
    if (masks) masks[mask_index] = this->blend(dots);
  }
};

// The backward pass finds the gradient of the columns in `columns`, and leaves the columns themselves
// there, for the gradient of the weights. It adds to `grad_map`, unless that is null.
// The CPU takes float and double, and its results do not depend on the threads.
TOOLKIT_SIMD_DECLARE(void deform_sample(Cpu, Dtype, DeformShape, const void* map, const void* offsets,
                                        const void* masks, void* columns);
                     void deform_sample_backward(Cpu, Dtype, DeformShape, const void* map, const void* offsets,
                                                 const void* masks, void* columns, void* grad_offsets, void* grad_masks,
                                                 void* grad_map);)

namespace cuda {
void deform_sample(Gpu, Dtype, DeformShape, const void* map, const void* offsets, const void* masks, void* columns);
// `grad_map` and `sum_scale` are those of with_sums in common/gpu.cuh.
void deform_sample_backward(Gpu, Dtype, DeformShape, const void* map, const void* offsets, const void* masks,
                            void* columns, void* grad_offsets, void* grad_masks, void* grad_map,
                            const double* sum_scale);
}  // namespace cuda

}  // namespace toolkit
