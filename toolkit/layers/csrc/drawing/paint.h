// Antialiased, translucent shapes on an RGB image. Pixel (x, y) covers [x, x + 1) x [y, y + 1).
#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace toolkit::drawing {

struct Canvas {
  uint8_t* rgb;
  int64_t height, width;
};

// Ring i is the points offsets[i] to offsets[i + 1] of `xy`. A ring with a non-finite point is left out.
struct Rings {
  const double* xy;
  const int64_t* offsets;
  int64_t count;
};

// Red, green, blue and opacity, each in [0, 1].
using Color = std::array<double, 4>;

// Paints what the rings wind around, so a ring that runs against its surrounding one is a hole.
void fill(Canvas canvas, Rings rings, Color color);

// Paints once what lies within width / 2 of the rings. `dashes` alternates drawn and skipped lengths.
void stroke(Canvas canvas, Rings rings, bool closed, double width, const std::vector<double>& dashes,
            Color color);

// Paints through `ink`, a coverage from 0 to 255 for each pixel of a rectangle that may overhang the canvas.
void stamp(Canvas canvas, const uint8_t* ink, int64_t left, int64_t top, int64_t height, int64_t width,
           Color color);

}  // namespace toolkit::drawing
