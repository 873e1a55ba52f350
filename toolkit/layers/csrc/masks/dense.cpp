#include "masks/dense.h"

#include <algorithm>
#include <numeric>

#include "masks/dense_simd.h"

namespace toolkit::masks {

// Runs go down columns, so the mask is read row by row for changes from the row above, which are then sorted
// by column. Nothing is transposed.
void encode_row_major(const uint8_t* mask, int64_t height, int64_t width, int64_t row_stride, Runs& out) {
  RunWriter writer(out);
  if (height == 0 || width == 0) return writer.finish(0);
  struct Scratch {
    std::vector<uint64_t> above;
    std::vector<Change> found;
    std::vector<uint32_t> column_ends, changes;
    std::vector<uint8_t> blank;
  };
  static thread_local Scratch own;
  Scratch& s = own;
  s.above.assign((width + 63) / 64, 0);
  s.blank.resize(width);
  const auto find_changes = TOOLKIT_SIMD(find_changes);
  size_t count = 0;
  const auto search = [&](const uint8_t* first, int64_t y, int64_t rows) {
    if (s.found.size() < count + rows * width) s.found.resize(2 * count + rows * width);
    count = find_changes(first, y, rows, width, row_stride, s.above.data(), s.found.data() + count) - s.found.data();
  };
  const int64_t step = width > 1 << 16 ? 1 : 8;  // each row needs room for a change in every column
  for (int64_t y = 0; y < height; y += step) {
    // Most rows are blank, and change nothing below another such row.
    if (row_stride == width && std::all_of(s.above.begin(), s.above.end(), [](uint64_t bits) { return !bits; }))
      y += TOOLKIT_SIMD(leading_zeros)(mask + y * width, (height - y) * width) / width;
    search(mask + y * row_stride, y, std::min(step, height - y));
  }
  search(s.blank.data(), height, 1);
  s.column_ends.assign(width + 1, 0);
  for (size_t i = 0; i < count; ++i) ++s.column_ends[s.found[i].x + 1];
  std::partial_sum(s.column_ends.begin(), s.column_ends.end(), s.column_ends.begin());
  s.changes.resize(count);
  for (size_t i = 0; i < count; ++i) {
    const auto [x, y] = s.found[i];
    s.changes[s.column_ends[x]++] = uint32_t(x * height + y);
  }
  for (size_t i = 0; i < count; i += 2) writer.add(s.changes[i], s.changes[i + 1]);
  writer.finish(height * width);
}

void encode_column_major(const uint8_t* mask, int64_t pixels, Runs& out) {
  constexpr int64_t kStep = 4096;
  uint32_t edges[kStep];
  out.clear();
  for (int64_t at = 0; at < pixels; at += kStep) {
    if (out.size() % 2 == 0) at += TOOLKIT_SIMD(leading_zeros)(mask + at, pixels - at);
    out.insert(out.end(), edges, TOOLKIT_SIMD(find_edges)(mask, at, std::min(at + kStep, pixels), edges));
  }
  out.push_back(uint32_t(pixels));
  std::adjacent_difference(out.begin(), out.end(), out.begin());
}

// Marks where each column changes value, then carries the marks down the rows of the mask's box.
void decode_row_major(RunsView runs, int64_t height, int64_t width, uint8_t* mask) {
  const Extent whole = extent(runs, height);
  if (whole.area == 0) return;
  const int64_t left = int64_t(whole.box[0]), top = int64_t(whole.box[1]), bottom = top + int64_t(whole.box[3]);
  int64_t x = 0, y = 0;
  for (size_t i = 0; i + 1 < runs.size; i += 2) {
    y += runs[i];
    if (y >= height) y -= height, ++x;
    if (y >= height) x += y / height, y %= height;
    for (int64_t rest = runs[i + 1]; rest > 0;) {
      const int64_t length = std::min(rest, height - y);
      mask[y * width + x] ^= 1;
      y += length, rest -= length;
      if (y < bottom) mask[y * width + x] ^= 1;
      if (y == height) y = 0, ++x;
    }
  }
  TOOLKIT_SIMD(accumulate_rows)(mask + top * width + left, bottom - top, int64_t(whole.box[2]), width);
}

}  // namespace toolkit::masks
