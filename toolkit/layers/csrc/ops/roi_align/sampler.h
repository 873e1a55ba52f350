// The linear map between the pixels of a window of the feature map and the bins of one box, on the CPU.
// It is worked out once and applied to many channels, which may be the lanes of vectors.
#pragma once

#include <vector>

#include "common/vector.h"
#include "ops/roi_align/roi.h"

namespace toolkit::TOOLKIT_PATH {

// Rows [top, bottom) and columns [left, right) of a map.
struct Window {
  int top, left, bottom, right;

  // All that a box touches.
  template <class T>
  static Window of(const RoiAlignShape& s, const Roi<T>& roi) {
    T top = INFINITY, left = INFINITY, bottom = 0, right = 0;
    for (const T y : {roi.down.start, roi.down.start + roi.down.bin_size * s.bins_y})
      for (const T x : {roi.across.start, roi.across.start + roi.across.bin_size * s.bins_x}) {
        top = lesser(roi.map_y(y, x), top), bottom = greater(roi.map_y(y, x), bottom);
        left = lesser(roi.map_x(y, x), left), right = greater(roi.map_x(y, x), right);
      }
    const auto pixel = [](T position, int64_t size) { return int(clamp<double>(position, 0, size - 1)); };
    Window window{pixel(top, s.height), pixel(left, s.width), 0, 0};
    window.bottom = greater(pixel(bottom + 1, s.height), window.top) + 1;
    window.right = greater(pixel(right + 1, s.width), window.left) + 1;
    return window;
  }

  int width() const { return right - left; }
  int64_t area() const { return int64_t(bottom - top) * width(); }
  // Clamped, so that no rounding can lead outside.
  int64_t row_offset(int y) const { return int64_t(clamp(y, top, bottom - 1) - top) * width(); }
  int column_offset(int x) const { return clamp(x, left, right - 1) - left; }
  Window joined(const Window& w) const {
    return {lesser(top, w.top), lesser(left, w.left), greater(bottom, w.bottom), greater(right, w.right)};
  }
};

// A list for each bin along one side of a box, end to end.
template <class Item>
struct PerBin {
  std::vector<Item> items;
  std::vector<int64_t> starts;

  // Calls add(position, how many items the bin has so far) for each sample that can touch the map.
  template <class T, class Add>
  void fill(const RoiAxis<T>& axis, int64_t bins, Add&& add) {
    items.clear(), items.reserve(4 * bins), starts.resize(bins + 1);
    for (int bin = 0, first, last; bin < bins; ++bin) {
      axis.visible(bin, first, last);
      for (int i = first; i < last; ++i) add(axis.at(bin, i), int64_t(items.size()) - starts[bin]);
      starts[bin + 1] = items.size();
    }
  }
};

// A bin's taps are the products of its row taps and its column taps.
template <class T>
class UprightSampler {
 public:
  void set(const RoiAlignShape& s, const Roi<T>& roi, Window window, int64_t stride) {
    set_side(rows_, roi.down, s.bins_y, s.height, roi.weight, [&](int y) { return window.row_offset(y) * stride; });
    set_side(columns_, roi.across, s.bins_x, s.width, 1, [&](int x) { return window.column_offset(x) * stride; });
  }

  template <bool backward, class Pixel, class Bin>
  void apply(const RoiAlignShape& s, Pixel* __restrict pixels, Bin* __restrict bins) const {
    const Tap *rows = rows_.items.data(), *columns = columns_.items.data();
    for (int64_t y = 0; y < s.bins_y; ++y) {
      const Tap *first_row = rows + rows_.starts[y], *last_row = rows + rows_.starts[y + 1];
      for (int64_t x = 0; x < s.bins_x; ++x, ++bins) {
        Bin total = backward ? *bins : Bin{};
        for (const Tap *column = columns + columns_.starts[x], *last = columns + columns_.starts[x + 1]; column != last;
             ++column) {
          Pixel* line = pixels + column->offset;
          Bin part = backward ? total * column->weight : Bin{};
          for (const Tap* row = first_row; row != last_row; ++row) {
            if constexpr (backward)
              line[row->offset] += part * row->weight;
            else
              part += line[row->offset] * row->weight;
          }
          if (!backward) total += part * column->weight;
        }
        if (!backward) *bins = total;
      }
    }
  }

 private:
  struct Tap {
    int64_t offset;
    T weight;
  };

  template <class Offset>
  static void set_side(PerBin<Tap>& side, const RoiAxis<T>& axis, int64_t bins, int size, T weight,
                       Offset&& offset_of) {
    side.fill(axis, bins, [&](T position, int64_t count) {
      const Neighbours<T> near(position, size);
      if (!near.inside) return;
      // Neighbouring samples that touch the same pixel share one tap.
      const auto add = [&](int64_t offset, T share) {
        for (int64_t back = 1; back <= lesser<int64_t>(count, 2); ++back)
          if (Tap& tap = side.items.end()[-back]; tap.offset == offset) return void(tap.weight += share);
        side.items.push_back({offset, share}), ++count;
      };
      add(offset_of(near.low), (1 - near.fraction) * weight);
      add(offset_of(near.high), near.fraction * weight);
    });
  }

  PerBin<Tap> rows_, columns_;
};

// Each sample has four taps of its own. They are worked out a vector of samples at a time.
template <class T>
class RotatedSampler {
 public:
  void set(const RoiAlignShape& s, const Roi<T> roi, const Window window, int64_t stride) {
    rows_.fill(roi.down, s.bins_y, [&](T y, int64_t) { rows_.items.push_back(y); });
    columns_.fill(roi.across, s.bins_x, [&](T x, int64_t) { columns_.items.push_back(x); });
    per_row_ = ceil_div(columns_.items.size(), kLanes);
    columns_.items.resize(per_row_ * kLanes);
    if (groups_.size() < rows_.items.size() * per_row_) groups_.resize(rows_.items.size() * per_row_);
    const int height = s.height, width = s.width;
    Group* __restrict group = groups_.data();
    for (const T y : rows_.items)
      for (int64_t j = 0; j < per_row_; ++j, ++group) {
        const T* __restrict xs = &columns_.items[j * kLanes];
#pragma GCC unroll 1
        for (int lane = 0; lane < kLanes; ++lane) {
          const Neighbours<T> rows(roi.map_y(y, xs[lane]), height), columns(roi.map_x(y, xs[lane]), width);
          const int64_t upper = window.row_offset(rows.low), lower = window.row_offset(rows.high);
          const int left = window.column_offset(columns.low), right = window.column_offset(columns.high);
          group->offset[lane] = (rows.inside & columns.inside) ? (upper + left) * stride : -1;
          group->down[lane] = (lower - upper) * stride, group->across[lane] = (right - left) * stride;
          for (int k = 0; k < 4; ++k) group->weights[k][lane] = roi.corner_weight(rows, columns, k);
        }
      }
  }

  template <bool backward, class Pixel, class Bin>
  void apply(const RoiAlignShape& s, Pixel* __restrict pixels, Bin* __restrict bins) const {
    for (int64_t y = 0; y < s.bins_y; ++y)
      for (int64_t x = 0; x < s.bins_x; ++x, ++bins) {
        Bin total = backward ? *bins : Bin{};
        for (int64_t i = rows_.starts[y]; i < rows_.starts[y + 1]; ++i)
          for (uint64_t j = columns_.starts[x], end = columns_.starts[x + 1]; j < end; ++j) {
            const Group& g = groups_[i * per_row_ + j / kLanes];
            const uint64_t lane = j % kLanes;
            if (g.offset[lane] < 0) continue;
            Pixel *upper = pixels + g.offset[lane], *lower = upper + g.down[lane];
            const int64_t right = g.across[lane];
            const T w[4] = {g.weights[0][lane], g.weights[1][lane], g.weights[2][lane], g.weights[3][lane]};
            if constexpr (backward)
              *upper += total * w[0], upper[right] += total * w[1], *lower += total * w[2],
                  lower[right] += total * w[3];
            else
              total += *upper * w[0] + upper[right] * w[1] + *lower * w[2] + lower[right] * w[3];
          }
        if (!backward) *bins = total;
      }
  }

 private:
  static constexpr int kLanes = kWidth<float>;

  // Consecutive samples of one row. The offset of one outside the map is negative.
  struct Group {
    int64_t offset[kLanes], down[kLanes], across[kLanes];
    T weights[4][kLanes];
  };

  PerBin<T> rows_, columns_;
  std::vector<Group> groups_;
  int64_t per_row_ = 0;
};

}  // namespace toolkit::TOOLKIT_PATH
