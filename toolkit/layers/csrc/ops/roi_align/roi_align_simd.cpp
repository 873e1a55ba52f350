// A task has one vector's worth of the channels of one image. It copies the part of the map that boxes
// touch into vectors, a pixel each, so that a tap costs one instruction for all of its channels. No two
// tasks share a pixel, so the gradient needs no atomics and is always summed in the same order.
#include "ops/roi_align/roi_align.h"

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

#include "common/memory.h"
#include "common/parallel.h"
#include "ops/roi_align/interleave.h"
#include "ops/roi_align/sampler.h"

namespace toolkit::TOOLKIT_PATH {
namespace {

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

// The map's pixels are of type T, or else they are flags, which are always sampled where they lie.
template <class T, class Pixel, bool backward>
struct Worker {
  UprightSampler<T> upright;
  RotatedSampler<T> rotated;
  Buffer<T> pixel_buffer, bin_buffer;

  // `bins` points at these channels of the first box.
  template <class Sampler>
  void run(const RoiAlignShape& s, Sampler& sampler, const Entry<T>* first, const Entry<T>* last, Channels<Pixel> map,
           T* bins) {
    if constexpr (std::is_same_v<Pixel, T>) {
      Window all = first->window;
      double apart = 0, together = 0;
      for (const Entry<T>* e = first; e != last; ++e) {
        all = all.joined(e->window);
        apart += lesser(e->direct_cost(map.count), e->copied_cost()), together += e->taps;
      }
      if (together + Entry<T>::copy_cost(all) < apart) return through_copy(s, sampler, first, last, all, map, bins);
    }
    for (const Entry<T>* e = first; e != last; ++e) {
      if constexpr (std::is_same_v<Pixel, T>) {
        if (e->copied_cost() < e->direct_cost(map.count)) {
          through_copy(s, sampler, e, e + 1, e->window, map, bins);
          continue;
        }
      }
      sampler.set(s, e->roi, {0, 0, int(s.height), int(s.width)}, map.pixel_stride);
      for (int c = 0; c < map.count; ++c)
        sampler.template apply<backward>(s, map.data + c * map.channel_stride,
                                         bins + (e->index * s.channels + c) * s.bins_y * s.bins_x);
    }
  }

  template <class Sampler>
  void through_copy(const RoiAlignShape& s, Sampler& sampler, const Entry<T>* first, const Entry<T>* last,
                    Window window, Channels<T> map, T* bins) {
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

template <bool backward, class T, class Pixel>
void sample(Cpu cpu, const RoiAlignShape& s, T scale, const T* rois, Pixel* map, T* bins) {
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
    entries.push_back({i, roi, Window::of(s, roi), taps});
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

  if (work < 3e4) cpu.threads = 1;
  std::vector<Worker<T, Pixel, backward>> workers(cpu.threads);
  parallel_tasks((starts.size() - 1) * blocks, cpu, [&](int64_t task, int slot) {
    const int64_t channel = split_off(task, blocks) * kWidth<T>;
    const Entry<T>*first = &entries[starts[task]], *last = entries.data() + starts[task + 1];
    const Channels<Pixel> channels{map + first->roi.image * s.image_stride() + channel * s.channel_stride(),
                                   int(lesser<int64_t>(s.channels - channel, kWidth<T>)), s.channel_stride(),
                                   s.pixel_stride()};
    auto& worker = workers[slot];
    if (s.rotated)
      worker.run(s, worker.rotated, first, last, channels, bins + channel * bin_count);
    else
      worker.run(s, worker.upright, first, last, channels, bins + channel * bin_count);
  });
}

}  // namespace

void roi_align(Cpu cpu, Dtype dtype, RoiAlignShape s, double scale, const void* rois, const void* map, void* bins) {
  if (dtype == Dtype::boolean)
    return sample<false>(cpu, s, float(scale), (const float*)rois, (uint8_t*)map, (float*)bins);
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
