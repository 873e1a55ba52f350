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
  const int64_t blocks = (resamples.count + kDraws - 1) / kDraws, images = resamples.images;
  std::vector<uint8_t> copies(blocks * images * kDraws);
  for (int64_t draw = 0; draw < resamples.count; ++draw)
    for (int64_t i = 0; i < images; ++i)
      copies[(draw / kDraws * images + i) * kDraws + byte_of_draw(draw % kDraws)] = resamples.copies[draw * images + i];

  const int64_t share = (blocks + threads - 1) / threads * kDraws;
  parallel_tasks(ranking.classes * threads, threads, [&](int64_t task, int) {
    const int64_t k = order[task / threads], first = task % threads * share;
    if (first >= resamples.count) return;
    const Resamples some{std::min(share, resamples.count - first), images, copies.data() + first * images};
    TOOLKIT_SIMD(resample_class)(records, ranking, object_images, grid, some, out + first * ranking.classes, k);
  });
}

}  // namespace toolkit::scoring
