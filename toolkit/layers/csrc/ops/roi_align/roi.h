// Where ROIAlign samples a feature map, for upright and rotated boxes, on the CPU and the GPU.
#pragma once

#include "ops/boxes/rotated_iou.h"

namespace toolkit {

struct RoiAlignShape {
  int64_t images, channels, height, width, channels_last;
  int64_t rois, rotated;  // a box is 5 numbers, or 6 if it is rotated; the first is its image
  int64_t bins_y, bins_x, sampling_ratio, aligned;

  TOOLKIT_HOST_DEVICE int64_t channel_stride() const { return channels_last ? 1 : height * width; }
  TOOLKIT_HOST_DEVICE int64_t pixel_stride() const { return channels_last ? channels : 1; }
  TOOLKIT_HOST_DEVICE int64_t image_stride() const { return channels * height * width; }
};

// The two pixels around a position on one axis. Up to a pixel beyond the map, the edge is repeated.
template <class T>
struct Neighbours {
  bool inside;
  int low, high;
  T fraction;  // the weight of `high`

  TOOLKIT_HOST_DEVICE Neighbours(T position, int size) {
    inside = (position >= -1) & (position <= T(size));
    position = clamp(position, T(0), T(size - 1));
    low = lesser(int(position), size - 1), high = lesser(low + 1, size - 1);
    fraction = position - T(low);
  }
};

// One side of a box: bins of `bin_size` from `start`, each with `samples` evenly spaced samples.
template <class T>
struct RoiAxis {
  T start, bin_size, step;
  T visible_from, visible_to;  // the map lies within these
  int samples;

  static TOOLKIT_HOST_DEVICE RoiAxis over(T start, T length, int64_t bins, int64_t sampling_ratio, T from, T to) {
    const T bin_size = length / T(bins);
    const T wanted = sampling_ratio > 0 ? T(sampling_ratio) : std::ceil(bin_size);
    const int samples = int(clamp(wanted, T(0), T(1 << 22)));
    return {start, bin_size, bin_size / T(greater(samples, 1)), from, to, samples};
  }

  TOOLKIT_HOST_DEVICE T at(int bin, int sample) const {
    return start + T(bin) * bin_size + (T(sample) + T(0.5)) * step;
  }

  // The samples of `bin` that can touch the map, so that a huge box costs no more than the map's size.
  TOOLKIT_HOST_DEVICE void visible(int bin, int& begin, int& end) const {
    begin = 0, end = samples;
    if (samples <= 8 || !(step > 0)) return;
    const T origin = start + T(bin) * bin_size;
    begin = int(clamp((visible_from - origin) / step - 2, T(0), T(samples)));
    end = int(clamp((visible_to - origin) / step + 2, T(0), T(samples)));
  }
};

template <class T>
struct Roi {
  enum : int64_t { kNotFinite = -1, kNoSuchImage = -2 };

  int64_t image;
  RoiAxis<T> down, across;
  T centre_y, centre_x, sin, cos;  // the frame of the axes, which is the map's own for an upright box
  T weight;                        // of one sample in its bin

  static TOOLKIT_HOST_DEVICE Roi from(const RoiAlignShape& s, const T* rois, int64_t index, T scale) {
    const T* v = rois + index * (5 + s.rotated);
    const T shift = s.aligned ? T(0.5) : T(0);
    Roi roi = {};
    T left = v[1] * scale - shift, top = v[2] * scale - shift, width, height;
    double sin = 0, cos = 1;
    if (s.rotated) {
      roi.centre_x = left, roi.centre_y = top;
      width = v[3] * scale, height = v[4] * scale, left = -width / 2, top = -height / 2;
      sin_cos_degrees(v[5], sin, cos);
    } else {
      width = (v[3] * scale - shift) - left, height = (v[4] * scale - shift) - top;
    }
    roi.sin = T(sin), roi.cos = T(cos);
    roi.image = kNotFinite;
    if (!is_finite(v[0] + width + height + roi.centre_x + roi.centre_y + roi.sin)) return roi;
    roi.image = v[0] > -1 && double(v[0]) < double(s.images) ? int64_t(v[0]) : int64_t(kNoSuchImage);
    if (!s.aligned) width = greater(width, T(1)), height = greater(height, T(1));

    // The map's middle and half-sides, seen from the box's frame.
    const T half_w = T(s.width + 1) / 2, half_h = T(s.height + 1) / 2;
    const T dx = half_w - 1 - roi.centre_x, dy = half_h - 1 - roi.centre_y;
    const T x = dx * roi.cos - dy * roi.sin, reach_x = half_w * std::fabs(roi.cos) + half_h * std::fabs(roi.sin);
    const T y = dx * roi.sin + dy * roi.cos, reach_y = half_w * std::fabs(roi.sin) + half_h * std::fabs(roi.cos);
    roi.down = RoiAxis<T>::over(top, height, s.bins_y, s.sampling_ratio, y - reach_y, y + reach_y);
    roi.across = RoiAxis<T>::over(left, width, s.bins_x, s.sampling_ratio, x - reach_x, x + reach_x);
    roi.weight = 1 / greater(T(roi.down.samples) * T(roi.across.samples), T(1));
    return roi;
  }

  TOOLKIT_HOST_DEVICE T map_y(T y, T x) const { return y * cos - x * sin + centre_y; }
  TOOLKIT_HOST_DEVICE T map_x(T y, T x) const { return y * sin + x * cos + centre_x; }

  // Of the four pixels around a sample, row by row.
  TOOLKIT_HOST_DEVICE T corner_weight(const Neighbours<T>& rows, const Neighbours<T>& columns, int k) const {
    return weight * (k / 2 ? rows.fraction : 1 - rows.fraction) * (k % 2 ? columns.fraction : 1 - columns.fraction);
  }

  // Calls tap(row, column, weight) for the four pixels around each sample of a bin.
  template <class Tap>
  TOOLKIT_HOST_DEVICE void for_each_tap(const RoiAlignShape& s, int bin_y, int bin_x, Tap&& tap) const {
    int y_begin, y_end, x_begin, x_end;
    down.visible(bin_y, y_begin, y_end), across.visible(bin_x, x_begin, x_end);
    for (int i = y_begin; i < y_end; ++i)
      for (int j = x_begin; j < x_end; ++j) {
        const T y = down.at(bin_y, i), x = across.at(bin_x, j);
        const Neighbours<T> rows(map_y(y, x), int(s.height)), columns(map_x(y, x), int(s.width));
        if (!rows.inside || !columns.inside) continue;
        tap(rows.low, columns.low, corner_weight(rows, columns, 0));
        tap(rows.low, columns.high, corner_weight(rows, columns, 1));
        tap(rows.high, columns.low, corner_weight(rows, columns, 2));
        tap(rows.high, columns.high, corner_weight(rows, columns, 3));
      }
  }
};

}  // namespace toolkit
