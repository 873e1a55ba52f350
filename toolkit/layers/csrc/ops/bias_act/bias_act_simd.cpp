#include "ops/bias_act/bias_act.h"

#include <numeric>
#include <vector>

#include "ops/bias_act/blocks.h"
#include "common/memory.h"
#include "common/parallel.h"

namespace toolkit::TOOLKIT_PATH {
namespace {

// Any NaN becomes one that `write` can round.
template <class R>
R plain(R value) {
  return value == value ? value : R(NAN);
}

// `bias` advances by `bias_step` for each block: 0 repeats its first block.
template <Activation act, bool derivative, class T, class R = Real<T>>
void respond(const Response<R> response, int64_t blocks, const T* in, const R* bias, int64_t bias_step,
             const T* factor, T* out) {
  for (int64_t at = 0; at < blocks * kBlock<T>; at += kBlock<T>, bias += bias_step) {
    const Block<R> x = read(in + at), b = read(bias), z{x.first + b.first, x.second + b.second};
    if constexpr (derivative) {
      const Block<R> f = read(factor + at);
      write(out + at, Block<R>{response.template derivative<act>(z.first, f.first),
                               response.template derivative<act>(z.second, f.second)});
    } else {
      write(out + at, Block<R>{response.template value<act>(z.first), response.template value<act>(z.second)});
    }
  }
}

template <class T, class R = Real<T>>
void respond_all(Cpu cpu, BiasLayout layout, const T* in, const R* bias, const T* factor, Activation act,
                 Response<R> response, T* out) {
  constexpr int kSize = kBlock<T>;
  // Adding -0 changes nothing, not even the sign of a zero.
  const R no_bias = R(-0.0);
  if (!bias) bias = &no_bias, layout.channels = 1, layout.stride = layout.count;

  // Short runs are better served by writing their biases out until they repeat.
  const bool long_runs = layout.stride >= 16 * kSize;
  int64_t period = layout.channels * layout.stride;
  std::vector<Block<R>> memory;
  R* pattern = nullptr;
  if (!long_runs) {
    // If the pattern is whole blocks, each is read from an aligned address.
    const int64_t once = period, whole = std::lcm(once, int64_t(kSize)), unit = whole <= 2048 ? whole : once;
    period = std::min(layout.count, unit * ceil_div(768, unit));
    memory.resize(period / kSize + 2);
    pattern = (R*)memory.data();
    for (int64_t c = 0; c < layout.channels; ++c)
      std::fill_n(pattern + c * layout.stride, layout.stride, plain(bias[c]));
    for (int64_t i = once, size = period + kSize; i < size; i *= 2)
      std::copy_n(pattern, std::min(i, size - i), pattern + i);
  }
  const int64_t run = long_runs ? layout.stride : period;

  decltype(&respond<Activation::linear, false, T>) kernel = nullptr;
  with_activation(act, [&](auto a) { kernel = factor ? respond<a.value, true, T> : respond<a.value, false, T>; });

  // Equal shares for the threads, in pieces so large that two of them seldom fault in the same huge page.
  const int64_t pieces = cpu.threads * (1 + layout.count * sizeof(T) / cpu.threads / (16 << 20));
  const int64_t grain = std::max<int64_t>(ceil_div(ceil_div(layout.count, pieces), kSize) * kSize, 1 << 14);
  prefer_huge_pages(out, layout.count * sizeof(T));
  parallel_for(layout.count, grain, cpu, [&](int64_t i, int64_t end, int) {
    int64_t channel = i / run % layout.channels, along = i % run;
    while (i < end) {
      // Blocks stay aligned, so the last one of a run takes its last few biases from the next.
      alignas(64) R block[kSize];
      const int64_t next = channel + 1 == layout.channels ? 0 : channel + 1, rest = run - along;
      if (long_runs) {
        const R own = plain(bias[channel]), following = plain(bias[next]);
        for (int k = 0, size = int(std::min<int64_t>(rest, kSize)); k < kSize; ++k)
          block[k] = k < size ? own : following;
      }
      const R* biases = long_runs ? block : pattern + along;
      int64_t blocks = long_runs ? std::max<int64_t>(rest / kSize, 1) : ceil_div(rest, kSize);
      blocks = std::min(blocks, (end - i) / kSize);
      if (blocks == 0) {
        T last_in[kSize] = {}, last_factor[kSize] = {}, last_out[kSize];
        std::copy(in + i, in + end, last_in);
        if (factor) std::copy(factor + i, factor + end, last_factor);
        kernel(response, 1, last_in, biases, 0, last_factor, last_out);
        std::copy_n(last_out, end - i, out + i);
        return;
      }
      kernel(response, blocks, in + i, biases, long_runs ? 0 : kSize, factor ? factor + i : nullptr, out + i);
      i += blocks * kSize, along += blocks * kSize;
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
                Response<R>{plain(R(alpha)), plain(R(gain)), R(limit), order}, (T*)out);
  });
}

}  // namespace toolkit::TOOLKIT_PATH
