#include "ops/boxes/iou.h"

#include <algorithm>
#include <vector>

#include "ops/boxes/rotated_iou.h"
#include "common/memory.h"
#include "common/parallel.h"

namespace toolkit::TOOLKIT_PATH {
namespace {

// In both of these, the rows of `out` are `stride` apart.
template <Overlap kind, class T>
void overlap_rows(Cpu cpu, const T* first, int64_t n, const T* second, int64_t m, T* out, int64_t stride) {
  // Vectors run along a row, so rows shorter than a few vectors are laid end to end first.
  const int64_t repeats = stride < 32 ? std::min<int64_t>(n, 256 / m) : 1, span = repeats * m;
  std::vector<T> columns(4 * span);
  T *x1 = columns.data(), *y1 = x1 + span, *x2 = y1 + span, *y2 = x2 + span;
  for (int64_t j = 0; j < span; ++j) {
    const auto b = Box<T>::from(second + 4 * (j < m ? j : j % m));
    x1[j] = b.x1, y1[j] = b.y1, x2[j] = b.x2, y2[j] = b.y2;
  }
  parallel_for(n, (1 << 18) / m, cpu, [=](int64_t begin, int64_t end, int) {
    for (int64_t i = begin; i < end; i += repeats) {
      T* __restrict row = out + i * stride;
      if (repeats == 1) {
        const auto a = Box<T>::from(first + 4 * i);
        for (int64_t j = 0; j < m; ++j) row[j] = overlap(a, {x1[j], y1[j], x2[j], y2[j]}, kind);
        continue;
      }
      T a[4][256 + 8];
      const int64_t rows = std::min(repeats, end - i);
      for (int64_t r = 0; r < rows; ++r) {
        const auto box = Box<T>::from(first + 4 * (i + r));
        for (int64_t j = r * m; j < (r + 1) * m; j += 8)
          for (int k = 0; k < 8; ++k)
            a[0][j + k] = box.x1, a[1][j + k] = box.y1, a[2][j + k] = box.x2, a[3][j + k] = box.y2;
      }
      for (int64_t j = 0; j < rows * m; ++j)
        row[j] = overlap<T>({a[0][j], a[1][j], a[2][j], a[3][j]}, {x1[j], y1[j], x2[j], y2[j]}, kind);
    }
  });
}

template <class T>
void rotated_rows(Cpu cpu, const T* first, int64_t n, const T* second, int64_t m, T* out, int64_t stride) {
  // Too few to fill a vector.
  if (n * m < 4) {
    for (int64_t i = 0; i < n; ++i)
      for (int64_t j = 0; j < m; ++j)
        out[i * stride + j] = T(rotated_iou(RotatedBox::from(first + 5 * i), RotatedBox::from(second + 5 * j)));
    return;
  }
  std::vector<RotatedBox> boxes(m);
  std::vector<double> bounds(4 * m);
  double *x = bounds.data(), *y = x + m, *reach_x = y + m, *reach_y = reach_x + m;
  for (int64_t j = 0; j < m; ++j) {
    const RotatedBox& b = boxes[j] = RotatedBox::from(second + 5 * j);
    x[j] = b.x, y[j] = b.y, reach_x[j] = b.reach_x(), reach_y[j] = b.reach_y();
  }
  // Most pairs are far apart. The few whose upright bounds meet are packed together and solved in vectors.
  constexpr int kBlock = 256;
  parallel_for(n, (1 << 15) / (m + 16), cpu, [&](int64_t begin, int64_t end, int) {
    int64_t near[kBlock], picked[kBlock];
    double b[6][kBlock], iou[kBlock];
    for (int64_t i = begin; i < end; ++i) {
      const auto a = RotatedBox::from(first + 5 * i);
      const double ax = a.reach_x(), ay = a.reach_y();
      for (int64_t start = 0; start < m; start += kBlock) {
        const int size = int(std::min<int64_t>(kBlock, m - start));
        T* row = out + i * stride + start;
        for (int j = 0; j < size; ++j) {
          const int64_t k = start + j;
          near[j] = (std::fabs(x[k] - a.x) <= ax + reach_x[k]) & (std::fabs(y[k] - a.y) <= ay + reach_y[k]);
        }
        std::fill_n(row, size, T(0));
        int count = 0;
        for (int j = 0; j < size; ++j) picked[count] = j, count += int(near[j]);
        const int padded = (count + 7) & ~7;
        for (int k = 0; k < padded; ++k) {
          const RotatedBox& box = boxes[start + picked[k < count ? k : 0]];
          b[0][k] = box.x, b[1][k] = box.y, b[2][k] = box.half_w, b[3][k] = box.half_h;
          b[4][k] = box.sin, b[5][k] = box.cos;
        }
        for (int k = 0; k < padded; ++k)
          iou[k] = rotated_iou(a, {b[0][k], b[1][k], b[2][k], b[3][k], b[4][k], b[5][k]});
        for (int k = 0; k < count; ++k) row[picked[k]] = T(iou[k]);
      }
    }
  });
}

// With a few objects against many anchors, preparing the columns is much of the work. Then the threads
// share out the columns, and take them in strips that stay in the cache.
template <int box_size, class T, class Rows>
void all_pairs(Cpu cpu, Rows rows, const T* first, int64_t n, const T* second, int64_t m, T* out) {
  if (n == 0 || m == 0) return;
  prefer_huge_pages(out, n * m * sizeof(T));
  constexpr int64_t kStrip = 2048;
  if (n > 128 || m < 8 * kStrip) return rows(cpu, first, n, second, m, out, m);
  parallel_for(m, ceil_div(m, cpu.threads * kStrip) * kStrip, cpu, [&](int64_t begin, int64_t end, int) {
    for (int64_t j = begin; j < end; j += kStrip)
      rows(Cpu{1}, first, n, second + box_size * j, std::min(kStrip, end - j), out + j, m);
  });
}

}  // namespace

void box_overlap(Cpu cpu, Dtype dtype, const void* first, int64_t n, const void* second, int64_t m, Overlap kind,
                 void* out) {
  with_real(dtype, [&](auto zero) {
    using T = decltype(zero);
    const auto rows = kind == Overlap::of_union    ? overlap_rows<Overlap::of_union, T>
                      : kind == Overlap::of_second ? overlap_rows<Overlap::of_second, T>
                                                   : overlap_rows<Overlap::area, T>;
    all_pairs<4>(cpu, rows, (const T*)first, n, (const T*)second, m, (T*)out);
  });
}

void box_iou_rotated(Cpu cpu, Dtype dtype, const void* first, int64_t n, const void* second, int64_t m, void* out) {
  with_real(dtype, [&](auto zero) {
    using T = decltype(zero);
    all_pairs<5>(cpu, rotated_rows<T>, (const T*)first, n, (const T*)second, m, (T*)out);
  });
}

}  // namespace toolkit::TOOLKIT_PATH
