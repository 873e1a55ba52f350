// What matching leaves of each prediction, and what the summaries read.
//
// A lane is one pair of an area range and a similarity threshold: lane = area * thresholds + threshold.
// A prediction's outcome in all lanes is two rows of bits, `words` 64-bit words each. One that is neither a
// hit nor a false alarm is ignored.
#pragma once

#include <cstdint>

namespace toolkit::scoring {

inline int lane_words(int64_t lanes) { return int((lanes + 63) / 64); }

struct Records {
  int64_t size;
  int words;
  const int32_t* image;
  const double* scores;
  const int32_t* rank;  // among the predictions that share a detection cap; -1 if it is not scored
  const uint64_t* hits;
  const uint64_t* false_alarms;
};

// Rows of records, class after class, and best first within a class.
struct Ranking {
  const int32_t* rows;
  const int64_t* offsets;
  int64_t classes;
};

}  // namespace toolkit::scoring
