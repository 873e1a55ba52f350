// The nine activations and their first two derivatives, for the CPU and the GPU.
//
// They call no library and have no branches, so loops over them vectorise. Every exponent is negative,
// so nothing overflows. NaN stays NaN.
#pragma once

#include <cmath>
#include <type_traits>

#include "common/scalar.h"

namespace toolkit {

// Numbered as `cuda_idx` in layers/bias_act.py.
enum class Activation { linear = 1, relu, lrelu, tanh, sigmoid, elu, selu, softplus, swish };

// 1/k! + x/(k+1)! + x^2/(k+2)! ... up to 1/last!, given the factorial of k - 1.
template <int k, int last, class T>
TOOLKIT_HOST_DEVICE T exp_series(T x, double factorial = 1) {
  if constexpr (k == last)
    return T(1 / (factorial * k));
  else
    return T(1 / (factorial * k)) + x * exp_series<k + 1, last>(x, factorial * k);
}

// 1/k + x/(k+2) + x^2/(k+4) ... up to 1/last.
template <int k, int last, class T>
TOOLKIT_HOST_DEVICE T odd_series(T x) {
  if constexpr (k == last)
    return T(1.0 / k);
  else
    return T(1.0 / k) + x * odd_series<k + 2, last>(x);
}

template <class T>
struct Exponential {
  T value, minus_one;
};

// e^x and e^x - 1 for x <= 0, each to a few roundings, from x = n ln 2 + r.
template <class T>
TOOLKIT_HOST_DEVICE Exponential<T> exp_of_negative(T x) {
  constexpr bool single = sizeof(T) == 4;
  using Bits = std::conditional_t<single, uint32_t, uint64_t>;
  // At the floor the exponent field of 2^n is zero, and so is the result.
  x = greater(T(single ? -88 : -709), x);
  // Adding this rounds to a whole number, and leaves n plus the exponent's bias in the lowest bits.
  constexpr T shifter = single ? T(0x1.8p23 + 127) : T(0x1.8p52 + 1023);
  const T shifted = x * T(1.4426950408889634) + shifter, n = shifted - shifter;
  const T power = bit_cast<T>(Bits(bit_cast<Bits>(shifted) << (single ? 23 : 52)));
  // ln 2 in two parts, of which the first is short enough for its product to be exact.
  constexpr T high = single ? T(0.693359375) : T(0.6931471803691238),
              low = single ? T(-2.1219444005469057e-4) : T(1.9082149292705877e-10);
  const T r = (x - n * high) - n * low;
  const T growth = r * exp_series<1, single ? 7 : 13>(r);
  return {power * growth + power, power * growth + (power - 1)};
}

// For a divisor from 1 to 3.
template <class T>
TOOLKIT_HOST_DEVICE T quotient(T a, T b) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(T) == 4) return __fdividef(a, b);
#endif
  return a / b;
}

// ln(1 + t) for t in [0, 1], as 2 artanh(t / (2 + t)).
template <class T>
TOOLKIT_HOST_DEVICE T log_of_one_plus(T t) {
  const T s = quotient(t, 2 + t);
  return 2 * s * odd_series<1, sizeof(T) == 4 ? 13 : 31>(s * s);
}

template <class T>
struct Derivatives {
  T value, first, second;
};

template <Activation act, class T>
TOOLKIT_HOST_DEVICE Derivatives<T> activate(T z, T alpha) {
  const bool positive = z > 0;
  if constexpr (act == Activation::linear) {
    return {z, 1, 0};
  } else if constexpr (act == Activation::relu) {
    return {greater(T(0), z), positive ? T(1) : T(0), 0};
  } else if constexpr (act == Activation::lrelu) {
    const T slope = positive ? T(1) : alpha;
    return {z * slope, slope, 0};
  } else if constexpr (act == Activation::tanh) {
    const auto e = exp_of_negative(-2 * std::fabs(z));
    const T r = quotient(T(1), 1 + e.value), h = std::copysign(e.minus_one * r, z), slope = 4 * e.value * r * r;
    return {h, slope, -2 * h * slope};
  } else if constexpr (act == Activation::elu || act == Activation::selu) {
    constexpr T above = act == Activation::elu ? T(1) : T(1.0507009873554805);
    constexpr T below = act == Activation::elu ? T(1) : T(1.0507009873554805 * 1.6732632423543772);
    const auto e = exp_of_negative(-std::fabs(z));
    const T curve = below * e.value;
    return {positive ? above * z : below * e.minus_one, positive ? above : curve, positive ? T(0) : curve};
  } else {
    const auto e = exp_of_negative(-std::fabs(z));
    // The sigmoid s, then s (1 - s) and 1 - 2 s, without the cancellation of those forms.
    const T r = quotient(T(1), 1 + e.value), s = positive ? r : e.value * r, bell = e.value * r * r;
    const T tilt = (positive ? e.minus_one : -e.minus_one) * r;
    if constexpr (act == Activation::sigmoid)
      return {s, bell, bell * tilt};
    else if constexpr (act == Activation::softplus)
      return {greater(T(0), z) + log_of_one_plus(e.value), s, bell};
    else
      return {z * s, s + z * bell, bell * (2 + z * tilt)};
  }
}

// y(z) = clamp(gain * activation(z)). Order 0 asks for y; 1 and 2 for that derivative times a factor.
template <class T>
struct Response {
  T alpha, gain, limit;  // a negative limit is none
  int order;

  template <Activation act>
  TOOLKIT_HOST_DEVICE T value(T z) const {
    const T bound = limit < 0 ? T(INFINITY) : limit;
    return lesser(bound, greater(-bound, gain * activate<act>(z, alpha).value));
  }

  template <Activation act>
  TOOLKIT_HOST_DEVICE T derivative(T z, T factor) const {
    const Derivatives<T> d = activate<act>(z, alpha);
    const T result = factor * gain * (order == 1 ? d.first : d.second);
    return ((limit < 0) | (std::fabs(gain * d.value) < limit)) ? result : T(0);
  }
};

}  // namespace toolkit
