// AP with each record weighted by the copies of its image. All draws walk the same records, so a block of
// them walks together, and no branch depends on a weight.
#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "scoring/curves.h"

namespace toolkit::scoring::TOOLKIT_PATH {
namespace {

using Fractions = std::array<double, kDraws>;

// A number for each draw.
struct Counts {
  typedef int32_t Part __attribute__((vector_size(kDraws)));
  Part parts[4] = {};

  int32_t operator[](int d) const { return reinterpret_cast<const int32_t*>(parts)[d]; }

  void add_copies(const uint8_t* copies, int64_t image) {
    Part bytes;
    std::memcpy(&bytes, copies + image * kDraws, kDraws);
    for (int i = 0; i < 4; ++i) parts[i] += bytes >> 8 * i & 255;
  }
};

// One class's ranked records, arranged so that weighting them costs little. Most are false alarms at every
// threshold, and are added up once. Precision peaks only at the end of a run of hits.
class WeightedCurves {
 public:
  WeightedCurves(const Records& records, const int32_t* rows, int64_t count, int64_t thresholds) : curves_(thresholds) {
    const auto bit = [&](const uint64_t* bits, int64_t row, int64_t lane) {
      return bits[row * records.words + lane / 64] >> lane % 64 & 1;
    };
    for (int64_t i = 0; i < count; ++i) {
      const int32_t row = rows[i], image = records.image[row];
      int64_t false_in = 0;
      for (int64_t t = 0; t < thresholds; ++t) false_in += bit(records.false_alarms, row, t);
      if (false_in == thresholds) {
        always_false_.push_back(image);
        continue;
      }
      if (stretches_.empty() || stretches_.back() < always_false_.size()) stretches_.push_back(always_false_.size());
      for (int64_t t = 0; t < thresholds; ++t) {
        if (bit(records.hits, row, t)) curves_[t].add_hit(image, stretches_.size() - 1);
        if (bit(records.false_alarms, row, t)) curves_[t].false_alarms.push_back(image);
      }
    }
    always_false_totals_.resize(stretches_.size());
    for (const Curve& curve : curves_) peaks_.resize(std::max(peaks_.size(), curve.runs.size()));
  }

  Fractions average_precision(const uint8_t* copies, const Counts& objects, const std::vector<double>& recalls) {
    Counts running;
    for (size_t stretch = 0, i = 0; stretch < stretches_.size(); ++stretch) {
      for (; i < stretches_[stretch]; ++i) running.add_copies(copies, always_false_[i]);
      always_false_totals_[stretch] = running;
    }
    const auto starts = tabulate(objects, recalls);

    Fractions total{};
    for (const Curve& curve : curves_) {
      find_peaks(curve, copies);
      // Walking back from the last hit, `best` is the highest precision at this recall or beyond.
      Fractions best{};
      for (size_t run = curve.runs.size(); run-- > 0;) {
        const Peak& peak = peaks_[run];
        int32_t reached[kDraws];
        for (int d = 0; d < kDraws; ++d) reached[d] = reached_[starts[d] + std::min(peak.hits[d], objects[d])];
        for (int d = 0; d < kDraws; ++d) {
          const double precision = double(peak.hits[d]) / double(std::max(peak.judged[d], 1));
          const double higher = precision > best[d] ? precision : best[d];
          total[d] += (higher - best[d]) * reached[d], best[d] = higher;
        }
      }
    }
    for (int d = 0; d < kDraws; ++d) {
      const size_t points = recalls.empty() ? objects[d] : recalls.size();
      total[d] = objects[d] ? total[d] / double(curves_.size() * points) : -1;
    }
    return total;
  }

 private:
  // How many of the curve's hits and false alarms there are at its end, and the stretch that it lies in.
  struct Run {
    size_t hits, false_alarms, stretch;
  };
  struct Curve {
    std::vector<int32_t> hits, false_alarms;  // their images
    std::vector<Run> runs;

    void add_hit(int32_t image, size_t stretch) {
      hits.push_back(image);
      if (runs.empty() || runs.back().false_alarms < false_alarms.size() || runs.back().stretch < stretch)
        runs.push_back({0, false_alarms.size(), stretch});
      runs.back().hits = hits.size();
    }
  };
  struct Peak {
    Counts hits, judged;
  };

  // Fills `reached_`. From each draw's start on, it holds how many of the recalls 0, 1, 2... hits reach.
  std::array<int32_t, kDraws> tabulate(const Counts& objects, const std::vector<double>& recalls) {
    std::array<int32_t, kDraws> starts;
    reached_.clear();
    for (int d = 0; d < kDraws; ++d) {
      starts[d] = int32_t(reached_.size());
      for (int32_t hits = 0; recalls.empty() && hits < objects[d]; ++hits) reached_.push_back(hits);
      int32_t r = 0;
      for (; objects[d] && r < int32_t(recalls.size()); ++r)
        reached_.resize(starts[d] + hits_for_recall(recalls[r], objects[d]), r);
      reached_.resize(starts[d] + objects[d] + 1, recalls.empty() ? objects[d] : r);
    }
    return starts;
  }

  void find_peaks(const Curve& curve, const uint8_t* copies) {
    Counts hits, false_alarms;
    size_t hit = 0, alarm = 0;
    Peak* peak = peaks_.data();
    for (const Run& run : curve.runs) {
      for (; alarm < run.false_alarms; ++alarm) false_alarms.add_copies(copies, curve.false_alarms[alarm]);
      for (; hit < run.hits; ++hit) hits.add_copies(copies, curve.hits[hit]);
      for (int i = 0; i < 4; ++i) {
        peak->hits.parts[i] = hits.parts[i];
        peak->judged.parts[i] = hits.parts[i] + false_alarms.parts[i] + always_false_totals_[run.stretch].parts[i];
      }
      ++peak;
    }
  }

  std::vector<int32_t> always_false_;  // their images
  std::vector<size_t> stretches_;      // how many of those come before each stretch of other records
  std::vector<Curve> curves_;
  std::vector<Counts> always_false_totals_;
  std::vector<Peak> peaks_;
  std::vector<int32_t> reached_;
};

}  // namespace

void resample_class(const Records& records, const Ranking& ranking, const Ranking& object_images, const Grid& grid,
                    const Resamples& resamples, double* out, int64_t k) {
  const int64_t begin = ranking.offsets[k];
  WeightedCurves curves(records, ranking.rows + begin, ranking.offsets[k + 1] - begin, grid.thresholds);
  for (int64_t first = 0; first < resamples.count; first += kDraws) {
    const uint8_t* copies = resamples.copies + first * resamples.images;
    Counts objects;
    for (int64_t i = object_images.offsets[k]; i < object_images.offsets[k + 1]; ++i)
      objects.add_copies(copies, object_images.rows[i]);
    const Fractions found = curves.average_precision(copies, objects, grid.recalls);
    for (int64_t draw = first; draw < std::min(first + kDraws, resamples.count); ++draw)
      out[draw * ranking.classes + k] = found[draw - first];
  }
}

}  // namespace toolkit::scoring::TOOLKIT_PATH
