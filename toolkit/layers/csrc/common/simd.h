// Chooses vector code at run time.
//
// A file named *_simd.cpp is compiled once per path, and puts its code in `namespace TOOLKIT_PATH`:
//
//   sum.h          TOOLKIT_SIMD_DECLARE(float sum(const float* x, int64_t n);)
//   sum_simd.cpp   namespace toolkit::TOOLKIT_PATH { float sum(const float* x, int64_t n) { ... } }
//   a caller       TOOLKIT_SIMD(sum)(x, n)
//
// Such a file has no global objects with constructors, which would run on every processor.
#pragma once

namespace toolkit {

enum class VectorPath { portable, avx2, avx512 };

// The widest path that this processor runs, or a narrower one named by TOOLKIT_VECTOR_PATH.
VectorPath vector_path();
const char* vector_path_name(VectorPath path);

}  // namespace toolkit

#ifdef __x86_64__
#define TOOLKIT_SIMD_DECLARE(...) \
  namespace portable { __VA_ARGS__ } namespace avx2 { __VA_ARGS__ } namespace avx512 { __VA_ARGS__ }
#define TOOLKIT_SIMD(...)                                                          \
  (::toolkit::vector_path() == ::toolkit::VectorPath::avx512 ? avx512::__VA_ARGS__ \
   : ::toolkit::vector_path() == ::toolkit::VectorPath::avx2 ? avx2::__VA_ARGS__   \
                                                             : portable::__VA_ARGS__)
#else
#define TOOLKIT_SIMD_DECLARE(...) namespace portable { __VA_ARGS__ }
#define TOOLKIT_SIMD(...) (portable::__VA_ARGS__)
#endif

// Marks arithmetic that the CPU and the GPU share.
#ifdef __CUDACC__
#define TOOLKIT_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define TOOLKIT_HOST_DEVICE inline __attribute__((always_inline))
#endif
