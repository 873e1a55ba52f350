// Overlap of upright boxes, for the CPU and the GPU.
#pragma once

#include "common/scalar.h"

namespace toolkit {

template <class T>
struct Box {
  T x1, y1, x2, y2;

  // A box that is not finite, or has a side that is not positive, becomes an empty one.
  template <class Stored>
  static TOOLKIT_HOST_DEVICE Box from(const Stored* v) {
    const Box box{T(v[0]), T(v[1]), T(v[2]), T(v[3])};
    return box.x2 > box.x1 && box.y2 > box.y1 && is_finite(box.area()) ? box : Box{0, 0, 0, 0};
  }

  TOOLKIT_HOST_DEVICE T area() const { return (x2 - x1) * (y2 - y1); }
};

template <class T>
TOOLKIT_HOST_DEVICE T intersection(const Box<T>& a, const Box<T>& b) {
  const T w = lesser(a.x2, b.x2) - greater(a.x1, b.x1), h = lesser(a.y2, b.y2) - greater(a.y1, b.y1);
  return greater(w, T(0)) * greater(h, T(0));
}

// What the shared area is divided by. In the order of the constants in layers/box_iou.py.
enum class Overlap { of_union, of_second, area };

template <class T>
TOOLKIT_HOST_DEVICE T overlap(const Box<T>& a, const Box<T>& b, Overlap kind) {
  const T shared = intersection(a, b);
  if (kind == Overlap::area) return shared;
  const T whole = kind == Overlap::of_union ? a.area() + b.area() - shared : b.area();
  return shared / (shared > 0 ? whole : T(1));
}

}  // namespace toolkit
