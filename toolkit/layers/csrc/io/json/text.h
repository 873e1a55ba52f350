// Reads a COCO document from UTF-8 text, on several threads.
#pragma once

#include <string_view>

#include "io/json/records.h"

namespace toolkit::json {

// Text between two paddings of zeros: a copy, or a file that is mapped and resident only where it is being read.
class Text {
 public:
  explicit Text(std::string_view bytes);
  Text(int descriptor, size_t size);  // throws std::system_error if the file cannot be mapped
  Text(const Text&) = delete;
  ~Text();

  const char* begin() const { return begin_; }
  const char* end() const { return begin_ + size_; }

  // Says that the text before `position` is unlikely to be read again.
  void release_before(const char* position);

 private:
  const char* begin_;
  size_t size_, margin_ = 0, released_ = 0;  // margin_ is the padding of a mapped file
  std::unique_ptr<char[]> copy_;
};

// Invalid JSON throws std::invalid_argument, with its line and column. Threads take `chunk` bytes at a time.
void read_text(Text& text, const Options& options, int threads, size_t chunk, Document& document);

}  // namespace toolkit::json
