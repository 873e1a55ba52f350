#include "bias_act/bias_act.h"

#include <vector>

#include "common/half.h"
#include "common/memory.h"
#include "common/parallel.h"

#ifdef __F16C__
#include <immintrin.h>
#endif

namespace toolkit::TOOLKIT_PATH {
namespace {

// A run of elements whose bias is one number, or else a number for each.
template <Activation act, bool one_bias, class T>
void respond(const Response<T> response, int64_t n, const T* __restrict in, const T* __restrict bias,
             const T* __restrict factor, T* __restrict out) {
  if (response.order == 0) {
    for (int64_t i = 0; i < n; ++i) out[i] = response.template value<act>(in[i] + bias[one_bias ? 0 : i]);
  } else {
    for (int64_t i = 0; i < n; ++i)
      out[i] = response.template derivative<act>(in[i] + bias[one_bias ? 0 : i], factor[i]);
  }
}

template <class From, class To>
void convert(int64_t n, const From* __restrict from, To* __restrict to) {
  int64_t i = 0;
#ifdef __F16C__
  if constexpr (std::is_same_v<From, Half>)
    for (; i + 8 <= n; i += 8) _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i*)(from + i))));
  if constexpr (std::is_same_v<To, Half>)
    for (; i + 8 <= n; i += 8)
      _mm_storeu_si128((__m128i*)(to + i), _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT));
#endif
  for (; i < n; ++i) {
    if constexpr (std::is_same_v<To, float>)
      to[i] = from[i];
    else
      to[i].bits = To(from[i]).bits;
  }
}

template <class T, class R = Real<T>>
void respond_all(Cpu cpu, BiasLayout layout, const T* in, const R* bias, const T* factor, Activation act,
                 Response<R> response, T* out) {
  // Adding -0 changes nothing, not even the sign of a zero.
  const R no_bias = R(-0.0);
  if (!bias) bias = &no_bias, layout.channels = 1, layout.stride = layout.count;

  // Short runs would waste the vectors, so their biases are written out until they repeat.
  const bool one_bias = layout.stride >= 256;
  std::vector<R> pattern;
  if (!one_bias) {
    const int64_t period = layout.channels * layout.stride;
    pattern.resize(std::min(layout.count, period * ceil_div(1024, period)));
    for (int64_t c = 0; c < layout.channels; ++c) std::fill_n(&pattern[c * layout.stride], layout.stride, bias[c]);
    for (size_t i = period; i < pattern.size(); i += period) std::copy_n(&pattern[0], period, &pattern[i]);
  }
  const int64_t run = one_bias ? layout.stride : pattern.size();

  decltype(&respond<Activation::linear, true, R>) kernel = nullptr;
  with_activation(act, [&](auto a) { kernel = one_bias ? respond<a.value, true, R> : respond<a.value, false, R>; });

  prefer_huge_pages(out, layout.count * sizeof(T));
  // Two threads that fault in the same huge page would both clear it.
  const int64_t grain = clamp<int64_t>(layout.count / cpu.threads + 63, 1 << 14, (4 << 20) / sizeof(T)) & -64;
  parallel_for(layout.count, grain, cpu, [&](int64_t i, int64_t end, int) {
    constexpr int64_t kStaged = 512;
    int64_t channel = i / run % layout.channels, along = i % run;
    while (i < end) {
      const R* biases = one_bias ? bias + channel : &pattern[along];
      int64_t n = std::min(end - i, run - along);
      if constexpr (std::is_same_v<T, R>) {
        kernel(response, n, in + i, biases, factor ? factor + i : nullptr, out + i);
      } else {
        alignas(64) R wide_in[kStaged], wide_factor[kStaged], wide_out[kStaged];
        n = std::min(n, kStaged);
        convert(n, in + i, wide_in);
        if (factor) convert(n, factor + i, wide_factor);
        kernel(response, n, wide_in, biases, wide_factor, wide_out);
        convert(n, wide_out, out + i);
      }
      i += n, along += n;
      if (along == run) along = 0, channel = channel + 1 == layout.channels ? 0 : channel + 1;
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
