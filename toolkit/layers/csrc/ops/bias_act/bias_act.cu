#include "ops/bias_act/bias_act.h"
#include "common/gpu.cuh"

namespace toolkit::cuda {
namespace {

// A thread asks for two packets before it uses one, since one each would not keep the memory busy.
constexpr int kThreads = 256, kPackets = 2;

// `size` is below kSize only at the end of a tensor, and views of a tensor need not be aligned.
template <class T>
__device__ __forceinline__ Packet<T> read(const T* from, int size) {
  if (size == Packet<T>::kSize && uintptr_t(from) % 16 == 0) return bit_cast<Packet<T>>(*(const uint4*)from);
  Packet<T> packet = {};
#pragma unroll
  for (int k = 0; k < Packet<T>::kSize; ++k)
    if (k < size) packet.values[k] = from[k];
  return packet;
}

template <class T>
__device__ __forceinline__ void write(T* to, int size, const Packet<T>& packet) {
  if (size == Packet<T>::kSize && uintptr_t(to) % 16 == 0) {
    *(uint4*)to = bit_cast<uint4>(packet);
    return;
  }
#pragma unroll
  for (int k = 0; k < Packet<T>::kSize; ++k)
    if (k < size) to[k] = packet.values[k];
}

// The results for the packet that starts at element `first`.
template <class T, Activation act, bool derivative>
__device__ __forceinline__ Packet<T> transform(const BiasLayout& layout, int64_t first, const Packet<T>& inputs,
                                               const Real<T>* bias, const Packet<T>& factors,
                                               const Response<Real<T>>& response) {
  constexpr int kSize = Packet<T>::kSize;
  Real<T> z[kSize];
#pragma unroll
  for (int k = 0; k < kSize; ++k) z[k] = inputs.values[k];
  if (bias) {
    int64_t run = first, along = split_off(run, layout.stride), channel = split_off(run, layout.channels);
    if (along + kSize <= layout.stride) {
      const Real<T> shared = bias[channel];
#pragma unroll
      for (int k = 0; k < kSize; ++k) z[k] += shared;
    } else if (layout.stride == 1 && channel + kSize <= layout.channels) {
      constexpr int kBiases = Packet<Real<T>>::kSize;
#pragma unroll
      for (int part = 0; part < kSize; part += kBiases) {
        const Packet<Real<T>> biases = read(bias + channel + part, kBiases);
#pragma unroll
        for (int k = 0; k < kBiases; ++k) z[part + k] += biases.values[k];
      }
    } else {
#pragma unroll
      for (int k = 0; k < kSize; ++k) {
        z[k] += bias[channel];
        if (++along == layout.stride) along = 0, channel = channel + 1 == layout.channels ? 0 : channel + 1;
      }
    }
  }

  Packet<T> results;
#pragma unroll
  for (int k = 0; k < kSize; ++k) {
    if constexpr (derivative)
      results.values[k] = T(response.template derivative<act>(z[k], Real<T>(factors.values[k])));
    else
      results.values[k] = T(response.template value<act>(z[k]));
  }
  return results;
}

template <class T, Activation act, bool derivative>
__global__ void __launch_bounds__(kThreads)
    respond(BiasLayout layout, const T* in, const Real<T>* bias, const T* factor, Response<Real<T>> response, T* out) {
  constexpr int kSize = Packet<T>::kSize;
  int64_t firsts[kPackets];
  int sizes[kPackets];
  Packet<T> inputs[kPackets], factors[kPackets];
#pragma unroll
  for (int p = 0; p < kPackets; ++p) {
    firsts[p] = ((int64_t(blockIdx.x) * kPackets + p) * kThreads + threadIdx.x) * kSize;
    sizes[p] = int(clamp(layout.count - firsts[p], int64_t(0), int64_t(kSize)));
    inputs[p] = read(in + firsts[p], sizes[p]);
    factors[p] = derivative ? read(factor + firsts[p], sizes[p]) : inputs[p];
  }
#pragma unroll
  for (int p = 0; p < kPackets; ++p) {
    if (sizes[p] == 0) return;
    write(out + firsts[p], sizes[p],
          transform<T, act, derivative>(layout, firsts[p], inputs[p], bias, factors[p], response));
  }
}

template <class T>
void respond_all(Gpu gpu, BiasLayout layout, const T* in, const Real<T>* bias, const T* factor, Activation act,
                 Response<Real<T>> response, T* out) {
  const int64_t blocks = ceil_div(layout.count, kThreads * kPackets * Packet<T>::kSize);
  with_activation(act, [&](auto constant) {
    constexpr Activation chosen = decltype(constant)::value;
    if (response.order == 0)
      launch(gpu, respond<T, chosen, false>, blocks, kThreads, layout, in, bias, factor, response, out);
    else
      launch(gpu, respond<T, chosen, true>, blocks, kThreads, layout, in, bias, factor, response, out);
  });
}

}  // namespace

void bias_act(Gpu gpu, Dtype dtype, BiasLayout layout, const void* in, const void* bias, const void* factor,
              Activation act, double alpha, double gain, double limit, int order, void* out) {
  with_dtype(dtype, [&](auto zero) {
    using T = decltype(zero);
    using R = Real<T>;
    const Response<R> response{R(alpha), R(gain), R(limit), order};
    respond_all<T>(gpu, layout, (const T*)in, (const R*)bias, (const T*)factor, act, response, (T*)out);
  });
}

}  // namespace toolkit::cuda
