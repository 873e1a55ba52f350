// Reads a COCO document from UTF-8 text, on several threads.
#pragma once

#include <string_view>

#include "io/json/mapped_file.h"
#include "io/json/records.h"

namespace toolkit::json {

// Text between two paddings of zeros: a copy, or a file that is mapped and resident only where it is being read.
class Text {
 public:
  explicit Text(std::string_view bytes);
  Text(MappedFile& file, size_t size) : begin_(file.begin()), size_(size), file_(&file) {}

  const char* begin() const { return begin_; }
  const char* end() const { return begin_ + size_; }

  // Says that the text before `position` is unlikely to be read again.
  void release_before(const char* position) {
    if (file_) file_->release_before(position);
  }

 private:
  const char* begin_;
  size_t size_;
  MappedFile* file_ = nullptr;
  std::unique_ptr<char[]> copy_;
};

// Invalid JSON throws std::invalid_argument, with its line and column. Threads take `chunk` bytes at a time.
void read_text(Text& text, const Options& options, int threads, size_t chunk, Document& document);

}  // namespace toolkit::json
