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

struct Half {
  uint16_t bits;

  Half() = default;

  explicit TOOLKIT_HOST_DEVICE Half(float value) {
#ifdef __CUDA_ARCH__
    bits = __half_as_ushort(__float2half_rn(value));
#else
    const uint32_t all = bit_cast<uint32_t>(value), size = all & 0x7fffffff;
    // Below 2^-14 a half counts steps of 2^-24, which is also the step of a float near 0.5.
    const uint32_t tiny = bit_cast<uint32_t>(bit_cast<float>(size) + 0.5f) - bit_cast<uint32_t>(0.5f);
    const uint32_t normal = (size - (112u << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    const uint32_t rounded = size < 113u << 23 ? tiny : lesser(normal, 0x7c00u);
    bits = uint16_t((size > 0x7f800000 ? 0x7e00 : rounded) | (all >> 16 & 0x8000));
#endif
  }

  TOOLKIT_HOST_DEVICE operator float() const {
#ifdef __CUDA_ARCH__
    return __half2float(__ushort_as_half(bits));
#else
    const uint32_t size = bits & 0x7fff;
    const uint32_t normal = (size << 13) + (size >= 0x7c00 ? 224u << 23 : 112u << 23);
    const uint32_t tiny = bit_cast<uint32_t>(float(int32_t(size)) * 0x1p-24f);
    return bit_cast<float>((size < 0x400 ? tiny : normal) | uint32_t(bits & 0x8000) << 16);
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
    const uint32_t all = bit_cast<uint32_t>(value);
    bits = uint16_t((value != value ? 0x7fc00000 : all + 0x7fff + (all >> 16 & 1)) >> 16);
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
