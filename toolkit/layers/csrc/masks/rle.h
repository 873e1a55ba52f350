// Run-length masks as COCO defines them: pixels in column-major order, as alternating runs that start with
// background. Every result equals pycocotools'.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace toolkit::masks {

// Positions within a mask are 32-bit.
constexpr int64_t kMaxPixels = INT32_MAX;

using Runs = std::vector<uint32_t>;

struct RunsView {
  const uint32_t* data;
  size_t size;
  RunsView(const uint32_t* data, size_t size) : data(data), size(size) {}
  RunsView(const Runs& runs) : data(runs.data()), size(runs.size()) {}
  uint32_t operator[](size_t i) const { return data[i]; }
};

struct Extent {
  int64_t area;
  std::array<double, 4> box;  // x, y, width, height; zeros for an empty mask
};

// Turns foreground intervals, given in order of their beginnings, into runs. They may touch or overlap.
class RunWriter {
 public:
  explicit RunWriter(Runs& out) : out_(out) { out.clear(); }

  void add(int64_t begin, int64_t end) {
    if (end <= begin || end <= written_) return;
    if (begin > written_ || out_.empty()) {
      out_.push_back(uint32_t(begin - written_));
      out_.push_back(uint32_t(end - begin));
    } else {
      out_.back() += uint32_t(end - written_);
    }
    written_ = end;
  }

  void finish(int64_t pixels) {
    if (written_ < pixels || out_.empty()) out_.push_back(uint32_t(pixels - written_));
  }

 private:
  Runs& out_;
  int64_t written_ = 0;
};

inline bool valid_size(int64_t height, int64_t width) {
  return height >= 0 && width >= 0 && height <= kMaxPixels && width <= kMaxPixels && height * width <= kMaxPixels;
}

// Writes the runs of a compressed `counts` string to `out`, which has room for counts.size() of them.
// Returns their number, or -1 if the string is malformed or its runs do not add up to `pixels`.
int64_t decompress(std::string_view counts, int64_t pixels, uint32_t* out);

// The same, replacing the contents of `out`. Returns whether the string is valid.
bool decompress(std::string_view counts, int64_t pixels, Runs& out);

// Appends the compressed string to `out`.
void compress(RunsView runs, std::string& out);

int64_t area(RunsView runs);
Extent extent(RunsView runs, int64_t height);

// The number of pixels in both of two masks of one size.
int64_t intersection_area(RunsView a, RunsView b);

// Replaces `out`, which is neither input, with the union or the intersection of two masks of one size.
void merge(RunsView a, RunsView b, bool intersect, Runs& out);

}  // namespace toolkit::masks
