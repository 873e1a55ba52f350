#include <algorithm>
#include <cmath>

#include "masks/objects/objects.h"

namespace toolkit::objects::TOOLKIT_PATH {

void move_points(const double* __restrict from, double* __restrict to, int64_t count, Move move) {
  for (int64_t i = 0; i < 2 * count; i += 2) {
    double x = from[i], y = from[i + 1];
    move.apply(x, y);
    to[i] = x, to[i + 1] = y;
  }
}

void move_boxes(double* boxes, int64_t count, const Moves& moves) {
  // As in NumPy, a NaN wins.
  auto lesser = [](double a, double b) { return a < b || a != a ? a : b; };
  auto greater = [](double a, double b) { return a > b || a != a ? a : b; };
  for (const Move move : moves) {
    for (double* box = boxes; box < boxes + 4 * count; box += 4) {
      double x[4] = {box[0], box[2], box[0], box[2]}, y[4] = {box[1], box[1], box[3], box[3]};
      for (int i = 0; i < 4; ++i) move.apply(x[i], y[i]);
      auto of_all = [](auto pick, const double* v) { return pick(pick(v[0], v[1]), pick(v[2], v[3])); };
      box[0] = of_all(lesser, x), box[1] = of_all(lesser, y);
      box[2] = of_all(greater, x), box[3] = of_all(greater, y);
    }
  }
}

void move_rotated_boxes(double* boxes, int64_t count, const Moves& moves) {
  constexpr double kDegree = 3.14159265358979323846 / 180;
  auto length = [](double x, double y) { return std::sqrt(x * x + y * y); };
  for (const Move m : moves) {
    // Flips, shifts, turns and even scalings treat all boxes alike, which takes no trigonometry for each.
    const bool turns = m.xx == m.yy && m.xy == -m.yx, mirrors = m.xx == -m.yy && m.xy == m.yx;
    const double scale = length(m.xy, m.yy), turn = std::atan2(m.xy, m.yy) / kDegree;
    for (double* box = boxes; box < boxes + 5 * count; box += 5) {
      m.apply(box[0], box[1]);
      if (turns || mirrors) {
        const double angle = turns ? turn + box[4] : turn - box[4];
        box[2] *= scale, box[3] *= scale;
        box[4] = std::abs(angle) <= 180 ? angle : std::remainder(angle, 360);
      } else {
        const double cos = std::cos(box[4] * kDegree), sin = std::sin(box[4] * kDegree);
        const double down_x = m.xx * sin + m.xy * cos, down_y = m.yx * sin + m.yy * cos;
        box[2] *= length(m.xx * cos - m.xy * sin, m.yx * cos - m.yy * sin);
        box[3] *= length(down_x, down_y);
        box[4] = std::atan2(down_x, down_y) / kDegree;
      }
    }
  }
}

void move_keypoints(double* points, int64_t count, const Moves& moves, double height, double width) {
  for (double* p = points; p < points + 3 * count; p += 3) {
    for (const Move& move : moves) move.apply(p[0], p[1]);
    if (!(p[0] >= 0 && p[1] >= 0 && p[0] <= width && p[1] <= height && p[2] != 0)) std::fill_n(p, 3, 0);
  }
}

}  // namespace toolkit::objects::TOOLKIT_PATH
