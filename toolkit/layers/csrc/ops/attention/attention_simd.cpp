#include "ops/attention/attention.h"

#include <vector>

#include "common/memory.h"
#include "common/parallel.h"
#include "common/vector.h"

namespace toolkit::TOOLKIT_PATH {
namespace {

// A pixel's channels, and their weight in a sum.
template <class T>
struct Term {
  const T* channels;
  T weight;
};

// Sums `count` vectors at a time, from channel `c` on while that many are left. Returns the next channel.
template <int count, class T>
int64_t sum_vectors(const std::vector<Term<T>>& terms, int64_t c, int64_t channels, T* out) {
  for (; c + count * kWidth<T> <= channels; c += count * kWidth<T>) {
    Vector<T> sums[count] = {};
    for (const Term<T>& term : terms)
      for (int i = 0; i < count; ++i) sums[i] += load(term.channels + c + i * kWidth<T>) * term.weight;
    for (int i = 0; i < count; ++i) store(out + c + i * kWidth<T>, sums[i]);
  }
  return c;
}

template <class T>
void sum_terms(const std::vector<Term<T>>& terms, int64_t channels, T* out) {
  int64_t c = sum_vectors<4>(terms, 0, channels, out);
  c = sum_vectors<2>(terms, c, channels, out);
  for (c = sum_vectors<1>(terms, c, channels, out); c < channels; ++c) {
    T sum = 0;
    for (const Term<T>& term : terms) sum += term.channels[c] * term.weight;
    out[c] = sum;
  }
}

template <class T>
void attend(Cpu cpu, const AttentionShape s, const T* value, const Level* levels, const T* locations, const T* weights,
            T* out) {
  const int64_t stride = s.heads * s.channels, samples = s.levels * s.points;
  const std::vector<T> zeros(s.channels);
  prefer_huge_pages(out, s.images * s.queries * stride * sizeof(T));
  parallel_for(s.images * s.queries, 64, cpu, [&](int64_t begin, int64_t end, int) {
    std::vector<Term<T>> terms(4 * samples);
    // Neighbouring queries tend to read the same pixels, so each head takes them in turn.
    for (int64_t head = 0; head < s.heads; ++head)
      for (int64_t query = begin; query < end; ++query) {
        const T* map = value + query / s.queries * s.pixels * stride + head * s.channels;
        const int64_t row = query * s.heads + head;
        int64_t index = row * samples;
        Term<T>* term = terms.data();
        for (int64_t l = 0; l < s.levels; ++l) {
          const Level level = levels[l];
          for (int64_t p = 0; p < s.points; ++p, ++index) {
            const AttentionPoint<T> point(level, stride, locations, weights, index);
            for (int k = 0; k < 4; ++k)
              *term++ = {point.corners[k] < 0 ? zeros.data() : map + point.corners[k], point.weight(k)};
          }
        }
        sum_terms(terms, s.channels, out + row * s.channels);
      }
  });
}

// One head's values and the sums of their gradients. `zeros` and `spare` stand for all pixels outside.
template <class T>
struct Head {
  const T* map;
  T* sums;
  int64_t step;  // from one pixel to the next
  const T* zeros;
  T* spare;
};

// Adds the point's part of `grad` to the head's sums, and finds its dots with the head's values.
template <class T>
inline void spread(const AttentionPoint<T>& point, int64_t channels, const T* grad, const Head<T>& head, T* dots) {
  const T* values[4];
  T *sums[4], weight[4];
  for (int k = 0; k < 4; ++k) {
    const int64_t at = point.corners[k];
    values[k] = at < 0 ? head.zeros : head.map + at;
    sums[k] = at < 0 ? head.spare : head.sums + at;
    weight[k] = point.weight(k);
  }
  Vector<T> products[4] = {};
  int64_t c = 0;
  for (; c + kWidth<T> <= channels; c += kWidth<T>) {
    const Vector<T> g = load(grad + c);
    for (int k = 0; k < 4; ++k) {
      products[k] += load(values[k] + c) * g;
      store(sums[k] + c, load(sums[k] + c) + g * weight[k]);
    }
  }
  for (int k = 0; k < 4; ++k) dots[k] = sum_of_lanes<T>(products[k]);
  for (; c < channels; ++c)
    for (int k = 0; k < 4; ++k) dots[k] += values[k][c] * grad[c], sums[k][c] += grad[c] * weight[k];
}

// A task has one head of one image, so that no two add to the same number. Where pixels are visited many times,
// as in an encoder, it works on dense copies of that head, whose pixels would otherwise compete for a few of the
// cache's sets. A decoder's few visits would not repay the copies' time and memory.
template <class T>
void attend_backward(Cpu cpu, const AttentionShape s, const T* value, const Level* levels, const T* locations,
                     const T* weights, const T* grad, T* grad_locations, T* grad_weights, T* grad_value) {
  const int64_t stride = s.heads * s.channels, samples = s.levels * s.points;
  const bool dense = s.queries * samples > 2 * s.pixels;
  const int64_t vectors = ceil_div(((dense ? s.pixels : 0) + 1) * s.channels, kWidth<T>);
  prefer_huge_pages(grad_value, s.images * s.pixels * stride * sizeof(T));
  prefer_huge_pages(grad_locations, s.images * s.queries * s.heads * samples * 2 * sizeof(T));
  prefer_huge_pages(grad_weights, s.images * s.queries * s.heads * samples * sizeof(T));
  struct Aligned {
    alignas(kVectorBytes) T values[kWidth<T>];
  };
  if (!dense)
    parallel_for(s.images * s.pixels, 2048, cpu, [&](int64_t begin, int64_t end, int) {
      std::fill(grad_value + begin * stride, grad_value + end * stride, T(0));
    });
  std::vector<std::vector<Aligned>> scratch(cpu.threads);
  parallel_tasks(s.images * s.heads, cpu, [&](int64_t image, int slot) {
    const int64_t head = split_off(image, s.heads), origin = image * s.pixels * stride + head * s.channels;
    scratch[slot].assign(2 * vectors, {});
    T *zeros = (T*)scratch[slot].data(), *spare = zeros + vectors * kWidth<T>, *copy = zeros + s.channels;
    const Head<T> own = dense ? Head<T>{copy, spare + s.channels, s.channels, zeros, spare}
                              : Head<T>{value + origin, grad_value + origin, stride, zeros, spare};
    for (int64_t i = 0; dense && i < s.pixels; ++i)
      std::copy_n(value + origin + i * stride, s.channels, copy + i * s.channels);
    for (int64_t query = image * s.queries; query < (image + 1) * s.queries; ++query) {
      const int64_t row = query * s.heads + head;
      int64_t index = row * samples;
      for (int64_t l = 0; l < s.levels; ++l) {
        const Level level = levels[l];
        for (int64_t p = 0; p < s.points; ++p, ++index) {
          const AttentionPoint<T> point(level, own.step, locations, weights, index);
          T dots[4];
          spread(point, s.channels, grad + row * s.channels, own, dots);
          point.write_gradients(level, dots, grad_locations, grad_weights, index);
        }
      }
    }
    for (int64_t i = 0; dense && i < s.pixels; ++i)
      std::copy_n(own.sums + i * s.channels, s.channels, grad_value + origin + i * stride);
  });
}

}  // namespace

void deformable_attention(Cpu cpu, Dtype dtype, AttentionShape s, const void* value, const Level* levels,
                          const void* locations, const void* weights, void* out) {
  with_real(dtype, [&](auto zero) {
    using T = decltype(zero);
    attend(cpu, s, (const T*)value, levels, (const T*)locations, (const T*)weights, (T*)out);
  });
}

void deformable_attention_backward(Cpu cpu, Dtype dtype, AttentionShape s, const void* value, const Level* levels,
                                   const void* locations, const void* weights, const void* grad, void* grad_locations,
                                   void* grad_weights, void* grad_value) {
  with_real(dtype, [&](auto zero) {
    using T = decltype(zero);
    attend_backward(cpu, s, (const T*)value, levels, (const T*)locations, (const T*)weights, (const T*)grad,
                    (T*)grad_locations, (T*)grad_weights, (T*)grad_value);
  });
}

}  // namespace toolkit::TOOLKIT_PATH
