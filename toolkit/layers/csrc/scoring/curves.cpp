#include "scoring/curves.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/parallel.h"
#include "scoring/sorting.h"

namespace toolkit::scoring {
namespace {

// One class often holds a third of the work, and must not start last.
std::vector<int64_t> largest_first(const int64_t* offsets, int64_t classes) {
  std::vector<int64_t> order(classes);
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(),
            [&](int64_t a, int64_t b) { return offsets[a + 1] - offsets[a] > offsets[b + 1] - offsets[b]; });
  return order;
}

// One class's ranked records, arranged so that weighting them costs little. Most are false alarms at every
// threshold, and only need adding up; the others are the steps of the curves.
class WeightedCurves {
 public:
  WeightedCurves(const Records& records, const int32_t* rows, int64_t count, int64_t thresholds) : steps_(thresholds) {
    const auto bit = [&](const uint64_t* bits, int64_t row, int64_t lane) {
      return int32_t(bits[row * records.words + lane / 64] >> lane % 64 & 1);
    };
    for (int64_t i = 0; i < count; ++i) {
      const int32_t row = rows[i], image = records.image[row];
      int64_t false_in = 0;
      for (int64_t t = 0; t < thresholds; ++t) false_in += bit(records.false_alarms, row, t);
      if (false_in == thresholds) {
        always_false_.push_back(image);
        continue;
      }
      for (int64_t t = 0; t < thresholds; ++t)
        if (const int32_t hit = bit(records.hits, row, t); hit || bit(records.false_alarms, row, t))
          steps_[t].push_back({image, int32_t(always_false_.size()), hit});
    }
    // What follows the last hit changes no precision.
    size_t needed = 0;
    for (auto& steps : steps_) {
      while (!steps.empty() && !steps.back().hit) steps.pop_back();
      if (!steps.empty()) needed = std::max<size_t>(needed, steps.back().always_false_before);
    }
    always_false_.resize(needed);
    false_total_.resize(needed + 1);
    points_.resize(count + 1);
  }

  double average_precision(const uint8_t* copies, int64_t objects, const std::vector<double>& recalls) {
    int64_t running = 0;
    for (size_t i = 0; i < always_false_.size(); ++i) false_total_[i + 1] = running += copies[always_false_[i]];
    needed_.clear();
    for (const double recall : recalls) needed_.push_back(hits_for_recall(recall, objects));

    double total = 0;
    for (const auto& steps : steps_) {
      int64_t hits = 0, judged = 0, last = 0;
      for (const Step& step : steps) {
        const int32_t weight = copies[step.image];
        hits += weight * step.hit, judged += weight;
        points_[last + 1] = {hits, judged + false_total_[step.always_false_before]};
        last += step.hit & (weight > 0);
      }
      // Walking back from the last hit, `best` is the highest precision at this recall or beyond.
      double best = 0;
      const auto step_back = [&] {
        best = std::max(best, double(points_[last].hits) / double(points_[last].judged));
        --last;
        return points_[last + 1].hits - points_[last].hits;
      };
      for (size_t r = needed_.size(); r-- > 0;) {
        while (last > 0 && points_[last].hits >= needed_[r]) step_back();
        total += best;
      }
      while (recalls.empty() && last > 0) {
        const int64_t gained = step_back();
        total += best * double(gained);
      }
    }
    return total / double(steps_.size()) / double(recalls.empty() ? objects : int64_t(recalls.size()));
  }

 private:
  struct Step {
    int32_t image, always_false_before, hit;
  };
  struct Point {
    int64_t hits, judged;
  };
  std::vector<int32_t> always_false_;  // their images
  std::vector<std::vector<Step>> steps_;
  std::vector<int64_t> false_total_, needed_;
  std::vector<Point> points_;
};

}  // namespace

int64_t hits_for_recall(double recall, int64_t objects) {
  int64_t hits = int64_t(recall * double(objects));
  while (double(hits) / double(objects) < recall) ++hits;
  return hits;
}

RankedRows rank_records(const Records& records, const int32_t* category, const std::vector<int32_t>& class_of,
                        int64_t classes, const int32_t* image_place, int threads) {
  // A counting sort by class, with a block of rows for each thread.
  const int64_t block = std::max<int64_t>((records.size + threads - 1) / threads, 1 << 14);
  std::vector<std::vector<int64_t>> next((records.size + block - 1) / block, std::vector<int64_t>(classes + 8));
  const auto for_each_scored = [&](auto visit) {
    parallel_for(records.size, block, threads, [&](int64_t begin, int64_t end, int) {
      int64_t* places = next[begin / block].data();
      for (int64_t row = begin; row < end; ++row)
        if (const int32_t k = class_of[category[row]]; k >= 0 && records.rank[row] >= 0) visit(places[k]++, row);
    });
  };
  for_each_scored([](int64_t, int64_t) {});
  RankedRows ranked;
  int64_t total = 0;
  for (int64_t k = 0; k < classes; ++k) {
    ranked.offsets.push_back(total);
    for (auto& places : next) total += places[k], places[k] = total - places[k];
  }
  ranked.offsets.push_back(total);
  ranked.rows.resize(total);
  for_each_scored([&](int64_t place, int64_t row) { ranked.rows[place] = int32_t(row); });

  const std::vector<int64_t> order = largest_first(ranked.offsets.data(), classes);
  struct alignas(64) Sorter : ScoreSorter {};
  std::vector<Sorter> sorters(threads);
  parallel_tasks(classes, threads, [&](int64_t i, int slot) {
    const int64_t begin = ranked.offsets[order[i]], count = ranked.offsets[order[i] + 1] - begin;
    sorters[slot].sort(ranked.rows.data() + begin, count, records.scores, [&](int32_t a, int32_t b) {
      return std::pair(image_place[records.image[a]], records.rank[a]) <
             std::pair(image_place[records.image[b]], records.rank[b]);
    });
  });
  return ranked;
}

void accumulate(const Records& records, const Ranking& ranking, const int64_t* objects, const Grid& grid,
                const Curves& out, int threads) {
  const std::vector<int64_t> order = largest_first(ranking.offsets, ranking.classes);
  parallel_tasks(ranking.classes, threads, [&](int64_t i, int) {
    const int64_t k = order[i], begin = ranking.offsets[k], count = ranking.offsets[k + 1] - begin;
    TOOLKIT_SIMD(accumulate_class)(records, ranking.rows + begin, count, objects + k * grid.areas, grid, out, k);
  });
}

void resample(const Records& records, const Ranking& ranking, const Ranking& object_images, const Grid& grid,
              const Resamples& resamples, double* out, int threads) {
  const std::vector<int64_t> order = largest_first(ranking.offsets, ranking.classes);
  const int64_t share = (resamples.count + threads - 1) / threads;
  parallel_tasks(ranking.classes * threads, threads, [&](int64_t task, int) {
    const int64_t k = order[task / threads], first = task % threads * share, begin = ranking.offsets[k];
    WeightedCurves curves(records, ranking.rows + begin, ranking.offsets[k + 1] - begin, grid.thresholds);
    for (int64_t draw = first; draw < std::min(first + share, resamples.count); ++draw) {
      const uint8_t* copies = resamples.copies + draw * resamples.images;
      int64_t objects = 0;
      for (int64_t i = object_images.offsets[k]; i < object_images.offsets[k + 1]; ++i)
        objects += copies[object_images.rows[i]];
      out[draw * ranking.classes + k] = objects ? curves.average_precision(copies, objects, grid.recalls) : -1;
    }
  });
}

}  // namespace toolkit::scoring
