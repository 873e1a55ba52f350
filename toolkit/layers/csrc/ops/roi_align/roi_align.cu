// A block has up to 49 bins of one box, for a group of channels. Neighbouring threads touch neighbouring
// memory: they lie along the channels of a channels-last map, and along the bins of any other. Shared memory
// turns the results round to the layout of the bins.
#include "common/gpu.cuh"
#include "ops/roi_align/roi_align.h"

namespace toolkit::cuda {
namespace {

constexpr int kBins = 49, kThreads = 7 * kWarp;

// One thread serves this many channels, a warp apart, with the same sample positions.
template <class T>
constexpr int kPerThread = 16 / sizeof(Real<T>);
template <class T>
constexpr int kChannels = kWarp * kPerThread<T>;

template <class T>
int64_t block_count(const RoiAlignShape& s) {
  return s.rois * ceil_div(s.channels, kChannels<T>) * ceil_div(s.bins_y * s.bins_x, kBins);
}

// This block's share of the work. All boxes take one group of channels before any takes the next, so
// that only that part of the map has to stay in the cache.
struct Share {
  int64_t roi, first_channel, first_bin, all_bins;
  int channels, bins, lanes;

  __device__ Share(const RoiAlignShape& s, int most_channels) : all_bins(s.bins_y * s.bins_x) {
    int64_t index = blockIdx.x;
    first_bin = split_off(index, ceil_div(all_bins, kBins)) * kBins;
    roi = split_off(index, s.rois);
    first_channel = index * most_channels;
    channels = int(lesser(s.channels - first_channel, int64_t(most_channels)));
    bins = int(lesser(all_bins - first_bin, int64_t(kBins)));
    lanes = lesser(channels, int(kWarp));
  }

  // The first channel and the bin of one of the bins * lanes items.
  __device__ int lane_of(const RoiAlignShape& s, int item) const { return s.channels_last ? item % lanes : item / bins; }
  __device__ int bin_of(const RoiAlignShape& s, int item) const { return s.channels_last ? item / lanes : item % bins; }

  __device__ int64_t bin_offset(const RoiAlignShape& s, int channel, int bin) const {
    return (roi * s.channels + first_channel + channel) * all_bins + first_bin + bin;
  }
};

// With the layout known when compiling, a thread's channels are at constant offsets from one address.
template <class T, bool channels_last>
__global__ void __launch_bounds__(kThreads, 4)
    pool(RoiAlignShape s, Real<T> scale, const Real<T>* rois, const T* map, T* bins) {
  using R = Real<T>;
  __shared__ R tile[kChannels<T>][kBins];
  __shared__ Roi<R> roi;
  s.channels_last = channels_last;
  const Share share(s, kChannels<T>);
  if (threadIdx.x == 0) roi = Roi<R>::from(s, rois, share.roi, scale);
  __syncthreads();
  const int64_t channel_stride = s.channel_stride(), pixel_stride = s.pixel_stride();

  for (int item = threadIdx.x; item < share.bins * share.lanes; item += kThreads) {
    const int lane = share.lane_of(s, item), bin = share.bin_of(s, item);
    R totals[kPerThread<T>] = {};
    if (roi.image >= 0) {
      const T* planes = map + roi.image * s.image_stride() + (share.first_channel + lane) * channel_stride;
      int64_t bin_y = share.first_bin + bin;
      const int64_t bin_x = split_off(bin_y, s.bins_x);
      roi.for_each_tap(s, int(bin_y), int(bin_x), [&](int y, int x, R weight) {
        const T* pixel = planes + (y * s.width + x) * pixel_stride;
#pragma unroll
        for (int k = 0; k < kPerThread<T>; ++k)
          if (lane + k * kWarp < share.channels) totals[k] += weight * R(pixel[k * kWarp * channel_stride]);
      });
    }
#pragma unroll
    for (int k = 0; k < kPerThread<T>; ++k)
      tile[lane + k * kWarp][bin] = roi.image == Roi<R>::kNoSuchImage ? R(NAN) : totals[k];
  }
  __syncthreads();
  for (int item = threadIdx.x; item < share.channels * kBins; item += kThreads) {
    const int channel = item / kBins, bin = item % kBins;
    if (bin < share.bins) bins[share.bin_offset(s, channel, bin)] = T(tile[channel][bin]);
  }
}

template <class T, bool channels_last, class Sums>
__global__ void __launch_bounds__(kThreads)
    spread(RoiAlignShape s, Real<T> scale, const Real<T>* rois, const T* bins, Sums sums) {
  using R = Real<T>;
  __shared__ R tile[kChannels<T>][kBins];
  __shared__ Roi<R> roi;
  s.channels_last = channels_last;
  const Share share(s, kChannels<T>);
  if (threadIdx.x == 0) roi = Roi<R>::from(s, rois, share.roi, scale);
  for (int item = threadIdx.x; item < share.channels * kBins; item += kThreads) {
    const int channel = item / kBins, bin = item % kBins;
    if (bin < share.bins) tile[channel][bin] = R(bins[share.bin_offset(s, channel, bin)]);
  }
  __syncthreads();
  if (roi.image < 0) return;
  const int64_t channel_stride = s.channel_stride(), pixel_stride = s.pixel_stride();

  for (int item = threadIdx.x; item < share.bins * share.lanes; item += kThreads) {
    const int lane = share.lane_of(s, item), bin = share.bin_of(s, item);
    const int64_t planes = roi.image * s.image_stride() + (share.first_channel + lane) * channel_stride;
    int64_t bin_y = share.first_bin + bin;
    const int64_t bin_x = split_off(bin_y, s.bins_x);
    roi.for_each_tap(s, int(bin_y), int(bin_x), [&](int y, int x, R weight) {
      const int64_t pixel = planes + (y * s.width + x) * pixel_stride;
#pragma unroll
      for (int k = 0; k < kPerThread<T>; ++k)
        if (lane + k * kWarp < share.channels)
          sums.add(pixel + k * kWarp * channel_stride, weight * tile[lane + k * kWarp][bin]);
    });
  }
}

}  // namespace

void roi_align(Gpu gpu, Dtype dtype, RoiAlignShape s, double scale, const void* rois, const void* map, void* bins) {
  with_dtype(dtype, [&](auto zero) {
    using T = decltype(zero);
    using R = Real<T>;
    auto* kernel = &pool<T, false>;
    if (s.channels_last) kernel = &pool<T, true>;
    launch(gpu, kernel, block_count<T>(s), kThreads, s, R(scale), (const R*)rois, (const T*)map, (T*)bins);
  });
}

void roi_align_backward(Gpu gpu, Dtype dtype, RoiAlignShape s, double scale, const void* rois, const void* bins,
                        void* sums, const double* sum_scale) {
  with_dtype(dtype, [&](auto zero) {
    using T = decltype(zero);
    using R = Real<T>;
    with_sums<R>(sums, sum_scale, [&](auto totals) {
      auto* kernel = &spread<T, false, decltype(totals)>;
      if (s.channels_last) kernel = &spread<T, true, decltype(totals)>;
      launch(gpu, kernel, block_count<T>(s), kThreads, s, R(scale), (const R*)rois, (const T*)bins, totals);
    });
  });
}

}  // namespace toolkit::cuda
