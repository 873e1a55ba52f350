#include "bias_act/bias_act.h"

#include <vector>

#include "common/half.h"
#include "common/memory.h"
#include "common/parallel.h"
#include "common/vector.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace toolkit::TOOLKIT_PATH {
namespace {

// Elements go through in blocks that stay in registers.
constexpr int kBlock = 2 * kWidth<float>;

template <class T>
TOOLKIT_HOST_DEVICE void widen(const T* from, float* to) {
#pragma GCC unroll 2
  for (int i = 0; i < kBlock; ++i) to[i] = from[i];
}

template <class T>
TOOLKIT_HOST_DEVICE void narrow(const float* from, T* to) {
#pragma GCC unroll 2
  for (int i = 0; i < kBlock; ++i) to[i].bits = T(from[i]).bits;
}

// Compilers do not find the instructions for halves by themselves. Rounding mode 0 is to nearest.
#if defined(__AVX512F__)
TOOLKIT_HOST_DEVICE void widen(const Half* from, float* to) {
  for (int i = 0; i < kBlock; i += 16)
    store(to + i, _mm512_maskz_cvtph_ps(-1, _mm256_loadu_si256((__m256i*)(from + i))));
}
TOOLKIT_HOST_DEVICE void narrow(const float* from, Half* to) {
  for (int i = 0; i < kBlock; i += 16)
    _mm256_storeu_si256((__m256i*)(to + i), _mm512_maskz_cvtps_ph(-1, load(from + i), 0));
}
#elif defined(__AVX2__)
TOOLKIT_HOST_DEVICE void widen(const Half* from, float* to) {
  for (int i = 0; i < kBlock; i += 8) store(to + i, _mm256_cvtph_ps(_mm_loadu_si128((__m128i*)(from + i))));
}
TOOLKIT_HOST_DEVICE void narrow(const float* from, Half* to) {
  for (int i = 0; i < kBlock; i += 8) _mm_storeu_si128((__m128i*)(to + i), _mm256_cvtps_ph(load(from + i), 0));
}
#endif

template <Activation act, bool derivative, class R>
TOOLKIT_HOST_DEVICE void respond_block(const Response<R>& response, const R* __restrict in, const R* __restrict bias,
                                       const R* __restrict factor, R* __restrict out) {
  // Left to itself, GCC unrolls such loops in full and then fails to vectorise them.
#pragma GCC unroll 2
  for (int i = 0; i < kBlock; ++i) {
    const R z = in[i] + bias[i];
    out[i] = derivative ? response.template derivative<act>(z, factor[i]) : response.template value<act>(z);
  }
}

// `bias` advances by `bias_step` for each block: 0 repeats its first block.
template <Activation act, bool derivative, class T, class R = Real<T>>
void respond(const Response<R> response, int64_t blocks, const T* __restrict in, const R* __restrict bias,
             int64_t bias_step, const T* __restrict factor, T* __restrict out) {
  for (int64_t at = 0; at < blocks * kBlock; at += kBlock, bias += bias_step) {
    if constexpr (std::is_same_v<T, R>) {
      respond_block<act, derivative>(response, in + at, bias, derivative ? factor + at : nullptr, out + at);
    } else {
      alignas(64) R inputs[kBlock], factors[kBlock], results[kBlock];
      widen(in + at, inputs);
      if (derivative) widen(factor + at, factors);
      respond_block<act, derivative>(response, inputs, bias, factors, results);
      narrow(results, out + at);
    }
  }
}

template <class T, class R = Real<T>>
void respond_all(Cpu cpu, BiasLayout layout, const T* in, const R* bias, const T* factor, Activation act,
                 Response<R> response, T* out) {
  // Adding -0 changes nothing, not even the sign of a zero.
  const R no_bias = R(-0.0);
  if (!bias) bias = &no_bias, layout.channels = 1, layout.stride = layout.count;

  // Short runs are better served by writing their biases out until they repeat.
  const bool long_runs = layout.stride >= 16 * kBlock;
  int64_t period = layout.channels * layout.stride;
  std::vector<R> pattern;
  if (!long_runs) {
    const int64_t once = period;
    period = std::min(layout.count, once * ceil_div(2048, once));
    pattern.resize(period + kBlock);
    for (int64_t c = 0; c < layout.channels; ++c) std::fill_n(&pattern[c * layout.stride], layout.stride, bias[c]);
    for (int64_t i = once, size = pattern.size(); i < size; i *= 2)
      std::copy_n(&pattern[0], std::min(i, size - i), &pattern[i]);
  }
  const int64_t run = long_runs ? layout.stride : period;

  decltype(&respond<Activation::linear, false, T>) kernel = nullptr;
  with_activation(act, [&](auto a) { kernel = factor ? respond<a.value, true, T> : respond<a.value, false, T>; });

  // Equal shares for the threads, in pieces so large that two of them seldom fault in the same huge page.
  const int64_t pieces = cpu.threads * (1 + layout.count * sizeof(T) / cpu.threads / (16 << 20));
  const int64_t grain = std::max<int64_t>(ceil_div(ceil_div(layout.count, pieces), kBlock) * kBlock, 1 << 14);
  prefer_huge_pages(out, layout.count * sizeof(T));
  parallel_for(layout.count, grain, cpu, [&](int64_t i, int64_t end, int) {
    int64_t channel = i / run % layout.channels, along = i % run;
    while (i < end) {
      // Blocks stay aligned, so the last one of a run takes its last few biases from the next.
      alignas(64) R block[kBlock];
      const int64_t next = channel + 1 == layout.channels ? 0 : channel + 1, rest = run - along;
      if (long_runs)
        for (int k = 0, own = int(std::min<int64_t>(rest, kBlock)); k < kBlock; ++k)
          block[k] = k < own ? bias[channel] : bias[next];
      const R* biases = long_runs ? block : &pattern[along];
      int64_t blocks = long_runs ? std::max<int64_t>(rest / kBlock, 1) : ceil_div(rest, kBlock);
      blocks = std::min(blocks, (end - i) / kBlock);
      if (blocks == 0) {
        T last_in[kBlock] = {}, last_factor[kBlock] = {}, last_out[kBlock];
        std::copy(in + i, in + end, last_in);
        if (factor) std::copy(factor + i, factor + end, last_factor);
        kernel(response, 1, last_in, biases, 0, last_factor, last_out);
        std::copy_n(last_out, end - i, out + i);
        return;
      }
      kernel(response, blocks, in + i, biases, long_runs ? 0 : kBlock, factor ? factor + i : nullptr, out + i);
      i += blocks * kBlock, along += blocks * kBlock;
      if (along >= run) along -= run, channel = next;
    }
  });
}

}  // namespace

void bias_act(Cpu cpu, Dtype dtype, BiasLayout layout, const void* in, const void* bias, const void* factor,
              Activation act, double alpha, double gain, double limit, int order, void* out) {
  if (layout.count == 0) return;
  with_dtype(dtype, [&](auto zero) {
    using T = decltype(zero);
    using R = Real<T>;
    respond_all(cpu, layout, (const T*)in, (const R*)bias, (const T*)factor, act,
                Response<R>{R(alpha), R(gain), R(limit), order}, (T*)out);
  });
}

}  // namespace toolkit::TOOLKIT_PATH
