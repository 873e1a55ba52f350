// Takes from each C++ file what Linux has and macOS lacks.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>

#undef MADV_HUGEPAGE
#undef MADV_POPULATE_WRITE
#undef MREMAP_MAYMOVE
#undef POSIX_FADV_WILLNEED
// GNU OpenMP is not there to be found.
#define dlsym(library, name) static_cast<void*>(nullptr)
