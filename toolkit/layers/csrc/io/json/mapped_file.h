// A file in memory that is safe to read while another program rewrites or truncates it.
#pragma once

#include <cstddef>

namespace toolkit::json {

// Zeros lie on both sides of the contents. Touching a page that the file has lost raises SIGBUS, which would end the
// process. While a MappedFile lives, that turns the whole file into zeros instead, and `lost` tells.
class MappedFile {
 public:
  MappedFile(int descriptor, size_t size);  // throws std::system_error if the file cannot be mapped
  MappedFile(const MappedFile&) = delete;
  ~MappedFile();

  const char* begin() const { return begin_; }
  bool lost() const;

  // Frees the memory before `position`. It is fetched again if it is read.
  void release_before(const char* position);

 private:
  size_t page_, mapped_, released_ = 0;  // mapped_ counts the bytes of the file's whole pages
  char* begin_;
  struct Watch* watch_;
};

}  // namespace toolkit::json
