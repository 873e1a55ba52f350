// Weighted box fusion: greedy clustering against each cluster's running mean.
#pragma once

#include <cstdint>
#include <vector>

namespace toolkit::predictions {

// Clusters are listed label by label, and within a label in order of their best member.
struct Clusters {
  std::vector<double> boxes;     // the weighted mean of each, with the input's columns
  std::vector<double> weights;   // the sum of its members' weights
  std::vector<int64_t> sizes;    // how many members it has
  std::vector<int64_t> leaders;  // its heaviest member
  std::vector<int64_t> of_box;   // the cluster of each input box
};

// `boxes` has 4 columns (x1, y1, x2, y2) or 5 (centre, sides, degrees). All values are finite. Heaviest
// first, a box joins the cluster of its label that it overlaps most, if that is by more than `threshold`.
Clusters fuse(const double* boxes, int columns, const double* weights, const int64_t* labels, int64_t count,
              double threshold);

}  // namespace toolkit::predictions
