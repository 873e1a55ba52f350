// Affine warps. Each target row is fill, then a few pixels on the source's border, then a run well inside
// the source, where nothing needs checking and the arithmetic vectorises.
#include <cstring>

#include "image/kernels.h"

namespace toolkit::image::TOOLKIT_PATH {
namespace {

constexpr int kChunk = 64;

// A source coordinate along a target row.
struct Line {
  double start, step;
  double at(int64_t x) const { return start + step * x; }
};

struct Run {
  int64_t begin, end;

  // The part in which `line` is within [low, high].
  Run within(Line line, double low, double high) const {
    if (low > high) return {begin, begin};
    if (line.step == 0) return {begin, line.start >= low && line.start <= high ? end : begin};
    const double a = (low - line.start) / line.step, b = (high - line.start) / line.step;
    auto limit = [&](double x) { return x > begin ? x < end ? int64_t(x) : end : begin; };
    const int64_t first = limit(__builtin_ceil(a < b ? a : b)), past = limit(__builtin_floor(a < b ? b : a) + 1);
    return {first, past > first ? past : first};
  }
};

void border_pixel(const Source& source, const Warp& how, double x, double y, uint8_t* out) {
  if (!how.fade && !(x >= -0.5 && y >= -0.5 && x < source.width - 0.5 && y < source.height - 0.5)) return;
  if (!how.bilinear) x = __builtin_rint(x), y = __builtin_rint(y);
  const int64_t left = int64_t(__builtin_floor(x)), top = int64_t(__builtin_floor(y));
  for (int64_t c = 0; c < source.channels; ++c) {
    auto at = [&](int64_t column, int64_t row) -> double {
      const int64_t u = column < 0 ? 0 : column < source.width ? column : source.width - 1;
      const int64_t v = row < 0 ? 0 : row < source.height ? row : source.height - 1;
      if (how.fade && (u != column || v != row)) return how.fill;
      return source.data[v * source.row_stride + u * source.channels + c];
    };
    auto across = [&](int64_t row) { return at(left, row) + (at(left + 1, row) - at(left, row)) * (x - left); };
    out[c] = uint8_t(across(top) + (across(top + 1) - across(top)) * (y - top) + 0.5);
  }
}

// Every pixel is read as four bytes, and the caller keeps far enough from the right edge for that.
template <int kChannels, bool kBilinear>
void inner_chunk(const Source& source, Line x, Line y, int count, uint8_t* out) {
  alignas(64) int32_t offsets[kChunk];
  alignas(64) float right[kChunk], below[kChunk];
  alignas(64) uint32_t corners[4][kChunk], pixels[kChunk];
  const int32_t stride = int32_t(source.row_stride);
  // Floats are exact enough for steps from a whole pixel nearby.
  const int32_t x0 = int32_t(x.start), y0 = int32_t(y.start);
  const float x_start = float(x.start - x0), y_start = float(y.start - y0), dx = float(x.step), dy = float(y.step);
  for (int i = 0; i < kChunk; ++i) {
    const float step = float(i < count ? i : 0), u = x_start + dx * step, v = y_start + dy * step;
    // Adding and taking away 1.5 * 2^23 rounds to a whole number with no special instruction.
    auto whole = [](float value) { return (kBilinear ? value - 0.5f : value) + 12582912.f - 12582912.f; };
    const float column = whole(u), row = whole(v);
    right[i] = u - column;
    below[i] = v - row;
    offsets[i] = (y0 + int32_t(row)) * stride + (x0 + int32_t(column)) * kChannels;
  }
  const uint8_t* data = source.data;
  for (int i = 0; i < kChunk; ++i) {
    const uint8_t* at = data + offsets[i];
    std::memcpy(kBilinear ? &corners[0][i] : &pixels[i], at, 4);
    if constexpr (kBilinear) {
      std::memcpy(&corners[1][i], at + kChannels, 4);
      std::memcpy(&corners[2][i], at + stride, 4);
      std::memcpy(&corners[3][i], at + stride + kChannels, 4);
    }
  }
  if constexpr (kBilinear) {
    for (int i = 0; i < kChunk; ++i) {
      uint32_t pixel = 0;
      for (int shift = 0; shift < 8 * kChannels; shift += 8) {
        auto corner = [&](int k) { return float(int32_t(corners[k][i] >> shift & 255)); };
        const float upper = corner(0) + (corner(1) - corner(0)) * right[i];
        const float lower = corner(2) + (corner(3) - corner(2)) * right[i];
        pixel |= uint32_t(int32_t(upper + (lower - upper) * below[i] + 0.5f)) << shift;
      }
      pixels[i] = pixel;
    }
  }
  if constexpr (kChannels == 3) {
    // Each word's spare byte is overwritten by the next pixel.
    for (int i = 0; i + 1 < count; ++i) std::memcpy(out + 3 * i, &pixels[i], 4);
    std::memcpy(out + 3 * (count - 1), &pixels[count - 1], 3);
  } else {
    for (int i = 0; i < count; ++i)
      for (int c = 0; c < kChannels; ++c) out[i * kChannels + c] = uint8_t(pixels[i] >> 8 * c);
  }
}

}  // namespace

void warp_rows(const Source& source, const Target& target, const Warp& how, int64_t begin, int64_t end) {
  constexpr decltype(&inner_chunk<1, true>) chunks[2][4] = {
      {inner_chunk<1, false>, inner_chunk<2, false>, inner_chunk<3, false>, inner_chunk<4, false>},
      {inner_chunk<1, true>, inner_chunk<2, true>, inner_chunk<3, true>, inner_chunk<4, true>}};
  const auto chunk = chunks[how.bilinear][source.channels - 1];
  const int64_t channels = source.channels;
  const double* m = how.matrix;
  // More than the floats of a chunk can be off by.
  const double margin = 0.01 + 1e-4 * (__builtin_fabs(m[0]) + __builtin_fabs(m[3]));
  const double rightmost = source.width - 1 - 3 / channels - margin, lowest = source.height - 1 - margin;
  for (int64_t row = begin; row < end; ++row) {
    uint8_t* out = target.data + row * target.row_stride;
    const Line x{m[1] * row + m[2], m[0]}, y{m[4] * row + m[5], m[3]};
    const Run near = Run{0, target.width}.within(x, -1, source.width).within(y, -1, source.height);
    const Run inner = near.within(x, margin, rightmost).within(y, margin, lowest);
    std::memset(out, how.fill, inner.begin * channels);
    std::memset(out + inner.end * channels, how.fill, (target.width - inner.end) * channels);
    for (int64_t i = near.begin; i < inner.begin; ++i) border_pixel(source, how, x.at(i), y.at(i), out + i * channels);
    for (int64_t i = inner.begin; i < inner.end; i += kChunk) {
      const int count = int(inner.end - i < kChunk ? inner.end - i : kChunk);
      chunk(source, {x.at(i), x.step}, {y.at(i), y.step}, count, out + i * channels);
    }
    for (int64_t i = inner.end; i < near.end; ++i) border_pixel(source, how, x.at(i), y.at(i), out + i * channels);
  }
}

}  // namespace toolkit::image::TOOLKIT_PATH
