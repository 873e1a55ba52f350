// Colour changes, written without branches so that the compiler vectorises them.
#include "image/bytes_simd.h"

namespace toolkit::image::TOOLKIT_PATH {
namespace {

template <class T>
inline T lesser(T a, T b) { return a < b ? a : b; }
template <class T>
inline T greater(T a, T b) { return a > b ? a : b; }
inline float clip(float value, float top) { return lesser(greater(value, 0.f), top); }

// Against a constant that it knows, GCC makes a minimum or a maximum into comparisons and blends.
inline float unknown(float value) {
  const volatile float held = value;
  return held;
}

// Where channels do not mix, they need not be told apart. Returns how many bytes were done.
int64_t scale_bytes(const uint8_t* __restrict source, uint8_t* __restrict target, int64_t size,
                    const float* m) {
  constexpr int kBlock = 3 * kWidestVector;
  float gains[kBlock], offsets[kBlock];
  for (int i = 0; i < kBlock; ++i) gains[i] = m[i % 3 * 5], offsets[i] = m[i % 3 * 4 + 3];
  int64_t done = 0;
  for (; done + kBlock <= size; done += kBlock)
    for (int i = 0; i < kBlock; ++i)
      target[done + i] = uint8_t(int32_t(clip(gains[i] * source[done + i] + offsets[i], 255)));
  return done;
}

typedef uint8_t Levels __attribute__((vector_size(sizeof(Bytes))));
typedef uint32_t Words __attribute__((vector_size(sizeof(Bytes))));
typedef int32_t Ints __attribute__((vector_size(sizeof(Bytes))));
typedef float Floats __attribute__((vector_size(sizeof(Bytes))));

// The byte at `shift` of every word, and back. Four such turns take all of a vector, in its own order.
TOOLKIT_INLINE Floats quarter(Levels levels, int shift) {
  return __builtin_convertvector(Ints(Words(levels) >> shift & 255), Floats);
}
TOOLKIT_INLINE Levels at_quarter(Floats values, int shift) {
  return Levels(Words(__builtin_convertvector(values, Ints)) << shift);
}

// Saturation and value set a pixel's top and bottom channels. The hue moves the middle one between them, and
// what would pass either end moves that end's channel inward instead. So the hue itself is never worked out.
class HsvShift {
 public:
  explicit HsvShift(Hsv change) : value_(change.value) {
    // A third of the circle only exchanges channels. What is left is at most one sixth either way.
    const float thirds = 3 * (change.hue - __builtin_floorf(change.hue));
    exchanges_ = int(thirds + 0.5f);
    turn_ = 2 * (thirds - exchanges_);
    fading_ = 1 / lesser(greater(change.saturation, 1e-9f), 256.f);
  }

  // Changes a vector of each of three planes, which are `pitch` apart.
  __attribute__((always_inline)) void apply(uint8_t* planes, int64_t pitch) const {
    const Levels r = Levels(load(planes)), g = Levels(load(planes + pitch)), b = Levels(load(planes + 2 * pitch));
    const Levels top = greater(r, greater(g, b)), bottom = lesser(r, lesser(g, b));
    const Levels chroma = top - bottom, rise = (r ^ g ^ b ^ top ^ bottom) - bottom;
    auto brightest = [&](int shift) { return lesser(quarter(top, shift) * value_, white_); };
    Levels high = {}, middle = {}, low = {};
    if (is_zero(chroma)) {  // As in padding.
      for (int shift = 0; shift < 32; shift += 8) high |= at_quarter(brightest(shift) + 0.5f, shift);
      for (int c = 0; c < 3; ++c) store(planes + c * pitch, Bytes(high));
      return;
    }
    // Whether each channel is at least the next. In every other sixth of the circle, the middle one falls.
    const Levels leads[3] = {Levels(r >= g), Levels(g >= b), Levels(b >= r)};
    const Words falls = Words(leads[0] ^ leads[1] ^ leads[2]);
#pragma GCC unroll 4
    for (int shift = 0; shift < 32; shift += 8) {
      const Floats range = quarter(chroma, shift), bright = brightest(shift);
      const Floats gain = bright / greater(quarter(top, shift) * fading_ + 1e-9f, range);
      const Floats turned = Floats(Words(turn_ * range) ^ (falls << (24 - shift) & 0x80000000u));
      const Floats ceiling = bright + 0.5f, floor = ceiling - gain * range;
      const Floats climb = gain * (quarter(rise, shift) + turned), level = floor + climb;
      high |= at_quarter(lesser(ceiling, ceiling + ceiling - level), shift);
      middle |= at_quarter(lesser(greater(level, floor), ceiling), shift);
      low |= at_quarter(greater(floor, floor - climb), shift);
    }
    for (int c = 0; c < 3; ++c) {
      const Levels end = low ^ ((low ^ high) & leads[c]), is_end = leads[c] ^ leads[(c + 2) % 3];
      store(planes + (c + exchanges_) % 3 * pitch, Bytes(middle ^ ((middle ^ end) & is_end)));
    }
  }

 private:
  static bool is_zero(Levels levels) {
    uint64_t parts[sizeof levels / 8], any = 0;
    std::memcpy(parts, &levels, sizeof levels);
    for (const uint64_t part : parts) any |= part;
    return any == 0;
  }

  Floats white_ = Floats{} + unknown(255);
  float value_, turn_, fading_;
  int exchanges_;
};

}  // namespace

void blend_bytes(const uint8_t* __restrict first, const uint8_t* __restrict second,
                 uint8_t* __restrict target, int64_t count, int share) {
  const uint16_t own = uint16_t(share), other = uint16_t(256 - share);
  for (int64_t i = 0; i < count; ++i) target[i] = uint16_t(first[i] * own + second[i] * other + 128) >> 8;
}

void mix_pixels(const uint8_t* __restrict source, uint8_t* __restrict target, int64_t count,
                const float* __restrict m) {
  const bool mixes = m[1] != 0 || m[2] != 0 || m[4] != 0 || m[6] != 0 || m[8] != 0 || m[9] != 0;
  for (int64_t i = mixes ? 0 : scale_bytes(source, target, 3 * count, m); i < 3 * count; i += 3) {
    const float r = source[i], g = source[i + 1], b = source[i + 2];
    target[i] = uint8_t(int32_t(clip(m[0] * r + m[1] * g + m[2] * b + m[3], 255)));
    target[i + 1] = uint8_t(int32_t(clip(m[4] * r + m[5] * g + m[6] * b + m[7], 255)));
    target[i + 2] = uint8_t(int32_t(clip(m[8] * r + m[9] * g + m[10] * b + m[11], 255)));
  }
}

void hsv_rows(Source source, Target target, Hsv change, int64_t begin, int64_t end) {
  constexpr int64_t kBlock = 1024;
  const HsvShift shift(change);
  alignas(kWidestVector) uint8_t planes[3 * kBlock] = {};
  for (int64_t y = begin; y < end; ++y) {
    for (int64_t x = 0; x < target.width; x += kBlock) {
      const int64_t count = lesser(target.width - x, kBlock);
      split_pixels(source.data + y * source.row_stride + x * source.pixel_stride, source.pixel_stride, count, planes, kBlock);
      for (int64_t i = 0; i < count; i += sizeof(Bytes)) shift.apply(planes + i, kBlock);
      uint8_t* out = target.data + y * target.row_stride + x * target.pixel_stride;
      if (target.interleaved()) {
        for (int64_t i = 0; i < count; ++i)
          for (int c = 0; c < 3; ++c) out[3 * i + c] = planes[c * kBlock + i];
      } else {
        for (int c = 0; c < 3; ++c) std::memcpy(out + c * target.channel_stride, planes + c * kBlock, count);
      }
    }
  }
}

}  // namespace toolkit::image::TOOLKIT_PATH
