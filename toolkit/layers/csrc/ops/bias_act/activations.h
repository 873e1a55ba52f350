// The nine activations and their first two derivatives, for the CPU and the GPU.
//
// V is a number of type T on the GPU, and a vector of them on the CPU. Every exponent is negative, so
// nothing overflows. NaN stays NaN.
#pragma once

#include "common/scalar.h"

namespace toolkit {

// Numbered as `cuda_idx` in layers/bias_act.py.
enum class Activation { linear = 1, relu, lrelu, tanh, sigmoid, elu, selu, softplus, swish };

// 1/k! + x/(k+1)! + x^2/(k+2)! ... up to 1/last!, given the factorial of k - 1.
template <class T, int k, int last, class V>
TOOLKIT_HOST_DEVICE V exp_series(V x, double factorial = 1) {
  if constexpr (k == last)
    return splat<V>(T(1 / (factorial * k)));
  else
    return T(1 / (factorial * k)) + x * exp_series<T, k + 1, last>(x, factorial * k);
}

// 1/k + x/(k+2) + x^2/(k+4) ... up to 1/last.
template <class T, int k, int last, class V>
TOOLKIT_HOST_DEVICE V odd_series(V x) {
  if constexpr (k == last)
    return splat<V>(T(1.0 / k));
  else
    return T(1.0 / k) + x * odd_series<T, k + 2, last>(x);
}

template <class V>
struct Exponential {
  V value, minus_one;
};

// e^x and e^x - 1 for x <= 0, each to a few roundings, from x = n ln 2 + r.
template <class T, class V>
TOOLKIT_HOST_DEVICE Exponential<V> exp_of_negative(V x) {
  constexpr bool single = sizeof(T) == 4;
  // At the floor the exponent field of 2^n is zero, and so is the result.
  x = greater(splat<V>(T(single ? -88 : -709)), x);
  // Adding this rounds to a whole number, and leaves n plus the exponent's bias in the lowest bits.
  constexpr T shifter = single ? T(0x1.8p23 + 127) : T(0x1.8p52 + 1023);
  const V shifted = x * T(1.4426950408889634) + shifter, n = shifted - shifter;
  const V power = shifted_left<single ? 23 : 52>(shifted);
  // ln 2 in two parts, of which the first is short enough for its product to be exact.
  constexpr T high = single ? T(0.693359375) : T(0.6931471803691238),
              low = single ? T(-2.1219444005469057e-4) : T(1.9082149292705877e-10);
  const V r = (x - n * high) - n * low;
  const V growth = r * exp_series<T, 1, single ? 7 : 13>(r);
  return {power * growth + power, power * growth + (power - 1)};
}

// For a divisor from 1 to 3.
template <class V>
TOOLKIT_HOST_DEVICE V quotient(V a, V b) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(V) == 4) return __fdividef(a, b);
#endif
  return a / b;
}

// ln(1 + t) for t in [0, 1], as 2 artanh(t / (2 + t)).
template <class T, class V>
TOOLKIT_HOST_DEVICE V log_of_one_plus(V t) {
  const V s = quotient(t, 2 + t);
  return 2 * s * odd_series<T, 1, sizeof(T) == 4 ? 13 : 31>(s * s);
}

template <class V>
struct Derivatives {
  V value, first, second;
};

template <Activation act, class T, class V>
TOOLKIT_HOST_DEVICE Derivatives<V> activate(V z, T alpha) {
  const V zero = V(), one = splat<V>(T(1));
  if constexpr (act == Activation::linear) {
    return {z, one, zero};
  } else if constexpr (act == Activation::relu) {
    return {greater(zero, z), z > 0 ? one : zero, zero};
  } else if constexpr (act == Activation::lrelu) {
    return {z < 0 ? z * alpha : z, z > 0 ? one : splat<V>(alpha), zero};
  } else if constexpr (act == Activation::tanh) {
    const auto e = exp_of_negative<T>(-2 * magnitude(z));
    const V r = quotient(one, 1 + e.value), h = with_sign_of(z, e.minus_one * r), slope = 4 * e.value * r * r;
    return {h, slope, -2 * h * slope};
  } else if constexpr (act == Activation::elu || act == Activation::selu) {
    constexpr T above = act == Activation::elu ? T(1) : T(1.0507009873554805);
    constexpr T below = act == Activation::elu ? T(1) : T(1.0507009873554805 * 1.6732632423543772);
    const auto e = exp_of_negative<T>(-magnitude(z));
    const V curve = below * e.value;
    return {z > 0 ? above * z : below * e.minus_one, z > 0 ? splat<V>(above) : curve, z > 0 ? zero : curve};
  } else {
    const auto e = exp_of_negative<T>(-magnitude(z));
    // The sigmoid s, then s (1 - s) and 1 - 2 s, without the cancellation of those forms.
    const V r = quotient(one, 1 + e.value), s = z > 0 ? r : e.value * r, bell = e.value * r * r;
    const V tilt = (z > 0 ? e.minus_one : -e.minus_one) * r;
    if constexpr (act == Activation::sigmoid)
      return {s, bell, bell * tilt};
    else if constexpr (act == Activation::softplus)
      return {greater(zero, z) + log_of_one_plus<T>(e.value), s, bell};
    else
      return {z * s, s + z * bell, bell * (2 + z * tilt)};
  }
}

// y(z) = clamp(gain * activation(z)). Order 0 asks for y; 1 and 2 for that derivative times a factor.
template <class T>
struct Response {
  T alpha, gain, limit;  // a negative limit is none
  int order;

  template <Activation act, class V>
  TOOLKIT_HOST_DEVICE V value(V z) const {
    const V y = gain * activate<act>(z, alpha).value;
    return limit < 0 ? y : lesser(splat<V>(limit), greater(splat<V>(-limit), y));
  }

  template <Activation act, class V>
  TOOLKIT_HOST_DEVICE V derivative(V z, V factor) const {
    const Derivatives<V> d = activate<act>(z, alpha);
    const V result = factor * gain * (order == 1 ? d.first : d.second);
    return limit < 0 ? result : magnitude(gain * d.value) < limit ? result : V();
  }
};

}  // namespace toolkit
