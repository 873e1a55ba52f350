#include "drawing/trace.h"

#include <cstring>

namespace toolkit::drawing {

Outlines trace(const uint8_t* mask, int64_t height, int64_t width) {
  Outlines found;
  const auto set = [&](int64_t x, int64_t y) {
    return x >= 0 && x < width && y >= 0 && y < height && mask[y * width + x];
  };
  // Every ring runs along the top side of some pixel, so those sides are the only ones to remember.
  std::vector<bool> walked(height * width);

  // Walks the sides of set pixels, with the pixel (x, y) on the right hand and heading (dx, dy).
  const auto walk = [&](const int64_t first_x, const int64_t first_y) {
    int64_t x = first_x, y = first_y, dx = 1, dy = 0, area = 0, last_step_x = 0, last_step_y = 0;
    do {
      if (dx == 1) walked[y * width + x] = true;
      area += dy == 1 ? x + 1 : dy == -1 ? -x : 0;
      const int64_t twice_x = 2 * x + 1 + dy, twice_y = 2 * y + 1 - dx;  // The middle of this side.
      const int64_t left_x = dy, left_y = -dx;
      if (set(x + dx + left_x, y + dy + left_y)) {
        x += dx + left_x, y += dy + left_y;
        dx = left_x, dy = left_y;
      } else if (set(x + dx, y + dy)) {
        x += dx, y += dy;
      } else {
        dx = -left_x, dy = -left_y;
      }
      const int64_t step_x = 2 * x + 1 + dy - twice_x, step_y = 2 * y + 1 - dx - twice_y;
      if (step_x != last_step_x || step_y != last_step_y) {
        found.xy.insert(found.xy.end(), {twice_x / 2.0, twice_y / 2.0});
      }
      last_step_x = step_x, last_step_y = step_y;
    } while (x != first_x || y != first_y || dx != 1);
    found.offsets.push_back(int64_t(found.xy.size() / 2));
    found.areas.push_back(area);
  };

  for (int64_t y = 0; y < height; ++y) {
    const uint8_t* row = mask + y * width;
    if (y > 0 && std::memcmp(row, row - width, width) == 0) continue;
    for (int64_t x = 0; x < width; ++x) {
      while (y > 0 && x + 16 < width && std::memcmp(row + x, row + x - width, 16) == 0) x += 16;
      if (row[x] && !set(x, y - 1) && !walked[y * width + x]) walk(x, y);
    }
  }
  return found;
}

}  // namespace toolkit::drawing
