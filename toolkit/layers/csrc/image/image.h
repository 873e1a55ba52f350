// Resizing, warping and recolouring images.
#pragma once

#include <cstdint>

namespace toolkit::image {

// Strides are in elements and may be negative.
template <class T>
struct Pixels {
  T* data;
  int64_t height, width, channels;
  int64_t row_stride, pixel_stride, channel_stride;

  bool interleaved() const {
    return (channels == 1 || channel_stride == 1) && (width == 1 || pixel_stride == channels);
  }
  bool planar() const { return width == 1 || pixel_stride == 1; }
};
using Source = Pixels<const uint8_t>;
using Target = Pixels<uint8_t>;

// Numbered as in Pillow.
enum class Filter { nearest, lanczos, bilinear, bicubic, box, hamming };

// The part of a source's axis that is resized, in fractions of its pixels.
struct Span {
  double start, length;
};

// The part of a resized image that is wanted. Its size is the target's.
struct Window {
  int64_t resized_height, resized_width, top, left;
  bool mirrored;
  Span rows, columns;
};

// Resizes with antialiasing, giving the same bytes as Pillow does for each channel. Only the window is
// computed. The target is interleaved or planar.
void resample(Source source, Target target, Window window, Filter filter, int threads);

// Copies pixels of three bytes with any strides, such as those of a turned view, to a contiguous target.
void gather(Source source, uint8_t* target);

struct Warp {
  // Maps a target pixel's (x, y, 1) to a position in the source, where pixel centres are whole numbers.
  double matrix[6];
  Filter filter;  // nearest, bilinear or bicubic
  // Whether the outermost pixels fade into the fill, or reach unchanged to the image's edge.
  bool fade;
  double fill;
};

// The source is contiguous and the target interleaved. T is uint8_t, float or double.
template <class T>
void warp(Pixels<const T> source, Pixels<T> target, const Warp& how, int threads);

// The mean of two runs of bytes, in which the first has `share` parts of 256.
void blend(const uint8_t* first, const uint8_t* second, uint8_t* target, int64_t count, int share,
           int threads);

// For `count` contiguous pixels of three channels.
// Each output channel is matrix[c][0..2] . pixel + matrix[c][3], clipped and rounded down.
void mix_colors(const uint8_t* source, uint8_t* target, int64_t count, const float* matrix, int threads);

// A turn of the hue by a fraction of the circle, and factors for saturation and value.
struct Hsv {
  float hue, saturation, value;
};

// For three channels. The source is interleaved, and may be mirrored. The target is interleaved or planar.
void adjust_hsv(Source source, Target target, Hsv change, int threads);

}  // namespace toolkit::image
