// Bias, activation, gain and clamp in one pass over memory.
#pragma once

#include "ops/bias_act/activations.h"
#include "common/device.h"

namespace toolkit {

// Element i of a dense tensor takes bias[i / stride % channels].
struct BiasLayout {
  int64_t count, channels, stride;
};

// `bias` is in Real<T>, or null. `factor` is laid out like `in`, and is read only if `order` is 1 or 2.
TOOLKIT_SIMD_DECLARE(void bias_act(Cpu, Dtype, BiasLayout, const void* in, const void* bias, const void* factor,
                                   Activation, double alpha, double gain, double limit, int order, void* out);)

namespace cuda {
void bias_act(Gpu, Dtype, BiasLayout, const void* in, const void* bias, const void* factor, Activation, double alpha,
              double gain, double limit, int order, void* out);
}

// Calls body(constant), where constant.value is `act` as a constant expression.
template <int candidate = 1, class Body>
void with_activation(Activation act, Body&& body) {
  if (int(act) == candidate) return body(std::integral_constant<Activation, Activation(candidate)>());
  if constexpr (candidate < int(Activation::swish)) with_activation<candidate + 1>(act, body);
}

}  // namespace toolkit
