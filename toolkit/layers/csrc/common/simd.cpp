#include "common/simd.h"

#include <algorithm>
#include <cstdlib>
#include <stdexcept>
#include <string>

namespace toolkit {
namespace {

VectorPath widest_supported() {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi2"))
    return VectorPath::portable;
  const bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                    __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return wide ? VectorPath::avx512 : VectorPath::avx2;
#else
  return VectorPath::portable;
#endif
}

VectorPath widest_allowed() {
  const char* name = std::getenv("TOOLKIT_VECTOR_PATH");
  if (!name || !*name) return VectorPath::avx512;
  for (auto path : {VectorPath::portable, VectorPath::avx2, VectorPath::avx512})
    if (std::string(name) == vector_path_name(path)) return path;
  throw std::invalid_argument("TOOLKIT_VECTOR_PATH is \"" + std::string(name) + "\". Use portable, avx2 or avx512.");
}

}  // namespace

VectorPath vector_path() {
  static const VectorPath chosen = std::min(widest_supported(), widest_allowed());
  return chosen;
}

const char* vector_path_name(VectorPath path) {
  static const char* const names[] = {"portable", "avx2", "avx512"};
  return names[int(path)];
}

}  // namespace toolkit
