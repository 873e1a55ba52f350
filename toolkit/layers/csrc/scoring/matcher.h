// Matches predictions to objects, image by image, for every lane at once.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "scoring/records.h"
#include "scoring/similarity.h"

namespace toolkit::scoring {

enum class Measure { box, rotated, quadrilateral, mask, keypoints, given };

// toolkit/evaluation/detection/protocol.py describes each.
struct Rules {
  bool cap_per_image = false;    // otherwise each class in an image has its own cap
  bool federated = false;        // only the classes that an image was labelled for are judged
  bool drop_empty = false;       // a prediction without area is not judged
  bool nearest_only = false;     // take the most similar object or none, and not the most similar that is free
  bool first_of_equals = false;  // of equally similar objects, take the first and not the last
};

struct Protocol {
  Measure measure;
  Rules rules;
  std::vector<double> levels;                      // the least similarity that meets each threshold
  std::vector<std::array<double, 2>> area_ranges;  // both ends are included
  int32_t cap;                                     // predictions of this rank or later are not scored
  std::vector<int32_t> class_of;                   // the class that each category is scored in, or -1
  std::vector<double> sigmas;                      // for keypoints
  double band;                                     // for masks; see MaskSimilarity
};

// Row i is values[offsets[i] .. offsets[i + 1]).
struct Lists {
  const int32_t* values;
  const int64_t* offsets;
  Rows operator[](int64_t i) const { return {values + offsets[i], values + offsets[i + 1]}; }
};

struct Truth {
  Shapes shapes;
  const bool *absent, *ignored, *crowd;  // for each annotation. A crowd can be matched many times.
  int64_t images;
  const int32_t *heights, *widths;
  Lists negative, not_exhaustive;  // categories for each image, if the rules are federated
};

struct Predicted : Shapes {
  GivenSimilarity::Source similarities;  // for Measure::given
};

// Where `match` writes, with one row for each prediction.
struct Outcomes {
  int32_t* rank;
  int32_t* partner;  // the annotation matched in lane 0, or -1
  uint64_t *hits, *false_alarms;
};

// Where `nearest` writes. Each array is (2, predictions): first for the own class, then for all others.
struct Nearest {
  double* similarity;  // -1 if no object reaches the lowest threshold
  int32_t* object;
};

// Immutable once built, so any number of threads may use it.
class Matcher {
 public:
  Matcher(const Truth& truth, Protocol protocol);
  int words() const { return words_; }
  const Protocol& protocol() const { return protocol_; }

  // All the predictions of an image must come in one call.
  void match(const Predicted& predicted, const Outcomes& out, int threads) const;

  // Each prediction's most similar objects, whether or not another takes them. `own_class` sorts the categories.
  void nearest(const Predicted& predicted, const int32_t* own_class, const Nearest& out, int threads) const;

  // (caps, 64 * words): in each lane, the objects that each image's best predictions cover when the most similar
  // pairs are made first.
  std::vector<int64_t> cover(const Predicted& predicted, const std::vector<int32_t>& caps, int threads) const;

 private:
  template <class Similarity>
  friend class Worker;

  Truth truth_;
  Protocol protocol_;
  int words_;
  std::vector<int32_t> object_rows_;  // by image
  std::vector<int64_t> object_offsets_;
  std::vector<double> levels_;        // the protocol's, ascending
  std::vector<uint64_t> reached_;     // row n: the lanes of the n lowest thresholds
  std::vector<uint64_t> area_lanes_;  // row a: the lanes of area range a
};

}  // namespace toolkit::scoring
