// A task has one vector's worth of the channels of one image. It copies the part of the map that boxes
// touch into vectors, a pixel each, so that a tap costs one instruction for all of its channels. No two
// tasks share a pixel, so the gradient needs no atomics and is always summed in the same order.
#include "roi_align/roi_align.h"

#include <memory>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

#include "common/memory.h"
#include "common/parallel.h"
#include "roi_align/interleave.h"

namespace toolkit::TOOLKIT_PATH {
namespace {

// Rows [top, bottom) and columns [left, right) of a map.
struct Window {
  int top, left, bottom, right;

  int64_t width() const { return right - left; }
  int64_t area() const { return (bottom - top) * width(); }
  int64_t row(int y) const { return clamp(y, top, bottom - 1) - top; }
  int64_t column(int x) const { return clamp(x, left, right - 1) - left; }
  Window joined(const Window& w) const {
    return {lesser(top, w.top), lesser(left, w.left), greater(bottom, w.bottom), greater(right, w.right)};
  }
};

template <class T>
Window window_of(const RoiAlignShape& s, const Roi<T>& roi) {
  T top = INFINITY, left = INFINITY, bottom = -INFINITY, right = -INFINITY;
  for (const T y : {roi.down.start, roi.down.start + roi.down.bin_size * s.bins_y})
    for (const T x : {roi.across.start, roi.across.start + roi.across.bin_size * s.bins_x}) {
      top = lesser(roi.map_y(y, x), top), bottom = greater(roi.map_y(y, x), bottom);
      left = lesser(roi.map_x(y, x), left), right = greater(roi.map_x(y, x), right);
    }
  const auto pixel = [](T position, int64_t size) { return int(clamp<double>(position, 0, size - 1)); };
  Window window{pixel(top, s.height), pixel(left, s.width), 0, 0};
  window.bottom = greater(pixel(greater(bottom, T(0)) + 1, s.height), window.top) + 1;
  window.right = greater(pixel(greater(right, T(0)) + 1, s.width), window.left) + 1;
  return window;
}

template <class T>
struct Tap {
  int64_t offset;
  T weight;
};

// The taps of consecutive bins, end to end.
template <class T>
struct TapList {
  std::vector<Tap<T>> taps;
  std::vector<size_t> starts;

  const Tap<T>* begin(int64_t bin) const { return taps.data() + starts[bin]; }
  const Tap<T>* end(int64_t bin) const { return taps.data() + starts[bin + 1]; }

  // For one side of an upright box. Samples that touch the same pixel share one tap.
  template <class Offset>
  void set_axis(const RoiAxis<T>& axis, int64_t bins, int size, T weight, Offset&& offset_of) {
    starts.resize(bins + 1);
    size_t count = 0;
    for (int bin = 0, first, last; bin < bins; ++bin) {
      axis.visible(bin, first, last);
      make_room(count + 2 * greater(last - first, 0));
      const auto add = [&, own = count](int64_t offset, T share) {
        for (size_t k = count; k > own && k + 2 > count; --k)
          if (taps[k - 1].offset == offset) return void(taps[k - 1].weight += share);
        taps[count++] = {offset, share};
      };
      for (int i = first; i < last; ++i) {
        const Neighbours<T> near(axis.at(bin, i), size);
        if (!near.inside) continue;
        add(offset_of(near.low), (1 - near.fraction) * weight);
        add(offset_of(near.high), near.fraction * weight);
      }
      starts[bin + 1] = count;
    }
  }

  void set_rotated(const RoiAlignShape& s, const Roi<T>& roi, Window window, int64_t stride) {
    starts.resize(s.bins_y * s.bins_x + 1);
    size_t count = 0;
    for (int y = 0, bin = 0; y < s.bins_y; ++y)
      for (int x = 0; x < s.bins_x; ++x) {
        roi.for_each_tap(s, y, x, [&](int row, int column, T weight) {
          make_room(count + 1);
          taps[count++] = {(window.row(row) * window.width() + window.column(column)) * stride, weight};
        });
        starts[++bin] = count;
      }
  }

  void make_room(size_t count) {
    if (count > taps.size()) taps.resize(2 * count);
  }
};

// The linear map between the pixels of a window, `stride` apart, and the bins of one box.
template <class T>
struct Sampler {
  // A bin's taps are the products of its row taps and its column taps. A rotated box has only the latter.
  TapList<T> rows, columns;

  void set(const RoiAlignShape& s, const Roi<T>& roi, Window window, int64_t stride) {
    if (s.rotated) return columns.set_rotated(s, roi, window, stride);
    rows.set_axis(roi.down, s.bins_y, s.height, roi.weight,
                  [&](int y) { return window.row(y) * window.width() * stride; });
    columns.set_axis(roi.across, s.bins_x, s.width, 1, [&](int x) { return window.column(x) * stride; });
  }

  // V is T, or a vector of it.
  template <bool backward, class V>
  void apply(const RoiAlignShape& s, V* __restrict pixels, V* __restrict bins) const {
    const Tap<T> whole{0, 1};
    for (int64_t y = 0; y < s.bins_y; ++y) {
      const Tap<T>*first_row = s.rotated ? &whole : rows.begin(y), *last_row = s.rotated ? &whole + 1 : rows.end(y);
      for (int64_t x = 0; x < s.bins_x; ++x) {
        const int64_t bin = y * s.bins_x + x;
        const Tap<T>*first = columns.begin(s.rotated ? bin : x), *last = columns.end(s.rotated ? bin : x);
        V total = backward ? bins[bin] : V{};
        for (const Tap<T>* column = first; column != last; ++column) {
          V* line = pixels + column->offset;
          V part = backward ? total * column->weight : V{};
          for (const Tap<T>* row = first_row; row != last_row; ++row) {
            if (backward)
              line[row->offset] += part * row->weight;
            else
              part += line[row->offset] * row->weight;
          }
          if (!backward) total += part * column->weight;
        }
        if (!backward) bins[bin] = total;
      }
    }
  }
};

// Uninitialised vectors that are reused from task to task.
template <class T>
struct Buffer {
  struct alignas(kVectorBytes) Slot {
    T lanes[kWidth<T>];
  };
  std::unique_ptr<Slot[]> slots;
  int64_t size = 0;

  Vector<T>* get(int64_t count) {
    if (count > size) slots.reset(new Slot[count]), size = count, prefer_huge_pages(slots.get(), count * sizeof(Slot));
    return (Vector<T>*)slots.get();
  }
};

template <class T>
struct Entry {
  int64_t index;
  Roi<T> roi;
  Window window;
  double taps;

  // Rough times, in units of one tap, to sample `channels` where they lie or after copying the window.
  double direct_cost(int channels) const { return taps * channels; }
  double copied_cost() const { return taps + copy_cost(window); }
  static double copy_cost(const Window& w) { return (w.bottom - w.top) * (w.width() + 16.0) * kWidth<T> / 4; }
};

template <class T, bool backward>
struct Worker {
  Sampler<T> sampler;
  Buffer<T> pixel_buffer, bin_buffer;

  // `bins` points at these channels of the first box.
  void run(const RoiAlignShape& s, const Entry<T>* first, const Entry<T>* last, Channels<T> map, T* bins) {
    Window all = first->window;
    double apart = 0, together = 0;
    for (const Entry<T>* e = first; e != last; ++e) {
      all = all.joined(e->window);
      apart += lesser(e->direct_cost(map.count), e->copied_cost()), together += e->taps;
    }
    if (together + Entry<T>::copy_cost(all) < apart) return through_copy(s, first, last, all, map, bins);
    for (const Entry<T>* e = first; e != last; ++e) {
      if (e->copied_cost() < e->direct_cost(map.count)) {
        through_copy(s, e, e + 1, e->window, map, bins);
        continue;
      }
      sampler.set(s, e->roi, {0, 0, int(s.height), int(s.width)}, map.pixel_stride);
      for (int c = 0; c < map.count; ++c)
        sampler.template apply<backward>(s, map.data + c * map.channel_stride,
                                         bins + (e->index * s.channels + c) * s.bins_y * s.bins_x);
    }
  }

  void through_copy(const RoiAlignShape& s, const Entry<T>* first, const Entry<T>* last, Window window,
                    Channels<T> map, T* bins) {
    // Rows of at least a vector's length are copied by the square.
    window.right = lesser<int>(greater(window.right, window.left + kWidth<T>), s.width);
    window.left = greater(lesser(window.left, window.right - kWidth<T>), 0);
    const int64_t bin_count = s.bins_y * s.bins_x, width = window.width();
    Vector<T>*pixels = pixel_buffer.get(window.area()), *pooled = bin_buffer.get(bin_count);
    for (int y = window.top; y < window.bottom; ++y)
      map.read(y * s.width + window.left, width, pixels + (y - window.top) * width);
    for (const Entry<T>* e = first; e != last; ++e) {
      const Channels<T> own{bins + e->index * s.channels * bin_count, map.count, bin_count, 1};
      sampler.set(s, e->roi, window, 1);
      if (backward) own.read(0, bin_count, pooled);
      sampler.template apply<backward>(s, pixels, pooled);
      if (!backward) own.write(0, bin_count, pooled);
    }
    for (int y = window.top; backward && y < window.bottom; ++y)
      map.write(y * s.width + window.left, width, pixels + (y - window.top) * width);
  }
};

template <bool backward, class T>
void sample(Cpu cpu, const RoiAlignShape& s, T scale, const T* rois, T* map, T* bins) {
  const int64_t bin_count = s.bins_y * s.bins_x, roi_size = s.channels * bin_count;
  if (backward) {
    prefer_huge_pages(map, s.images * s.image_stride() * sizeof(T));
    parallel_for(s.images * s.image_stride(), 1 << 20, cpu,
                 [&](int64_t begin, int64_t end, int) { std::fill(map + begin, map + end, T(0)); });
  } else {
    prefer_huge_pages(bins, s.rois * roi_size * sizeof(T));
  }

  std::vector<Entry<T>> entries;
  entries.reserve(s.rois);
  double work = 0;
  for (int64_t i = 0; i < s.rois; ++i) {
    const auto roi = Roi<T>::from(s, rois, i, scale);
    if (roi.image == Roi<T>::kNoSuchImage)
      throw std::invalid_argument("Row " + std::to_string(i) + " of `rois` names an image that is not among the " +
                                  std::to_string(s.images) + " of `input`. Its first column is the image's index.");
    if (roi.image == Roi<T>::kNotFinite) {
      if (!backward) std::fill_n(bins + i * roi_size, roi_size, T(0));
      continue;
    }
    const double taps = bin_count * (roi.down.samples + 1.0) * (roi.across.samples + 1.0) * (s.rotated ? 2 : 1);
    entries.push_back({i, roi, window_of(s, roi), taps});
    work += taps * s.channels;
  }
  // From top to bottom, so that one box finds in the cache what the last one read.
  std::sort(entries.begin(), entries.end(), [](const Entry<T>& a, const Entry<T>& b) {
    return std::tie(a.roi.image, a.window.top, a.index) < std::tie(b.roi.image, b.window.top, b.index);
  });

  // Going forward, an image's boxes can also be shared out. The cut does not depend on the threads.
  const int64_t blocks = ceil_div(s.channels, kWidth<T>);
  const size_t most = backward || blocks >= 8 ? entries.size() : 64 * blocks;
  std::vector<size_t> starts{0};
  for (size_t i = 1; i <= entries.size(); ++i)
    if (i == entries.size() || entries[i].roi.image != entries[i - 1].roi.image || i - starts.back() == most)
      starts.push_back(i);

  if (work < 1e5) cpu.threads = 1;
  std::vector<Worker<T, backward>> workers(cpu.threads);
  parallel_tasks((starts.size() - 1) * blocks, cpu, [&](int64_t task, int slot) {
    const int64_t channel = split_off(task, blocks) * kWidth<T>;
    const Entry<T>*first = &entries[starts[task]], *last = entries.data() + starts[task + 1];
    const Channels<T> channels{map + first->roi.image * s.image_stride() + channel * s.channel_stride(),
                               int(lesser<int64_t>(s.channels - channel, kWidth<T>)), s.channel_stride(),
                               s.pixel_stride()};
    workers[slot].run(s, first, last, channels, bins + channel * bin_count);
  });
}

}  // namespace

void roi_align(Cpu cpu, Dtype dtype, RoiAlignShape s, double scale, const void* rois, const void* map, void* bins) {
  with_real(dtype, [&](auto zero) {
    using T = decltype(zero);
    sample<false>(cpu, s, T(scale), (const T*)rois, (T*)map, (T*)bins);
  });
}

void roi_align_backward(Cpu cpu, Dtype dtype, RoiAlignShape s, double scale, const void* rois, const void* bins,
                        void* map) {
  with_real(dtype, [&](auto zero) {
    using T = decltype(zero);
    sample<true>(cpu, s, T(scale), (const T*)rois, (T*)map, (T*)bins);
  });
}

}  // namespace toolkit::TOOLKIT_PATH
