// The angles of rotated boxes, on the CPU.
#pragma once

#include <cmath>

#include "common/memory.h"
#include "common/parallel.h"
#include "common/scalar.h"

namespace toolkit {

// Copies (n, 5) boxes, with the angles that `RotatedBoxes.normalize_angles` computes in torch.
inline void normalize_angles(Cpu cpu, const float* boxes, int64_t n, float* out) {
  prefer_huge_pages(out, 5 * n * sizeof(float));
  parallel_for(n, std::max<int64_t>(ceil_div(n, cpu.threads), 1 << 13), cpu, [&](int64_t begin, int64_t end, int) {
    for (int64_t i = 5 * begin; i < 5 * end; i += 5) {
      memcpy(out + i, boxes + i, 5 * sizeof(float));
      const float angle = boxes[i + 4], shifted = angle + 180;
      if (!(shifted >= 0 && shifted < 360)) out[i + 4] = greater(-180.f, angle - std::floor(shifted / 360) * 360);
    }
  });
}

}  // namespace toolkit
