// COCO's matching of one class in one image, on a given matrix. Unlike Matcher, which keeps a bit for each
// outcome, it names every partner, as pycocotools' `evalImgs` do.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace toolkit::scoring {

struct CellObject {
  int64_t column;  // in the matrix
  bool ignored, crowd;
};

// Calls pair(prediction, place in `objects`) for each match. Predictions are the matrix's rows, best first, and
// `objects` has the ignored ones last.
template <class Pair>
void match_cell(const double* matrix, int64_t rows, const std::vector<CellObject>& objects, double threshold,
                Pair pair) {
  const int64_t columns = int64_t(objects.size());
  std::vector<bool> taken(columns);
  for (int64_t row = 0; row < rows; ++row) {
    int64_t best = -1;
    // A threshold of 1 can be met in spite of rounding.
    double least = std::min(threshold, 1 - 1e-10);
    for (int64_t n = 0; n < columns && (best < 0 || objects[best].ignored == objects[n].ignored); ++n)
      if (const double value = matrix[row * columns + objects[n].column]; !taken[n] && value >= least)
        best = n, least = value;
    if (best < 0) continue;
    taken[best] = !objects[best].crowd;
    pair(row, best);
  }
}

}  // namespace toolkit::scoring
