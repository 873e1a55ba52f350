// Works out the taps and weights of a resampling, and shares its rows among threads.
#include <cmath>
#include <cstring>
#include <vector>

#include "common/parallel.h"
#include "image/kernels.h"

namespace toolkit::image {
namespace {

constexpr double kPi = 3.14159265358979323846;
constexpr int32_t kOne = 1 << kWeightBits;

double sinc(double x) { return x == 0 ? 1 : std::sin(x * kPi) / (x * kPi); }

double radius(Filter filter) {
  return filter == Filter::lanczos ? 3 : filter == Filter::bicubic ? 2 : filter == Filter::box ? 0.5 : 1;
}

inline __attribute__((always_inline)) double response(Filter filter, double offset) {
  if (filter == Filter::box) return offset > -0.5 && offset <= 0.5;
  const double x = std::abs(offset);
  if (x >= radius(filter)) return 0;
  switch (filter) {
    case Filter::lanczos: return sinc(x) * sinc(x / 3);
    case Filter::bicubic: return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : -0.5 * (((x - 5) * x + 8) * x - 4);
    case Filter::hamming: return x == 0 ? 1 : sinc(x) * (0.54f + 0.46f * std::cos(x * kPi));
    default: return 1 - x;
  }
}

WeightPair split(int32_t a, int32_t b) {
  const int8_t high_a = int8_t((a + 0x8000) >> 16), high_b = int8_t((b + 0x8000) >> 16);
  return {{int16_t(a), int16_t(b)}, {high_a, high_b, high_a, high_b}};
}

bool keeps(Span span, int64_t size) { return span.start == 0 && span.length == size; }

// The taps of `count` positions from `start`, where `span` of an axis of `from` pixels is resized to `to`.
struct Axis {
  std::vector<Taps> taps;
  std::vector<WeightPair> pairs;
  Blend blend = Blend::copy;
  int64_t reach = 1;  // No position has more taps, counting those of weight zero.

  Axis(int64_t from, Span span, int64_t to, int64_t start, int64_t count, Filter filter) {
    taps.reserve(count);
    const double scale = span.length / to;
    if (filter != Filter::nearest && !keeps(span, to)) {
      pack(weigh(from, span.start, scale, start, count, filter));
      return;
    }
    // Pillow adds up its steps, and the rounding of that sum decides ties.
    double centre = span.start + scale / 2;
    for (int64_t i = 0; i < start + count; ++i, centre += scale)
      if (i >= start) taps.push_back({int32_t(std::min(int64_t(centre), from - 1)), 1, 0});
  }

  // Fills `taps`, and returns the fixed-point weights that they point into.
  std::vector<int32_t> weigh(int64_t from, double origin, double scale, int64_t start, int64_t count,
                             Filter filter) {
    const double stretch = std::max(scale, 1.0), support = radius(filter) * stretch, shrink = 1 / stretch;
    reach = std::min(from, 2 * int64_t(std::ceil(support)) + 1);
    std::vector<double> exact(reach);
    std::vector<int32_t> weights(count * (reach + 1));
    for (int64_t i = 0; i < count; ++i) {
      const double centre = origin + (start + i + 0.5) * scale;
      const int64_t first = std::max<int64_t>(int64_t(centre - support + 0.5), 0);
      const int64_t size = std::min(int64_t(centre + support + 0.5), from) - first;
      double total = 0;
      for (int64_t k = 0; k < size; ++k)
        total += exact[k] = response(filter, (first + k - centre + 0.5) * shrink);
      int32_t* fixed = &weights[i * (reach + 1)];
      for (int64_t k = 0; k < size && total != 0; ++k)
        fixed[k] = int32_t(exact[k] / total * kOne + std::copysign(0.5, exact[k]));
      int64_t begin = 0, end = std::max<int64_t>(size, 1);
      while (end > 1 && fixed[end - 1] == 0) --end;
      while (begin + 1 < end && fixed[begin] == 0) ++begin;
      taps.push_back({int32_t(first + begin), int32_t(end - begin), int32_t(fixed + begin - weights.data())});
    }
    return weights;
  }

  void pack(const std::vector<int32_t>& weights) {
    const bool lerp = std::all_of(taps.begin(), taps.end(), [&](const Taps& t) {
      const int32_t* w = &weights[t.weights];
      return t.count <= 2 && w[0] + w[1] == kOne && w[0] >= 0 && w[1] >= 0;
    });
    blend = lerp ? Blend::lerp : Blend::sum;
    pairs.reserve(taps.size() * (reach + 1) / 2);
    for (Taps& t : taps) {
      const int32_t* w = &weights[t.weights];
      t.weights = int32_t(pairs.size());
      for (int32_t k = 0; k < t.count; k += 2) pairs.push_back(split(w[k], w[k + 1]));
      if (lerp) {
        WeightPair& pair = pairs.back();
        pair.low[0] = pair.low[1];
        pair.high[0] = pair.high[2] = int8_t((kOne >> 16) - pair.high[1]);
      }
    }
  }
};

int64_t round_up(int64_t value, int64_t step) { return (value + step - 1) / step * step; }

// Orders the horizontal taps as the bytes of a target row, and narrows the job to the bytes that they read.
std::vector<Taps> lay_out_columns(const Axis& axis, const Source& source, bool mirrored, Resampling& job) {
  int64_t leftmost = source.width, rightmost = 0;
  for (const Taps& t : axis.taps) {
    leftmost = std::min<int64_t>(leftmost, t.first);
    rightmost = std::max<int64_t>(rightmost, t.first + t.count - 1);
  }
  const int64_t last_channel = (source.channels - 1) * source.channel_stride;
  const int64_t lowest = std::min(leftmost * source.pixel_stride, rightmost * source.pixel_stride) +
                         std::min<int64_t>(last_channel, 0);
  job.source = source.data + lowest;
  job.span = (rightmost - leftmost) * std::abs(source.pixel_stride) + std::abs(last_channel) + 1;

  const int64_t width = axis.taps.size(), bytes = width * source.channels;
  const int64_t x_step = job.planes > 1 ? 1 : source.channels, channel_step = job.planes > 1 ? width : 1;
  std::vector<Taps> columns(round_up(bytes, 16));
  for (int64_t c = 0; c < source.channels; ++c) {
    for (int64_t x = 0; x < width; ++x) {
      Taps t = axis.taps[mirrored ? width - 1 - x : x];
      t.first = int32_t(t.first * source.pixel_stride + c * source.channel_stride - lowest);
      columns[x * x_step + c * channel_step] = t;
    }
  }
  std::fill(columns.begin() + bytes, columns.end(), columns[0]);
  return columns;
}

// Kept from call to call, since fresh pages would cost as much as the resampling.
Scratch thread_scratch(const Resampling& job) {
  struct alignas(kWidestVector) Line {
    uint8_t bytes[kWidestVector];
  };
  thread_local std::vector<Line> lines;
  thread_local std::vector<const uint8_t*> taps;
  const int64_t strip = std::max<int64_t>(job.span, 16);
  const size_t needed = strip + job.ring_rows * job.ring_pitch / kWidestVector;
  if (lines.size() < needed) lines.resize(needed);
  taps.resize(job.ring_rows);
  uint8_t* bytes = reinterpret_cast<uint8_t*>(lines.data());
  return {bytes, bytes + strip * kWidestVector, taps.data()};
}

}  // namespace

void resample(Source source, Target target, Window window, Filter filter, int threads) {
  const bool resizes = !keeps(window.rows, window.resized_height) || !keeps(window.columns, window.resized_width);
  if (!resizes && source.interleaved()) {
    Source part = source;
    part.data += window.top * source.row_stride + window.left * source.pixel_stride;
    if (!target.interleaved() && target.channels == 3) {
      if (window.mirrored) part.data += (target.width - 1) * part.pixel_stride, part.pixel_stride *= -1;
      return TOOLKIT_SIMD(split_rows)(part, target);
    }
    if (target.interleaved() && !window.mirrored) {
      for (int64_t y = 0; y < target.height; ++y)
        std::copy_n(part.data + y * part.row_stride, target.width * target.channels,
                    target.data + y * target.row_stride);
      return;
    }
  }
  const Axis across(source.width, window.columns, window.resized_width, window.left, target.width, filter);
  const Axis down(source.height, window.rows, window.resized_height, window.top, target.height, filter);
  Resampling job;
  job.row_stride = source.row_stride;
  job.pixel_stride = source.pixel_stride;
  job.target = target.data;
  job.target_row_stride = target.row_stride;
  job.planes = target.interleaved() ? 1 : target.channels;
  job.plane_stride = target.channel_stride;
  job.plane_bytes = target.width * target.channels / job.planes;
  const std::vector<Taps> columns = lay_out_columns(across, source, window.mirrored, job);
  job.columns = columns.data();
  job.column_count = columns.size();
  job.column_pairs = across.pairs.data();
  job.column_blend = across.blend;
  job.rows = down.taps.data();
  job.row_pairs = down.pairs.data();
  job.row_blend = down.blend;
  job.ring_rows = kWidestVector + down.reach;
  // An odd number of cache lines spreads a strip's rows over the cache's sets.
  job.ring_pitch = (round_up(job.column_count, kWidestVector) + kWidestVector) | kWidestVector;

  const int64_t work = std::max(target.height * job.column_count, source.height * job.span);
  const int64_t bands = std::clamp<int64_t>(work >> 19, 1, std::max(threads, 1));
  parallel_for(target.height, (target.height + bands - 1) / bands, threads,
               [&](int64_t begin, int64_t end, int) {
                 TOOLKIT_SIMD(resample_rows)(job, begin, end, thread_scratch(job));
               });
}

void gather(Source source, uint8_t* target) {
  // In squares, whose rows stay in the cache if the source is read down its columns.
  constexpr int64_t kSide = 32;
  for (int64_t top = 0; top < source.height; top += kSide) {
    for (int64_t left = 0; left < source.width; left += kSide) {
      const int64_t count = std::min(kSide, source.width - left);
      for (int64_t y = top; y < std::min(top + kSide, source.height); ++y) {
        const uint8_t* from = source.data + y * source.row_stride + left * source.pixel_stride;
        uint8_t* to = target + (y * source.width + left) * 3;
        for (int64_t x = 0; x < count; ++x) std::memcpy(to + 3 * x, from + x * source.pixel_stride, 3);
      }
    }
  }
}

}  // namespace toolkit::image
