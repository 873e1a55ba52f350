// Affine warps. The source is copied into a frame, so that no tap needs a check.
#include <memory>

#include "common/parallel.h"
#include "image/kernels.h"

namespace toolkit::image {
namespace {

// A bicubic position two pixels outside the image has taps two further out. The fifth pixel absorbs
// rounding, and loads that are wider than a pixel.
constexpr int64_t kFrame = 5, kSlack = 16;

template <class T>
void frame_row(const T* row, int64_t width, int64_t channels, const Warp& how, T* out) {
  std::copy_n(row, width * channels, out + kFrame * channels);
  T* right = out + (kFrame + width) * channels;
  for (int64_t i = 0; i < kFrame * channels; i += channels) {
    for (int64_t c = 0; c < channels; ++c) {
      out[i + c] = how.fade ? T(how.fill) : row[c];
      right[i + c] = how.fade ? T(how.fill) : row[(width - 1) * channels + c];
    }
  }
}

}  // namespace

template <class T>
void warp(Pixels<const T> source, Pixels<T> target, const Warp& how, int threads) {
  const int64_t channels = source.channels, pitch = (source.width + 2 * kFrame) * channels;
  const int64_t size = (source.height + 2 * kFrame) * pitch;
  const std::unique_ptr<T[]> framed(new T[size + kSlack]);
  std::fill_n(&framed[size], kSlack, T());
  for (int64_t y = -kFrame; y < source.height + kFrame; ++y) {
    const int64_t nearest = std::clamp<int64_t>(y, 0, source.height - 1);
    T* out = &framed[(y + kFrame) * pitch];
    if (how.fade && y != nearest)
      std::fill_n(out, pitch, T(how.fill));
    else
      frame_row(source.data + nearest * source.row_stride, source.width, channels, how, out);
  }
  source.data = &framed[kFrame * (pitch + channels)];
  source.row_stride = pitch;
  parallel_for(target.height, kPixelsPerTask / target.width, threads, [&](int64_t begin, int64_t end, int) {
    TOOLKIT_SIMD(warp_rows(source, target, how, begin, end));
  });
}

template void warp(Source, Target, const Warp&, int);
template void warp(Pixels<const float>, Pixels<float>, const Warp&, int);
template void warp(Pixels<const double>, Pixels<double>, const Warp&, int);

}  // namespace toolkit::image
