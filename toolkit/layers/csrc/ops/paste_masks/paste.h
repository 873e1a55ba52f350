// Stretches small masks over their boxes in an image, bilinearly, with zeros around each mask.
#pragma once

#include <cmath>

#include "common/device.h"
#include "common/scalar.h"

namespace toolkit {

struct PasteShape {
  int64_t count, mask_height, mask_width, height, width;
};

// A pixel lies `fraction` of the way from mask cell `low`, which may be -1, to the next.
template <class T>
struct Between {
  int low;
  T fraction;
};

// One axis of one box. The mask reaches only pixels [begin, end).
template <class T>
struct PasteAxis {
  T start, length;
  int cells, begin, end;

  TOOLKIT_HOST_DEVICE PasteAxis(T from, T to, int64_t mask_size, int64_t image_size)
      : start(from), length(to - from), cells(int(mask_size)), begin(0), end(0) {
    if (!(length > 0 && is_finite(length))) return;
    // The mask fades out over half a cell beyond its box.
    const double fringe = double(length) / (2.0 * cells);
    begin = int(clamp(from - fringe - 1, 0.0, double(image_size)));
    end = int(clamp(to + fringe + 1, 0.0, double(image_size)));
  }

  TOOLKIT_HOST_DEVICE Between<T> at(int pixel) const {
    const T position = clamp((T(pixel) + T(0.5) - start) / length * T(cells) - T(0.5), T(-1), T(cells));
    const int low = lesser(int(position + 1) - 1, cells - 1);
    return {low, position - T(low)};
  }
};

// Exact where a and b are equal, so a flat mask at the threshold stays whole.
template <class T>
TOOLKIT_HOST_DEVICE T blend(T a, T b, T fraction) {
  return a + (b - a) * fraction;
}

// A flag, or for a negative threshold a grey level.
template <class T>
TOOLKIT_HOST_DEVICE uint8_t pasted_pixel(T value, T threshold) {
  return threshold >= 0 ? uint8_t(value >= threshold) : uint8_t(int(clamp(value * 255, T(0), T(255))));
}

// `out` is (count, height, width), and already holds the value of a pixel that no mask reaches.
TOOLKIT_SIMD_DECLARE(void paste_masks(Cpu, Dtype, PasteShape, const void* masks, const void* boxes, double threshold,
                                      uint8_t* out);)

namespace cuda {
void paste_masks(Gpu, Dtype, PasteShape, const void* masks, const void* boxes, double threshold, uint8_t* out);
}

}  // namespace toolkit
