// The widest vector of the path being compiled, for *_simd.cpp files.
#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace toolkit::TOOLKIT_PATH {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <class T>
struct VectorOf {
  typedef T type __attribute__((vector_size(kVectorBytes)));
};
template <class T>
using Vector = typename VectorOf<T>::type;
template <class T>
constexpr int kWidth = kVectorBytes / sizeof(T);

template <class T>
inline Vector<T> load(const T* from) {
  Vector<T> values;
  std::memcpy(&values, from, sizeof values);
  return values;
}

template <class T>
inline void store(T* to, Vector<T> values) {
  std::memcpy(to, &values, sizeof values);
}

// Bit k tells whether a[k] > b[k].
inline unsigned lanes_above(Vector<double> a, Vector<double> b) {
#if defined(__AVX512F__)
  return _mm512_cmp_pd_mask(a, b, _CMP_GT_OQ);
#elif defined(__AVX2__)
  return _mm256_movemask_pd(_mm256_cmp_pd(a, b, _CMP_GT_OQ));
#elif defined(__x86_64__)
  return _mm_movemask_pd(_mm_cmpgt_pd(a, b));
#else
  const auto above = a > b;
  return (above[0] & 1) | (above[1] & 2);
#endif
}

// The elements of a, followed by those of b, at these indices.
template <class T, int... index>
inline Vector<T> pick(Vector<T> a, Vector<T> b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, index...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){index...});
#endif
}

// Alternates the elements of a and b, from element `first` on.
template <class T, int first, int... lane>
inline Vector<T> zip(Vector<T> a, Vector<T> b, std::integer_sequence<int, lane...>) {
  return pick<T, (first + lane / 2 + lane % 2 * kWidth<T>)...>(a, b);
}

// Every other element of a and then of b, from element `first` on.
template <class T, int first, int... lane>
inline Vector<T> unzip(Vector<T> a, Vector<T> b, std::integer_sequence<int, lane...>) {
  return pick<T, (first + 2 * lane)...>(a, b);
}

// Transposes a square of kWidth rows in place.
template <class T>
inline __attribute__((always_inline)) void transpose(Vector<T>* rows) {
  constexpr int n = kWidth<T>;
  constexpr auto lanes = std::make_integer_sequence<int, n>();
#pragma GCC unroll 4
  for (int round = 0; round < __builtin_ctz(n); ++round) {
    Vector<T> next[n];
#pragma GCC unroll 8
    for (int i = 0; i < n / 2; ++i) {
      next[2 * i] = zip<T, 0>(rows[i], rows[i + n / 2], lanes);
      next[2 * i + 1] = zip<T, n / 2>(rows[i], rows[i + n / 2], lanes);
    }
#pragma GCC unroll 16
    for (int i = 0; i < n; ++i) rows[i] = next[i];
  }
}

template <class T>
inline T sum_of_lanes(Vector<T> values) {
  T lanes[kWidth<T>];
  store(lanes, values);
#pragma GCC unroll 4
  for (int half = kWidth<T> / 2; half; half /= 2)
    for (int i = 0; i < half; ++i) lanes[i] += lanes[i + half];
  return lanes[0];
}

}  // namespace toolkit::TOOLKIT_PATH
