#include "json/buffer.h"

#include <sys/mman.h>

#include <cstdlib>
#include <new>

namespace toolkit::json {

void* reallocate(void* block, size_t* capacity, size_t wanted) {
#ifdef MREMAP_MAYMOVE
  // Blocks from this size up are mappings. They grow in whole huge pages, and shrink to fit.
  constexpr size_t kHugePage = 2 << 20, kMapped = kHugePage / 2;
  const bool was_mapped = *capacity >= kMapped;
  if (was_mapped && wanted == 0) {
    munmap(block, std::exchange(*capacity, 0));
    return nullptr;
  }
  if (was_mapped || wanted >= kMapped) {
    const size_t size = wanted > *capacity ? (wanted + kHugePage - 1) & ~(kHugePage - 1) : std::max(wanted, kMapped);
    void* mapped = was_mapped ? mremap(block, *capacity, size, MREMAP_MAYMOVE)
                              : mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) throw std::bad_alloc();
    if (!was_mapped) {
      madvise(mapped, size, MADV_HUGEPAGE);
      if (block) std::memcpy(mapped, block, *capacity);
      std::free(block);
    }
    *capacity = size;
    return mapped;
  }
#endif
  void* resized = nullptr;
  if (wanted == 0) std::free(block);
  else if (!(resized = std::realloc(block, wanted))) throw std::bad_alloc();
  *capacity = wanted;
  return resized;
}

}  // namespace toolkit::json
