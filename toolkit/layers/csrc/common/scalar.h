// Small arithmetic that means the same on the CPU and the GPU, and that loops can vectorise.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "common/simd.h"

namespace toolkit {

// Both give `b` if either is NaN, which is one instruction on x86.
template <class T>
TOOLKIT_HOST_DEVICE T lesser(T a, T b) {
  return a < b ? a : b;
}
template <class T>
TOOLKIT_HOST_DEVICE T greater(T a, T b) {
  return a > b ? a : b;
}

// NaN becomes `low`, so the result is always safe to turn into an index.
template <class T>
TOOLKIT_HOST_DEVICE T clamp(T value, T low, T high) {
  return lesser(greater(value, low), high);
}

template <class T>
TOOLKIT_HOST_DEVICE bool is_finite(T value) {
  return value - value == 0;
}

TOOLKIT_HOST_DEVICE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Leaves the quotient in `value` and returns the remainder. A GPU divides 32 bits far faster than 64.
TOOLKIT_HOST_DEVICE int64_t split_off(int64_t& value, int64_t divisor) {
  const int64_t whole = value;
  value = (whole | divisor) >> 32 ? whole / divisor : int64_t(uint32_t(whole) / uint32_t(divisor));
  return whole - value * divisor;
}

template <class To, class From>
TOOLKIT_HOST_DEVICE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// What follows serves code that is written once for a V that is a real number or a vector of them.

// The integers that are as wide as V's numbers.
template <class V>
using BitsOf = std::conditional_t<std::is_arithmetic_v<V>, std::conditional_t<sizeof(V) == 4, int32_t, int64_t>,
                                  decltype(V() < V())>;

template <class V, class T>
TOOLKIT_HOST_DEVICE V splat(T value) {
  return value - V();
}

template <class V>
TOOLKIT_HOST_DEVICE V with_sign_of(V sign, V value) {
  if constexpr (std::is_arithmetic_v<V>) {
    return std::copysign(value, sign);
  } else {
    const auto mask = bit_cast<BitsOf<V>>(-V());
    return bit_cast<V>((bit_cast<BitsOf<V>>(value) & ~mask) | (bit_cast<BitsOf<V>>(sign) & mask));
  }
}

// The number whose bits are those of `value`, moved up.
template <int places, class V>
TOOLKIT_HOST_DEVICE V shifted_left(V value) {
  if constexpr (std::is_arithmetic_v<V>)
    return bit_cast<V>(bit_cast<std::make_unsigned_t<BitsOf<V>>>(value) << places);
  else
    return bit_cast<V>(bit_cast<BitsOf<V>>(value) << places);
}

template <class V>
TOOLKIT_HOST_DEVICE V magnitude(V value) {
  return with_sign_of(V(), value);
}

}  // namespace toolkit
