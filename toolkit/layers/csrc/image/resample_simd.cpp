// Resamples across and then down. For the first pass a strip of rows is transposed, so that each byte of a
// row becomes one vector. Both passes are then weighted sums of whole vectors, and mirroring, channel order
// and planar output are only the order in which columns are taken.
#include "image/bytes_simd.h"

namespace toolkit::image::TOOLKIT_PATH {
namespace {

constexpr int64_t kBytes = sizeof(Bytes);

// `tap(k)` loads the k-th source vector.
template <Blend kind, class Tap>
inline __attribute__((always_inline)) Bytes blend(Tap tap, int32_t count, const WeightPair* pairs) {
  if constexpr (kind == Blend::copy) {
    return tap(0);
  } else if constexpr (kind == Blend::lerp) {
    return lerp(tap(0), tap(count - 1), *pairs);
  } else {
    Sum sum;
    for (int32_t k = 0; k < count; k += 2) sum.add(tap(k), tap(k + 1 < count ? k + 1 : k), pairs[k / 2]);
    return sum.result();
  }
}

// Transposes the source rows from `first` into `strip`, repeating row `last` once they run out.
void load_strip(const Resampling& job, int64_t first, int64_t last, uint8_t* strip) {
  const uint8_t* rows[kBytes];
  uint8_t padded[kBytes][16] = {};
  for (int64_t i = 0; i < kBytes; ++i) {
    rows[i] = job.source + (first + i < last ? first + i : last) * job.row_stride;
    if (job.span < 16) rows[i] = static_cast<uint8_t*>(std::memcpy(padded[i], rows[i], job.span));
  }
  const int64_t final_block = job.span < 16 ? 0 : job.span - 16;
  for (int64_t x = 0; x < job.span; x += 16) {
    const int64_t at = x < final_block ? x : final_block;
    Bytes v[16];
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i) v[i] = load_lanes(rows + i, at);
    transpose(v);
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i) store(strip + (at + i) * kBytes, v[i]);
  }
}

template <Blend kind>
void resample_strip(const Resampling& job, const uint8_t* strip, uint8_t* const* rows) {
  const int64_t step = job.pixel_stride * kBytes, count = job.column_count;
  const Taps* columns = job.columns;
  const WeightPair* pairs = job.column_pairs;
  for (int64_t x = 0; x < count; x += 16) {
    Bytes v[16];
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i) {
      const Taps taps = columns[x + i];
      const uint8_t* first = strip + taps.first * kBytes;
      v[i] = blend<kind>([&](int32_t k) { return load(first + k * step); }, taps.count, pairs + taps.weights);
    }
    transpose(v);
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i) store_lanes(v[i], rows + i, x);
  }
}

template <Blend kind>
void resample_row(const Resampling& job, const uint8_t* const* rows, Taps taps, uint8_t* target) {
  const int64_t size = job.plane_bytes;
  // Copies that the compiler knows no store can change, so they stay in registers.
  const uint8_t *first = rows[0], *last = rows[taps.count - 1];
  const WeightPair only = kind == Blend::lerp ? job.row_pairs[taps.weights] : WeightPair{};
  const WeightPair* pairs = kind == Blend::lerp ? &only : job.row_pairs + taps.weights;
  for (int64_t plane = 0; plane < job.planes; ++plane) {
    auto compute = [&](int64_t x) {
      const int64_t at = plane * size + x;
      auto tap = [&](int32_t k) { return load((kind == Blend::sum ? rows[k] : k ? last : first) + at); };
      return blend<kind>(tap, kind == Blend::lerp ? 2 : taps.count, pairs);
    };
    uint8_t* out = target + plane * job.plane_stride;
    if (size < kBytes) {
      const Bytes all = compute(0);
      std::memcpy(out, &all, size);
      continue;
    }
    // The first and last vectors overlap their neighbours, so that the others are stored aligned.
    store(out, compute(0));
    for (int64_t x = kBytes - reinterpret_cast<uintptr_t>(out) % kBytes; x + kBytes < size; x += kBytes)
      store(out + x, compute(x));
    store(out + size - kBytes, compute(size - kBytes));
  }
}

}  // namespace

void split_rows(Source source, Target target) {
  for (int64_t y = 0; y < target.height; ++y)
    split_pixels(source.data + y * source.row_stride, source.pixel_stride, target.width,
                 target.data + y * target.row_stride, target.channel_stride);
}

void resample_rows(const Resampling& job, int64_t begin, int64_t end, Scratch scratch) {
  constexpr decltype(&resample_strip<Blend::sum>) across[] = {
      resample_strip<Blend::copy>, resample_strip<Blend::lerp>, resample_strip<Blend::sum>};
  constexpr decltype(&resample_row<Blend::sum>) down[] = {
      resample_row<Blend::copy>, resample_row<Blend::lerp>, resample_row<Blend::sum>};
  int64_t next = job.rows[begin].first, last = 0;
  for (int64_t y = begin; y < end; ++y) {
    const Taps taps = job.rows[y];
    if (taps.first < next) next = taps.first;
    if (taps.first + taps.count - 1 > last) last = taps.first + taps.count - 1;
  }
  const uint32_t ring_rows = uint32_t(job.ring_rows - kWidestVector + kBytes);
  auto ring_row = [&](int64_t y) { return scratch.ring + uint32_t(y) % ring_rows * job.ring_pitch; };

  for (int64_t y = begin; y < end; ++y) {
    const Taps taps = job.rows[y];
    for (; next < taps.first + taps.count; next += kBytes) {
      uint8_t* rows[kBytes];
      for (int64_t i = 0; i < kBytes; ++i) rows[i] = ring_row(next + i);
      load_strip(job, next, last, scratch.strip);
      across[int(job.column_blend)](job, scratch.strip, rows);
    }
    for (int32_t k = 0; k < taps.count; ++k) scratch.taps[k] = ring_row(taps.first + k);
    down[int(job.row_blend)](job, scratch.taps, taps, job.target + y * job.target_row_stride);
  }
}

}  // namespace toolkit::image::TOOLKIT_PATH
