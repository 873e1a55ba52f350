// From records to precision and recall: ranking, accumulating, and resampling.
#pragma once

#include <cstdint>
#include <vector>

#include "common/simd.h"
#include "scoring/records.h"

namespace toolkit::scoring {

struct RankedRows {
  std::vector<int32_t> rows;
  std::vector<int64_t> offsets;
};

// Ranks the scored records of each class by (score, image_place, rank), so their own order does not matter.
RankedRows rank_records(const Records& records, const int32_t* category, const std::vector<int32_t>& class_of,
                        int64_t classes, const int32_t* image_place, int threads);

struct Grid {
  int64_t areas, thresholds;
  std::vector<int32_t> caps;
  std::vector<double> recalls;  // ascending
};

// `recall` and `area_under` are (classes, areas, caps, thresholds). `precision` and `scores` have only the caps
// from `first_cap` on, and a further axis of recalls. All hold -1 where a class has no object in an area range.
//
// A summary needs little of this, and fresh memory is its main cost. So `scores` may be null, which also leaves
// `precision` unset where it would be -1, and `area_under` is 0 before `first_cap`.
struct Curves {
  int64_t first_cap;
  double *recall, *area_under;
  double *precision, *scores;
};

// `objects` is (classes, areas): how many there are to find.
void accumulate(const Records& records, const Ranking& ranking, const int64_t* objects, const Grid& grid,
                const Curves& out, int threads);

// A dataset drawn anew: how many copies of each image it has, for each of `count` draws.
struct Resamples {
  int64_t count, images;
  const uint8_t* copies;  // (count, images)
};

// Writes (resamples, classes) AP, over the first grid.thresholds lanes, or -1 for a class without objects.
// `object_images` ranks nothing: it lists the image of each object, class after class. Without grid.recalls,
// AP is the area under the curve.
void resample(const Records& records, const Ranking& ranking, const Ranking& object_images, const Grid& grid,
              const Resamples& resamples, double* out, int threads);

// The fewest hits out of `objects` whose recall is at least `recall`, as floating point computes it.
int64_t hits_for_recall(double recall, int64_t objects);

// `accumulate` for one class. `objects` is that of class k.
TOOLKIT_SIMD_DECLARE(void accumulate_class(const Records& records, const int32_t* rows, int64_t count,
                                           const int64_t* objects, const Grid& grid, const Curves& out, int64_t k);)

// `resample` for one class. It scores kDraws draws at once, so its copies are (count / kDraws, images, kDraws).
// They are in an order in which shifts and masks widen them to integers.
constexpr int kDraws = 32;
constexpr int64_t byte_of_draw(int64_t draw) { return draw % (kDraws / 4) * 4 + draw / (kDraws / 4); }
TOOLKIT_SIMD_DECLARE(void resample_class(const Records& records, const Ranking& ranking, const Ranking& object_images,
                                         const Grid& grid, const Resamples& resamples, double* out, int64_t k);)

}  // namespace toolkit::scoring
