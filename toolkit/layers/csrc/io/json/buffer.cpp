#include "io/json/buffer.h"

#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>
#include <new>

// Wheels are built with older headers than the kernels that they run on. A kernel without it refuses the hint.
#if defined(MREMAP_MAYMOVE) && !defined(MADV_POPULATE_WRITE)
#define MADV_POPULATE_WRITE 23
#endif

namespace toolkit::json {

// Large blocks are mappings, since realloc copies blocks of up to 32 MB and keeps their old memory. They do not
// ask for huge pages: a virtual machine hands free ones back to its host, and fetching them doubled reading time.
void* reallocate(void* block, size_t* capacity, size_t wanted) {
#ifdef MREMAP_MAYMOVE
  constexpr size_t kMapped = 256 << 10;
  const bool was_mapped = *capacity >= kMapped;
  if (was_mapped && wanted == 0) {
    munmap(block, std::exchange(*capacity, 0));
    return nullptr;
  }
  if (was_mapped || wanted >= kMapped) {
    const size_t size = std::max(wanted, kMapped);
    void* mapped = was_mapped ? mremap(block, *capacity, size, MREMAP_MAYMOVE)
                              : mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) throw std::bad_alloc();
    if (!was_mapped && block) std::memcpy(mapped, block, *capacity), std::free(block);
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

void prepare_to_write([[maybe_unused]] void* begin, [[maybe_unused]] size_t size) {
#ifdef MADV_POPULATE_WRITE
  constexpr uintptr_t kPage = 4096;
  const uintptr_t skipped = -reinterpret_cast<uintptr_t>(begin) % kPage;
  if (size >= 4 * kPage) madvise(static_cast<char*>(begin) + skipped, size - skipped, MADV_POPULATE_WRITE);
#endif
}

}  // namespace toolkit::json
