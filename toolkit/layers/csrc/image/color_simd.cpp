// Colour changes, written without branches so that the compiler vectorises them.
#include "image/kernels.h"

namespace toolkit::image::TOOLKIT_PATH {
namespace {

inline float lesser(float a, float b) { return a < b ? a : b; }
inline float greater(float a, float b) { return a > b ? a : b; }
inline float clip(float value, float top) { return lesser(greater(value, 0), top); }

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

void hsv_pixels(const uint8_t* __restrict source, uint8_t* __restrict target, int64_t count, float hue,
                float saturation, float value) {
  // Hues are in sixths of the circle: red at 0, green at 2 and blue at 4.
  const float turn = 6 * (hue - __builtin_floorf(hue));
  for (int64_t i = 0; i < 3 * count; i += 3) {
    const float r = source[i], g = source[i + 1], b = source[i + 2];
    const float top = greater(r, greater(g, b)), chroma = top - lesser(r, lesser(g, b));
    const float lean = top == r ? g - b : top == g ? b - r : r - g;
    const float turned = (top == r ? 0 : top == g ? 2 : 4) + lean / greater(chroma, 1) + turn;
    const float angle = turned >= 6 ? turned - 6 : turned;
    const float new_top = lesser(top * value, 255);
    const float new_chroma = new_top * lesser(chroma * saturation / greater(top, 1), 1);
    auto channel = [&](float own) {
      const float away = __builtin_fabsf(angle - own);
      return uint8_t(int32_t(new_top - new_chroma * clip(lesser(away, 6 - away) - 1, 1) + 0.5f));
    };
    target[i] = channel(0);
    target[i + 1] = channel(2);
    target[i + 2] = channel(4);
  }
}

}  // namespace toolkit::image::TOOLKIT_PATH
