// Reads a "segmentation" in any of its forms into the open row of the mask columns.
#pragma once

#include "io/json/values.h"
#include "masks/rle.h"

namespace toolkit::json {

// The box around points that are `step` numbers apart.
inline std::array<double, 4> box_around(const double* xy, size_t size, size_t step) {
  double left = xy[0], top = xy[1], right = left, bottom = top;
  for (size_t i = step; i < size; i += step) {
    left = std::min(left, xy[i]), right = std::max(right, xy[i]);
    top = std::min(top, xy[i + 1]), bottom = std::max(bottom, xy[i + 1]);
  }
  return {left, top, right - left, bottom - top};
}

class SegmentationReader {
 public:
  uint32_t flags = 0;
  int32_t dropped_parts = 0, size[2] = {};

  explicit SegmentationReader(Records& out) : out_(out) {}

  void restart() {
    out_.xy.restart_row(), out_.part_lengths.restart_row(), out_.rle.restart_row();
    flags = dropped_parts = size[0] = size[1] = 0;
  }

  template <class Cursor>
  void read(Cursor& cursor) {
    restart();
    const Kind kind = cursor.kind();
    if (kind == Kind::object) return read_rle(cursor);
    if (kind == Kind::array) return read_list(cursor);
    if (kind != Kind::string) cursor.skip();
    if (kind == Kind::string ? !cursor.text(scratch_).empty() : kind != Kind::null) flags |= 1 << bad_segmentation;
  }

  bool has_rle() const { return out_.rle.row_size(); }
  bool found() const { return has_rle() || out_.xy.row_size(); }

  std::array<double, 4> box() const {
    return has_rle() ? masks::extent(runs(), size[0]).box : box_around(out_.xy.row_data(), out_.xy.row_size(), 2);
  }

  // Of polygons, the sum of the parts' geometric areas, which is what COCO's own files record.
  double area() const {
    if (has_rle()) return double(masks::area(runs()));
    double total = 0;
    const double* xy = out_.xy.row_data();
    for (size_t part = 0; part < out_.part_lengths.row_size(); ++part) {
      const int64_t length = out_.part_lengths.row_data()[part];
      double twice = 0;
      for (int64_t i = 0, j = length - 2; i < length; j = i, i += 2) twice += xy[j] * xy[i + 1] - xy[i] * xy[j + 1];
      total += std::abs(twice) / 2, xy += length;
    }
    return total;
  }

 private:
  masks::RunsView runs() const { return {runs_.data(), run_count_}; }

  // A list of polygon parts, of RLEs, or of one part's numbers or points.
  template <class Cursor>
  void read_list(Cursor& cursor) {
    Buffer<double>& xy = out_.xy.values;
    bool valid = true, flat = false, nested = false;
    lengths_.clear();
    cursor.items([&](Cursor& item) {
      const Kind kind = item.kind();
      const size_t begin = xy.size();
      double value;
      (kind == Kind::array || kind == Kind::object ? nested : flat) = true;
      if (kind == Kind::array) valid &= read_numbers(item, xy), lengths_.push_back(xy.size() - begin);
      else if (kind == Kind::object) read_rle(item);
      else if (read_number(item, value) == Found::value && std::isfinite(value)) xy.push(value);
      else valid = false;
    });
    if (std::all_of(lengths_.begin(), lengths_.end(), [](size_t length) { return length == 2; }))
      lengths_.assign(1, out_.xy.row_size());
    keep_parts();
    if (!valid || (flat && nested) || (has_rle() && out_.xy.row_size())) restart(), flags |= 1 << bad_segmentation;
  }

  // Of the parts that lengths_ describes, those that are three or more points.
  void keep_parts() {
    double *from = out_.xy.row_data(), *to = from;
    for (const size_t length : lengths_) {
      if (length >= 6 && length % 2 == 0) {
        if (to != from) std::memmove(to, from, length * sizeof(double));
        out_.part_lengths.values.push(int64_t(length)), to += length;
      } else {
        dropped_parts += length > 0;
      }
      from += length;
    }
    out_.xy.values.truncate(to - out_.xy.values.data());
  }

  // If the row has an RLE already, it becomes the union of the two.
  template <class Cursor>
  void read_rle(Cursor& cursor) {
    const masks::Runs earlier(runs_.data(), runs_.data() + (has_rle() ? run_count_ : 0));
    int32_t given[2] = {-1, -1};
    bool other_keys = false, valid_counts = true, has_counts = false;
    out_.rle.restart_row();
    cursor.members(scratch_, [&](std::string_view key, Cursor& value) {
      if (key == "counts") has_counts = true, valid_counts = read_counts(value);
      else if (key == "size") read_size(value, given);
      else other_keys = true, value.skip();
    });
    if (other_keys && !has_counts) return refuse(bad_segmentation);
    if (!valid_counts) return refuse(bad_rle);
    if (has_rle()) {
      if (given[0] < 0 || (!earlier.empty() && (given[0] != size[0] || given[1] != size[1]))) return refuse(bad_rle);
      if (!masks::valid_size(given[0], given[1])) return refuse(huge_rle);
      const std::string_view counts(out_.rle.row_data(), out_.rle.row_size());
      if (runs_.size() < counts.size()) runs_.resize(2 * counts.size());
      const int64_t count = masks::decompress(counts, int64_t(given[0]) * given[1], runs_.data());
      if (count < 0) return refuse(bad_rle);
      run_count_ = count, size[0] = given[0], size[1] = given[1];
    }
    if (earlier.empty()) return;
    masks::merge(earlier, has_rle() ? runs() : earlier, false, listed_);
    runs_ = listed_, run_count_ = listed_.size();
    store(listed_);
  }

  template <class Cursor>
  void read_size(Cursor& cursor, int32_t* given) {
    size_t count = 0;
    bool valid = cursor.kind() == Kind::array;
    if (valid) cursor.items([&](Cursor& item) { valid &= read_count(item, given[count++ % 2]) == Found::value; });
    else cursor.skip();
    if (!valid || count != 2) given[0] = -1;
  }

  template <class Cursor>
  bool read_counts(Cursor& cursor) {
    out_.rle.restart_row();
    const Kind kind = cursor.kind();
    if (kind == Kind::string) {
      const std::string_view counts = cursor.text(scratch_);
      return out_.rle.values.append(counts.data(), counts.size()), true;
    }
    if (kind != Kind::array) return cursor.skip(), kind == Kind::null;
    bool valid = true;
    listed_.clear();
    cursor.items([&](Cursor& item) {
      int32_t run;
      if (read_count(item, run) == Found::value) listed_.push_back(run);
      else valid = false;
    });
    store(listed_);
    return valid;
  }

  void store(masks::RunsView runs) {
    scratch_.clear();
    masks::compress(runs, scratch_);
    out_.rle.restart_row();
    out_.rle.values.append(scratch_.data(), scratch_.size());
  }

  void refuse(Flag flag) { out_.rle.restart_row(), flags |= 1 << flag; }

  Records& out_;
  masks::Runs runs_, listed_;  // runs_ only grows, and its first run_count_ values count
  size_t run_count_ = 0;
  std::vector<size_t> lengths_;
  std::string scratch_;
};

}  // namespace toolkit::json
