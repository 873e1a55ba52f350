#include "masks/dense.h"

#include <algorithm>

#include "masks/dense_simd.h"

namespace toolkit::masks {

// Runs go down columns, so the mask is read row by row for changes from the row above, which are then sorted
// by column. Nothing is transposed.
void encode_row_major(const uint8_t* mask, int64_t height, int64_t width, int64_t row_stride, Runs& out) {
  RunWriter writer(out);
  if (height == 0 || width == 0) return writer.finish(0);
  struct Scratch {
    std::vector<uint64_t> above;
    std::vector<uint32_t> columns, row_ends, column_ends, changes;
    std::vector<uint8_t> blank;
  };
  static thread_local Scratch own;
  Scratch& s = own;
  s.above.assign((width + 63) / 64, 0);
  s.blank.resize(width);
  s.row_ends.resize(height + 1);
  const auto changed_columns = TOOLKIT_SIMD(changed_columns);
  size_t count = 0;
  for (int64_t y = 0; y <= height; ++y) {
    // Most rows are blank, and change nothing below another such row.
    if (row_stride == width && std::all_of(s.above.begin(), s.above.end(), [](uint64_t bits) { return !bits; })) {
      const int64_t blank = TOOLKIT_SIMD(leading_zeros)(mask + y * width, (height - y) * width) / width;
      std::fill_n(&s.row_ends[y], blank, uint32_t(count));
      y += blank;
    }
    if (s.columns.size() < count + width) s.columns.resize(2 * (count + width));
    const uint8_t* row = y < height ? mask + y * row_stride : s.blank.data();
    count += changed_columns(row, width, s.above.data(), s.columns.data() + count);
    s.row_ends[y] = uint32_t(count);
  }
  s.column_ends.assign(width + 1, 0);
  for (size_t i = 0; i < count; ++i) ++s.column_ends[s.columns[i] + 1];
  for (int64_t x = 0; x < width; ++x) s.column_ends[x + 1] += s.column_ends[x];
  s.changes.resize(count);
  for (size_t i = 0, y = 0; i < count; ++y)
    for (; i < s.row_ends[y]; ++i) s.changes[s.column_ends[s.columns[i]]++] = uint32_t(s.columns[i] * height + y);
  for (size_t i = 0; i < count; i += 2) writer.add(s.changes[i], s.changes[i + 1]);
  writer.finish(height * width);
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
