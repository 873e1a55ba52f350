// Large outputs are fresh memory, and faulting it in 4 KB at a time costs more than most kernels do.
#pragma once

#include <sys/mman.h>

#include <cstdint>

namespace toolkit {

// A hint, as NumPy gives for its own arrays. It changes no contents, and may be ignored.
inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kPage = 2 << 20;
  const uintptr_t begin = (uintptr_t(data) + kPage - 1) & -kPage, end = (uintptr_t(data) + bytes) & -kPage;
  if (end >= begin + 2 * kPage) madvise((void*)begin, end - begin, MADV_HUGEPAGE);
#endif
}

}  // namespace toolkit
