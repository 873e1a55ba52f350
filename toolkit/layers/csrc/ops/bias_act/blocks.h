// Moves elements of any float type between memory and two vectors of the type that they are computed in.
#pragma once

#include "common/half.h"
#include "common/vector.h"

#ifdef __aarch64__
#include <arm_neon.h>
#endif

namespace toolkit::TOOLKIT_PATH {

template <class R>
struct Block {
  Vector<R> first, second;
};

template <class T>
constexpr int kBlock = 2 * kWidth<Real<T>>;

template <class R>
TOOLKIT_HOST_DEVICE Block<R> read(const R* from) {
  return {load(from), load(from + kWidth<R>)};
}

template <class R>
TOOLKIT_HOST_DEVICE void write(R* to, Block<R> block) {
  store(to, block.first), store(to + kWidth<R>, block.second);
}

using Shorts = Vector<uint16_t>;
constexpr auto kShorts = std::make_integer_sequence<int, kWidth<uint16_t>>();

// The floats that have these low and high 16 bits.
TOOLKIT_HOST_DEVICE Block<float> joined(Shorts low, Shorts high) {
  return {Vector<float>(zip<uint16_t, 0>(low, high, kShorts)),
          Vector<float>(zip<uint16_t, kWidth<float>>(low, high, kShorts))};
}

// The low (0) or high (1) 16 bits of each float.
template <int which>
TOOLKIT_HOST_DEVICE Shorts part(Block<float> block) {
  return unzip<uint16_t, which>(Shorts(block.first), Shorts(block.second), kShorts);
}

TOOLKIT_HOST_DEVICE Block<float> read(const BFloat16* from) { return joined(Shorts(), load(&from->bits)); }

// A NaN must have zeros for its low bits, or rounding could carry it into the sign.
TOOLKIT_HOST_DEVICE void write(BFloat16* to, Block<float> block) {
  const Shorts low = part<0>(block), high = part<1>(block);
  store(&to->bits, (low | (high & 1)) > 0x8000 ? high + 1 : high);
}

// Rounding mode 0 is to nearest.
#if defined(__AVX512F__)
TOOLKIT_HOST_DEVICE Vector<float> widen(const Half* from) {
  return _mm512_maskz_cvtph_ps(-1, _mm256_loadu_si256((const __m256i*)from));
}
TOOLKIT_HOST_DEVICE void narrow(Half* to, Vector<float> values) {
  _mm256_storeu_si256((__m256i*)to, _mm512_maskz_cvtps_ph(-1, values, 0));
}
#elif defined(__AVX2__)
TOOLKIT_HOST_DEVICE Vector<float> widen(const Half* from) {
  return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i*)from));
}
TOOLKIT_HOST_DEVICE void narrow(Half* to, Vector<float> values) {
  _mm_storeu_si128((__m128i*)to, _mm256_cvtps_ph(values, 0));
}
#elif defined(__aarch64__)
TOOLKIT_HOST_DEVICE Vector<float> widen(const Half* from) {
  return Vector<float>(vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(&from->bits))));
}
TOOLKIT_HOST_DEVICE void narrow(Half* to, Vector<float> values) {
  vst1_u16(&to->bits, vreinterpret_u16_f16(vcvt_f16_f32(float32x4_t(values))));
}
#endif

#if defined(__AVX2__) || defined(__aarch64__)
TOOLKIT_HOST_DEVICE Block<float> read(const Half* from) { return {widen(from), widen(from + kWidth<float>)}; }

TOOLKIT_HOST_DEVICE void write(Half* to, Block<float> block) {
  narrow(to, block.first), narrow(to + kWidth<float>, block.second);
}
#else
TOOLKIT_HOST_DEVICE Block<float> read(const Half* from) {
  using V = Vector<float>;
  const Block<float> bits = joined(load(&from->bits), Shorts());
  return {from_half_bits<V>(BitsOf<V>(bits.first)), from_half_bits<V>(BitsOf<V>(bits.second))};
}

TOOLKIT_HOST_DEVICE void write(Half* to, Block<float> block) {
  using V = Vector<float>;
  store(&to->bits, part<0>({V(to_half_bits(block.first)), V(to_half_bits(block.second))}));
}
#endif

}  // namespace toolkit::TOOLKIT_PATH
