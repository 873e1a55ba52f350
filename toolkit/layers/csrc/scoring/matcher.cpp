#include "scoring/matcher.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "common/parallel.h"
#include "scoring/sorting.h"

namespace toolkit::scoring {
namespace {

// The predictions as stretches of rows that share an image, sorted by image. The cost does not depend on how
// many images the dataset has, since an evaluator brings them one at a time.
class ByImage {
 public:
  explicit ByImage(const Shapes& predicted) : predicted_(predicted) {
    for (int64_t row = 0; row < predicted.size; ++row)
      if (row == 0 || predicted.image[row] != predicted.image[row - 1])
        stretches_.push_back(keyed(predicted.image[row], row));
    std::vector<uint64_t> spare;
    sort_keyed(stretches_, spare);
    for (size_t i = 0; i < stretches_.size(); ++i)
      if (i == 0 || key_of(stretches_[i]) != key_of(stretches_[i - 1])) firsts_.push_back(i);
    firsts_.push_back(stretches_.size());
  }

  int64_t size() const { return int64_t(firsts_.size()) - 1; }

  // Returns the n-th image, and replaces `rows` with its predictions.
  int32_t get(int64_t n, std::vector<int32_t>& rows) const {
    const int32_t image = int32_t(key_of(stretches_[firsts_[n]]));
    rows.clear();
    for (size_t i = firsts_[n]; i < firsts_[n + 1]; ++i)
      for (int32_t row = index_of(stretches_[i]); row < predicted_.size && predicted_.image[row] == image; ++row)
        rows.push_back(row);
    return image;
  }

 private:
  const Shapes& predicted_;
  std::vector<uint64_t> stretches_;
  std::vector<size_t> firsts_;
};

struct Candidate {
  double similarity;
  int32_t slot;  // the object's number within its image
};

struct Pair : Candidate {
  int32_t rank;  // the prediction's within its image
};

}  // namespace

// One thread's scratch memory, and the work on one image.
template <class Similarity>
class alignas(64) Worker {
 public:
  Worker(const Matcher& matcher, const Shapes& predicted, Similarity similarity)
      : matcher_(matcher),
        protocol_(matcher.protocol_),
        rules_(protocol_.rules),
        truth_(matcher.truth_),
        predicted_(predicted),
        words_(matcher.words_),
        similarity_(std::move(similarity)),
        classes_(protocol_.class_of.size()) {}

  void match(const ByImage& images, int64_t n, const Outcomes& out) {
    start(images, n), sort_rows();
    if (rules_.federated) {
      for (const int32_t category : truth_.negative[image_])
        if (Class* state = class_state(category)) state->absent_for_sure = true;
      for (const int32_t category : truth_.not_exhaustive[image_])
        if (Class* state = class_state(category)) state->not_exhaustive = true;
    }
    for (size_t i = 0; i < rows_.size(); ++i) {
      const int64_t row = rows_[i];
      Class* state = class_state(predicted_.category[row]);
      const int32_t rank = !state ? -1 : rules_.cap_per_image ? int32_t(i) : state->predictions++;
      out.rank[row] = rank < protocol_.cap ? rank : -1;
      out.partner[row] = -1;
      const double area = predicted_.areas[row];
      const bool judged = out.rank[row] >= 0 && (!rules_.drop_empty || area > 0) &&
                          (!rules_.federated || state->end > state->begin || state->absent_for_sure);
      candidates_.clear();
      if (judged) find_candidates(int32_t(row)), sort_candidates();
      for (int w = 0; w < words_; ++w) {
        const Claim claim = candidates_.empty() ? Claim{} : rules_.nearest_only ? claim_best(w) : claim_greedily(w);
        out.hits[row * words_ + w] = claim.hits;
        out.false_alarms[row * words_ + w] = judged && !state->not_exhaustive ? lanes_of(area, w) & ~claim.lanes : 0;
        if (w == 0) out.partner[row] = claim.partner;
      }
    }
  }

  void nearest(const ByImage& images, int64_t n, const int32_t* own_class, const Nearest& out) {
    start(images, n);
    for (const int32_t row : rows_) {
      Candidate best[2] = {{-1, -1}, {-1, -1}};
      find_candidates(row);
      for (const Candidate& candidate : candidates_) {
        const int32_t category = truth_.shapes.category[objects_[candidate.slot]];
        Candidate& rival = best[own_class[category] != own_class[predicted_.category[row]]];
        if (better(candidate, rival)) rival = candidate;
      }
      for (const int64_t side : {0, 1}) {
        out.similarity[side * predicted_.size + row] = best[side].similarity;
        out.object[side * predicted_.size + row] = best[side].slot < 0 ? -1 : objects_[best[side].slot];
      }
    }
  }

  void cover(const ByImage& images, int64_t n, const std::vector<int32_t>& caps, int64_t* counts) {
    start(images, n), sort_rows();
    const int32_t ranks = int32_t(std::min<size_t>(rows_.size(), *std::max_element(caps.begin(), caps.end())));
    pairs_.clear();
    for (int32_t rank = 0; rank < ranks; ++rank) {
      find_candidates(rows_[rank]), sort_candidates();
      for (const Candidate& candidate : candidates_) pairs_.push_back({candidate, rank});
    }
    std::stable_sort(pairs_.begin(), pairs_.end(),
                     [](const Pair& a, const Pair& b) { return a.similarity > b.similarity; });
    for (const int32_t cap : caps) {
      for (int w = 0; w < words_; ++w, counts += 64) {
        taken_.assign(objects_.size(), 0), spent_.assign(ranks, 0);
        for (const Pair& pair : pairs_) {
          if (pair.rank >= cap) continue;
          const uint64_t won = regular_[size_t(pair.slot) * words_ + w] & ~taken_[pair.slot] & ~spent_[pair.rank];
          taken_[pair.slot] |= won, spent_[pair.rank] |= won;
          for (uint64_t hits = won & lanes_reached(pair.similarity, w); hits; hits &= hits - 1)
            ++counts[__builtin_ctzll(hits)];
        }
      }
    }
  }

 private:
  // What is known of one class in the current image.
  struct Class {
    int32_t image = -1;
    int32_t begin = 0, end = 0;  // its objects in placed_
    int32_t predictions = 0;
    bool absent_for_sure = false, not_exhaustive = false;
  };

  // Objects are placed by class and then from left to right, so that a search can stop early.
  struct Placed {
    Bounds bounds;
    double rightmost;  // of this and the earlier objects of the class
    int32_t slot, scored_class;
  };

  // The lanes in which a prediction found an object, those in which that is a hit, and its object in the first.
  struct Claim {
    uint64_t lanes = 0, hits = 0;
    int32_t partner = -1;
  };

  Class* class_state(int32_t category) {
    const int32_t scored_class = protocol_.class_of[category];
    if (scored_class < 0) return nullptr;
    Class& state = classes_[scored_class];
    if (state.image != image_) state = Class{image_};
    return &state;
  }

  uint64_t lanes_of(double area, int word) const {
    uint64_t lanes = 0;
    for (size_t a = 0; a < protocol_.area_ranges.size(); ++a) {
      const auto [least, greatest] = protocol_.area_ranges[a];
      lanes |= matcher_.area_lanes_[a * words_ + word] & -uint64_t(area >= least) & -uint64_t(area <= greatest);
    }
    return lanes;
  }

  uint64_t lanes_reached(double similarity, int word) const {
    size_t count = 0;
    for (const double level : matcher_.levels_) count += similarity >= level;
    return matcher_.reached_[count * words_ + word];
  }

  void sort_rows() {
    // Rows that are not scored need no place in the order, unless they use up the image's cap.
    const bool by_row = rules_.cap_per_image;
    const auto ordered = [&](int32_t row) { return by_row || protocol_.class_of[predicted_.category[row]] >= 0; };
    const int64_t count = std::partition(rows_.begin(), rows_.end(), ordered) - rows_.begin();
    // The rows are about to be read in order of score, which the processor cannot foresee.
    for (const int64_t row : rows_)
      __builtin_prefetch(predicted_.boxes + 4 * row), __builtin_prefetch(predicted_.areas + row);
    // pycocotools lists category after category, which settles ties when several make up one class.
    const int32_t* category = predicted_.category;
    sorter_.sort(rows_.data(), count, predicted_.scores, [=](int32_t a, int32_t b) {
      return by_row || category[a] == category[b] ? a < b : category[a] < category[b];
    });
  }

  void start(const ByImage& images, int64_t n) {
    image_ = images.get(n, rows_);
    const Rows objects = Lists{matcher_.object_rows_.data(), matcher_.object_offsets_.data()}[image_];
    objects_.assign(objects.begin(), objects.end());
    const Rows predictions{rows_.data(), rows_.data() + rows_.size()};
    similarity_.start({image_, truth_.heights[image_], truth_.widths[image_], objects, predictions});
    placed_.clear();
    for (const int32_t row : objects_) {
      const int32_t scored_class = protocol_.class_of[truth_.shapes.category[row]];
      placed_.push_back({similarity_.add_object(row), 0, int32_t(placed_.size()), scored_class});
    }
    std::sort(placed_.begin(), placed_.end(), [](const Placed& a, const Placed& b) {
      return a.scored_class != b.scored_class ? a.scored_class < b.scored_class
                                              : falling_key(a.bounds.left) > falling_key(b.bounds.left);
    });
    for (int32_t i = 0; i < int32_t(placed_.size()); ++i) {
      Class& state = *class_state(truth_.shapes.category[objects_[placed_[i].slot]]);
      const bool first = state.end == 0;
      if (first) state.begin = i;
      state.end = i + 1;
      placed_[i].rightmost = greater(placed_[i].bounds.right, first ? -HUGE_VAL : placed_[i - 1].rightmost);
    }
    nearby_.resize(objects_.size());
    regular_.resize(objects_.size() * words_);
    taken_.assign(objects_.size() * words_, 0);
    for (size_t slot = 0; slot < objects_.size(); ++slot)
      for (int w = 0; w < words_; ++w)
        regular_[slot * words_ + w] =
            truth_.ignored[objects_[slot]] ? 0 : lanes_of(truth_.shapes.areas[objects_[slot]], w);
  }

  // Lists the objects that reach the lowest threshold.
  void find_candidates(int32_t row) {
    candidates_.clear();
    const Class* state = class_state(predicted_.category[row]);
    if (!state || state->begin == state->end) return;
    const Bounds bounds = similarity_.set_prediction(row);
    const double floor = matcher_.levels_.front();
    const Placed *first = placed_.data() + state->begin, *last = placed_.data() + state->end;
    if (floor > 0 && last - first > 16) {
      first = std::partition_point(first, last, [&](const Placed& p) { return p.rightmost <= bounds.left; });
      last = std::partition_point(first, last, [&](const Placed& p) { return p.bounds.left < bounds.right; });
    }
    // Whether two boxes overlap is a coin toss to the branch predictor, so they are gathered without a branch.
    const double least_shared = floor > 0 ? floor * similarity_.predicted_area() / kSlack : -HUGE_VAL;
    size_t count = 0;
    for (; first < last; ++first) {
      nearby_[count] = first->slot;
      count += bounds.shared_area(first->bounds) >= least_shared;
    }
    for (size_t i = 0; i < count; ++i) {
      const double similarity = similarity_.compare(nearby_[i], truth_.crowd[objects_[nearby_[i]]], floor);
      if (similarity >= floor) candidates_.push_back({similarity, nearby_[i]});
    }
  }

  bool better(const Candidate& a, const Candidate& b) const {
    if (a.similarity != b.similarity) return a.similarity > b.similarity;
    const int32_t* category = truth_.shapes.category;
    const std::pair first_place(category[objects_[a.slot]], a.slot), second_place(category[objects_[b.slot]], b.slot);
    return rules_.first_of_equals ? first_place < second_place : second_place < first_place;
  }

  void sort_candidates() {
    if (candidates_.size() > 1)
      std::sort(candidates_.begin(), candidates_.end(), [&](auto& a, auto& b) { return better(a, b); });
  }

  Claim claim_greedily(int word) {
    Claim claim;
    for (const bool regular : {true, false}) {
      for (const Candidate& candidate : candidates_) {
        const size_t at = size_t(candidate.slot) * words_ + word;
        const uint64_t free = (regular ? regular_[at] : ~regular_[at]) & ~taken_[at] & ~claim.lanes;
        const uint64_t won = free & lanes_reached(candidate.similarity, word);
        if (!truth_.crowd[objects_[candidate.slot]]) taken_[at] |= won;
        if (won & 1) claim.partner = objects_[candidate.slot];
        claim.lanes |= won;
      }
      if (regular) claim.hits = claim.lanes;
    }
    return claim;
  }

  // A crowd covers all of a prediction within it, so it only gets what the nearest object leaves.
  Claim claim_best(int word) {
    Claim claim;
    for (const bool crowd : {false, true}) {
      const auto best = std::find_if(candidates_.begin(), candidates_.end(),
                                     [&](const Candidate& each) { return truth_.crowd[objects_[each.slot]] == crowd; });
      if (best == candidates_.end()) continue;
      const size_t at = size_t(best->slot) * words_ + word;
      const uint64_t won = lanes_reached(best->similarity, word) & ~taken_[at] & ~claim.lanes;
      taken_[at] |= won & regular_[at];
      if (won & 1) claim.partner = objects_[best->slot];
      claim.lanes |= won;
      claim.hits |= won & regular_[at];
    }
    return claim;
  }

  const Matcher& matcher_;
  const Protocol& protocol_;
  const Rules rules_;
  const Truth& truth_;
  const Shapes& predicted_;
  const int words_;
  Similarity similarity_;
  ScoreSorter sorter_;
  int32_t image_ = -1;
  std::vector<Class> classes_;
  std::vector<int32_t> rows_, objects_, nearby_;
  std::vector<Placed> placed_;
  std::vector<uint64_t> regular_, taken_;  // by slot: the lanes in which an object counts, and is matched
  std::vector<uint64_t> spent_;            // by rank: the lanes in which a prediction is matched
  std::vector<Candidate> candidates_;
  std::vector<Pair> pairs_;
};

namespace {

// Calls work(worker, images, n, slot) for each image n, with a slot below `threads` that no other thread has.
template <class Work>
void for_each_image(const Matcher& matcher, const Shapes& truth, const Predicted& predicted, int threads, Work work) {
  const ByImage by_image(predicted);
  const int64_t images = by_image.size();
  const auto run = [&](auto similarity) {
    std::vector<std::optional<Worker<decltype(similarity)>>> workers(std::clamp<int64_t>(images, 1, threads));
    parallel_for(images, images / (32 * threads), int(workers.size()), [&](int64_t begin, int64_t end, int slot) {
      if (!workers[slot]) workers[slot].emplace(matcher, predicted, similarity);
      for (int64_t n = begin; n < end; ++n) work(*workers[slot], by_image, n, slot);
    });
  };
  switch (matcher.protocol().measure) {
    case Measure::box: return run(BoxSimilarity(truth, predicted));
    case Measure::rotated: return run(RotatedSimilarity(truth, predicted));
    case Measure::quadrilateral: return run(QuadrilateralSimilarity(truth, predicted));
    case Measure::mask: return run(MaskSimilarity(truth, predicted, matcher.protocol().band));
    case Measure::keypoints: return run(KeypointSimilarity(truth, predicted, matcher.protocol().sigmas));
    case Measure::given: return run(GivenSimilarity(predicted.similarities));
  }
}

}  // namespace

Matcher::Matcher(const Truth& truth, Protocol protocol) : truth_(truth), protocol_(std::move(protocol)) {
  const Shapes& shapes = truth.shapes;
  const auto present = [&](int64_t row) { return !truth.absent[row] && protocol_.class_of[shapes.category[row]] >= 0; };
  object_offsets_.assign(truth.images + 1, 0);
  for (int64_t row = 0; row < shapes.size; ++row) object_offsets_[shapes.image[row]] += present(row);
  std::partial_sum(object_offsets_.begin(), object_offsets_.end(), object_offsets_.begin());
  object_rows_.resize(object_offsets_.back());
  for (int64_t row = shapes.size - 1; row >= 0; --row)
    if (present(row)) object_rows_[--object_offsets_[shapes.image[row]]] = int32_t(row);

  const std::vector<double>& levels = protocol_.levels;
  levels_ = levels;
  std::sort(levels_.begin(), levels_.end());

  const size_t count = levels.size(), areas = protocol_.area_ranges.size();
  words_ = lane_words(int64_t(count * areas));
  reached_.assign((count + 1) * words_, 0);
  area_lanes_.assign(areas * words_, 0);
  for (size_t lane = 0; lane < count * areas; ++lane) {
    const uint64_t bit = uint64_t(1) << lane % 64;
    area_lanes_[lane / count * words_ + lane / 64] |= bit;
    for (size_t n = 1; n <= count; ++n)
      if (levels[lane % count] <= levels_[n - 1]) reached_[n * words_ + lane / 64] |= bit;
  }
}

void Matcher::match(const Predicted& predicted, const Outcomes& out, int threads) const {
  for_each_image(*this, truth_.shapes, predicted, threads,
                 [&](auto& worker, auto& images, int64_t n, int) { worker.match(images, n, out); });
}

void Matcher::nearest(const Predicted& predicted, const int32_t* own_class, const Nearest& out, int threads) const {
  for_each_image(*this, truth_.shapes, predicted, threads,
                 [&](auto& worker, auto& images, int64_t n, int) { worker.nearest(images, n, own_class, out); });
}

std::vector<int64_t> Matcher::cover(const Predicted& predicted, const std::vector<int32_t>& caps, int threads) const {
  const size_t size = caps.size() * words_ * 64;
  std::vector<int64_t> counts(threads * size);
  for_each_image(*this, truth_.shapes, predicted, threads, [&](auto& worker, auto& images, int64_t n, int slot) {
    worker.cover(images, n, caps, &counts[slot * size]);
  });
  for (size_t i = size; i < counts.size(); ++i) counts[i % size] += counts[i];
  counts.resize(size);
  return counts;
}

}  // namespace toolkit::scoring
