// Precision only peaks at a hit, and hits are few. So each lane becomes a row of bits, one for each ranked
// record, and the false alarms before a hit are counted 64 at a time.
#include <algorithm>
#include <cfloat>
#include <vector>

#include "scoring/curves.h"

namespace toolkit::scoring::TOOLKIT_PATH {
namespace {

// Swaps the off-diagonal blocks of every 2 * Side square of a 64 x 64 matrix of bits.
template <int Side>
void swap_blocks(uint64_t* matrix, uint64_t low_columns) {
  for (int top = 0; top < 64; top += 2 * Side) {
    for (int i = top; i < top + Side; ++i) {
      const uint64_t differing = ((matrix[i] >> Side) ^ matrix[i + Side]) & low_columns;
      matrix[i] ^= differing << Side, matrix[i + Side] ^= differing;
    }
  }
  if constexpr (Side > 1) swap_blocks<Side / 2>(matrix, low_columns ^ low_columns << Side / 2);
}

// (lanes, blocks) words: bit i of a lane's row is that lane's bit of rows[i].
std::vector<uint64_t> by_lane(const uint64_t* bits, int words, int64_t lanes, const int32_t* rows, int64_t count) {
  const int64_t blocks = (count + 63) / 64;
  std::vector<uint64_t> out(lanes * blocks);
  for (int64_t block = 0; block < blocks; ++block) {
    const int64_t filled = std::min<int64_t>(64, count - 64 * block);
    for (int64_t i = 64 * block + 64; i < std::min(count, 64 * block + 128); ++i)
      __builtin_prefetch(bits + int64_t(rows[i]) * words);
    for (int word = 0; word < words; ++word) {
      uint64_t matrix[64] = {};
      for (int64_t i = 0; i < filled; ++i) matrix[i] = bits[int64_t(rows[64 * block + i]) * words + word];
      swap_blocks<32>(matrix, 0xffffffff);
      for (int64_t lane = 64 * word; lane < std::min<int64_t>(lanes, 64 * word + 64); ++lane)
        out[lane * blocks + block] = matrix[lane % 64];
    }
  }
  return out;
}

}  // namespace

void accumulate_class(const Records& records, const int32_t* rows, int64_t count, const int64_t* objects,
                      const Grid& grid, const Curves& out, int64_t k) {
  if (std::all_of(objects, objects + grid.areas, [](int64_t n) { return n == 0; })) count = 0;
  const int64_t blocks = (count + 63) / 64, lanes = grid.areas * grid.thresholds;
  const int64_t caps = int64_t(grid.caps.size()), points = int64_t(grid.recalls.size());
  const std::vector<uint64_t> hits = by_lane(records.hits, records.words, lanes, rows, count);
  const std::vector<uint64_t> false_alarms = by_lane(records.false_alarms, records.words, lanes, rows, count);
  std::vector<uint64_t> within_cap(caps * blocks);
  for (int64_t block = 0; block < blocks; ++block) {
    int32_t ranks[64];
    for (int64_t i = 0; i < 64; ++i) ranks[i] = 64 * block + i < count ? records.rank[rows[64 * block + i]] : INT32_MAX;
    for (int64_t m = 0; m < caps; ++m) {
      uint64_t bits = 0;
      for (int64_t i = 0; i < 64; ++i) bits |= uint64_t(ranks[i] < grid.caps[m]) << i;
      within_cap[m * blocks + block] = bits;
    }
  }

  // Entry n describes the n-th hit, and entry 0 the first record.
  std::vector<double> precision(count + 2);
  std::vector<int32_t> place(count + 1), judged(count + 1);
  std::vector<int64_t> needed(points);
  for (int64_t a = 0; a < grid.areas; ++a) {
    const int64_t cell = k * grid.areas + a, curves = caps * grid.thresholds;
    const int64_t samples = (caps - out.first_cap) * grid.thresholds * points;
    double *recall = out.recall + cell * curves, *area = out.area_under + cell * curves;
    double *sampled = out.precision + cell * samples, *scores = out.scores ? out.scores + cell * samples : nullptr;
    if (objects[a] == 0) {
      std::fill_n(recall, curves, -1.0), std::fill_n(area, curves, -1.0);
      if (scores) std::fill_n(sampled, samples, -1.0), std::fill_n(scores, samples, -1.0);
      continue;
    }
    if (a == 0 || objects[a] != objects[a - 1])
      for (int64_t r = 0; r < points; ++r) needed[r] = hits_for_recall(grid.recalls[r], objects[a]);
    for (int64_t m = 0; m < caps; ++m) {
      const uint64_t* kept = within_cap.data() + m * blocks;
      const int64_t first_block = std::find_if(kept, kept + blocks, [](uint64_t bits) { return bits; }) - kept;
      const bool any = first_block < blocks;
      if (any) place[0] = int32_t(64 * first_block + __builtin_ctzll(kept[first_block]));

      for (int64_t lane = a * grid.thresholds; lane < (a + 1) * grid.thresholds; ++lane) {
        if (m < out.first_cap) {
          int64_t found = 0;
          for (int64_t block = 0; block < blocks; ++block)
            found += __builtin_popcountll(hits[lane * blocks + block] & kept[block]);
          *recall++ = double(found) / double(objects[a]), *area++ = 0;
          continue;
        }
        int32_t found = 0, false_before = 0;
        for (int64_t block = 0; block < blocks; ++block) {
          const uint64_t wrong = false_alarms[lane * blocks + block] & kept[block];
          for (uint64_t right = hits[lane * blocks + block] & kept[block]; right; right &= right - 1) {
            place[++found] = int32_t(64 * block + __builtin_ctzll(right));
            judged[found] = found + false_before + __builtin_popcountll(wrong & (right - 1) & ~right);
          }
          false_before += __builtin_popcountll(wrong);
        }
        for (int32_t n = 1; n <= found; ++n) precision[n] = double(n) / (double(judged[n]) + DBL_EPSILON);
        double best = 0, area_under = 0;
        for (int32_t n = found; n > 0; --n) area_under += precision[n] = best = std::max(best, precision[n]);
        precision[0] = best;

        *recall++ = double(found) / double(objects[a]), *area++ = area_under / double(objects[a]);
        for (const int64_t n : needed) *sampled++ = n <= found ? precision[n] : 0;
        if (scores)
          for (const int64_t n : needed) *scores++ = any && n <= found ? records.scores[rows[place[n]]] : 0;
      }
    }
  }
}

}  // namespace toolkit::scoring::TOOLKIT_PATH
