// Shares among threads the operations in which each target pixel is independent of the others.
#include "common/parallel.h"
#include "image/kernels.h"

namespace toolkit::image {

constexpr int64_t kPixelsPerTask = 1 << 16;

template <class T>
void warp(Pixels<const T> source, Pixels<T> target, const Warp& how, int threads) {
  parallel_for(target.height, kPixelsPerTask / target.width, threads, [&](int64_t begin, int64_t end, int) {
    TOOLKIT_SIMD(warp_rows(source, target, how, begin, end));
  });
}

template void warp(Source, Target, const Warp&, int);
template void warp(Pixels<const float>, Pixels<float>, const Warp&, int);
template void warp(Pixels<const double>, Pixels<double>, const Warp&, int);

void blend(const uint8_t* first, const uint8_t* second, uint8_t* target, int64_t count, int share,
           int threads) {
  parallel_for(count, 16 * kPixelsPerTask, threads, [&](int64_t begin, int64_t end, int) {
    TOOLKIT_SIMD(blend_bytes)(first + begin, second + begin, target + begin, end - begin, share);
  });
}

void mix_colors(const uint8_t* source, uint8_t* target, int64_t count, const float* matrix, int threads) {
  parallel_for(count, kPixelsPerTask, threads, [&](int64_t begin, int64_t end, int) {
    TOOLKIT_SIMD(mix_pixels)(source + 3 * begin, target + 3 * begin, end - begin, matrix);
  });
}

void adjust_hsv(Source source, Target target, Hsv change, int threads) {
  parallel_for(target.height, kPixelsPerTask / target.width, threads, [&](int64_t begin, int64_t end, int) {
    TOOLKIT_SIMD(hsv_rows)(source, target, change, begin, end);
  });
}

}  // namespace toolkit::image
