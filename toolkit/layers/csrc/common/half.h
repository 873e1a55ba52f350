// The two 16-bit float types. They are only stored: arithmetic is done in Real<T>.
#pragma once

#include <type_traits>

#include "common/device.h"
#include "common/scalar.h"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

namespace toolkit {

// Rounds floats to halves, which fill the low 16 bits.
template <class V>
TOOLKIT_HOST_DEVICE BitsOf<V> to_half_bits(V value) {
  using Bits = BitsOf<V>;
  const V size = lesser(magnitude(value), splat<V>(65536.f));
  // The sum of `size` and a power of two that is 2^13 times as large is rounded just where a half ends.
  const Bits exponent = bit_cast<Bits>(greater(size, splat<V>(0x1p-14f))) & 0x7f800000;
  const Bits steps = bit_cast<Bits>(size + bit_cast<V>(exponent + (13 << 23))) & 0xfff;
  const Bits bits = (exponent >> 13) - (113 << 10) + steps;
  return (value == value ? bits : splat<Bits>(0x7e00)) | (bit_cast<Bits>(value) >> 16 & 0x8000);
}

template <class V>
TOOLKIT_HOST_DEVICE V from_half_bits(BitsOf<V> bits) {
  const BitsOf<V> size = bits & 0x7fff, moved = (size << 13) + (112 << 23);
  // Below 2^-14 there is no leading one. Taking it off again needs no slow arithmetic on subnormal floats.
  const V value = bit_cast<V>(size >= 0x7c00 ? moved + (112 << 23) : moved);
  return with_sign_of(shifted_left<16>(bit_cast<V>(bits)), lesser(value + value - 0x1p-14f, value));
}

struct Half {
  uint16_t bits;

  Half() = default;

  explicit TOOLKIT_HOST_DEVICE Half(float value) {
#ifdef __CUDA_ARCH__
    bits = __half_as_ushort(__float2half_rn(value));
#else
    bits = uint16_t(to_half_bits(value));
#endif
  }

  TOOLKIT_HOST_DEVICE operator float() const {
#ifdef __CUDA_ARCH__
    return __half2float(__ushort_as_half(bits));
#else
    return from_half_bits<float>(bits);
#endif
  }
};

struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;

  explicit TOOLKIT_HOST_DEVICE BFloat16(float value) {
#ifdef __CUDA_ARCH__
    bits = __bfloat16_as_ushort(__float2bfloat16_rn(value));
#else
    const uint32_t wide = bit_cast<uint32_t>(value);
    bits = uint16_t((value != value ? 0x7fc00000 : wide + 0x7fff + (wide >> 16 & 1)) >> 16);
#endif
  }

  TOOLKIT_HOST_DEVICE operator float() const { return bit_cast<float>(uint32_t(bits) << 16); }
};

template <class T>
using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;

// Calls body(T()) with the type that `dtype` names.
template <class Body>
void with_dtype(Dtype dtype, Body&& body) {
  if (dtype == Dtype::float16) return body(Half());
  if (dtype == Dtype::bfloat16) return body(BFloat16());
  with_real(dtype, body);
}

}  // namespace toolkit
