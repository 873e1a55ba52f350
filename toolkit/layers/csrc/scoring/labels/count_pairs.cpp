#include <algorithm>
#include <array>
#include <memory>
#include <stdexcept>
#include <string>

#include "scoring/labels/labels.h"

namespace toolkit::labels {
namespace {

// Pairs of small labels, as class ids are, have a slot each. The others are hashed.
class PairCounts {
 public:
  void add(int64_t a, int64_t b, int64_t count) {
    if (uint64_t(a | b) >= kSmall) return add_large(a, b, count);
    if (!used_[a]) small_[a] = {}, used_[a] = true;
    small_[a][b] += uint32_t(count);
  }

  std::vector<int64_t> sorted() const {
    std::vector<Entry> entries;
    for (int64_t a = 0; a < kSmall; ++a) {
      if (!used_[a]) continue;
      for (int64_t b = 0; b < kSmall; ++b)
        if (small_[a][b]) entries.push_back({a, b, small_[a][b]});
    }
    for (const Entry& entry : large_)
      if (entry[2]) entries.push_back(entry);
    if (large_count_) std::sort(entries.begin(), entries.end());
    std::vector<int64_t> flat;
    flat.reserve(3 * entries.size());
    for (const Entry& entry : entries) flat.insert(flat.end(), entry.begin(), entry.end());
    return flat;
  }

 private:
  static constexpr int64_t kSmall = 256, kFirstSize = 1024;
  using Entry = std::array<int64_t, 3>;

  void add_large(int64_t a, int64_t b, int64_t count) {
    size_t slot = (uint64_t(a) * 0x9e3779b97f4a7c15 + uint64_t(b) * 0xc2b2ae3d27d4eb4f) >> 32;
    for (;; ++slot) {
      Entry& entry = large_[slot & (large_.size() - 1)];
      if (!entry[2]) entry = {a, b, 0}, ++large_count_;
      if (entry[0] != a || entry[1] != b) continue;
      entry[2] += count;
      if (4 * large_count_ > large_.size()) grow();
      return;
    }
  }

  __attribute__((noinline)) void grow() {
    std::vector<Entry> old(4 * large_.size());
    old.swap(large_), large_count_ = 0;
    for (const Entry& entry : old)
      if (entry[2]) add_large(entry[0], entry[1], entry[2]);
  }

  using Row = std::array<uint32_t, kSmall>;
  std::unique_ptr<Row[]> small_{new Row[kSmall]};  // a row is cleared when it is first used
  std::array<bool, kSmall> used_{};
  std::vector<Entry> large_{kFirstSize};
  size_t large_count_ = 0;
};

// Adds a run at a time. A run ends wherever either map changes.
template <class A, class B>
void count(const A* a, const B* b, int64_t pixels, PairCounts& counts) {
  constexpr int64_t kWords = 64;
  const auto mark_run_ends = TOOLKIT_SIMD(mark_run_ends);
  int64_t added = 0, begin = 0;
  const auto add_through = [&](int64_t last) { counts.add(a[last], b[last], last + 1 - added), added = last + 1; };
  while (const int64_t words = std::min(kWords, (pixels - 1 - begin) / 64)) {
    uint64_t bits[kWords] = {};
    mark_run_ends({a, sizeof(A)}, begin, words, bits), mark_run_ends({b, sizeof(B)}, begin, words, bits);
    for (int64_t word = 0; word < words; ++word, begin += 64)
      for (uint64_t ends = bits[word]; ends; ends &= ends - 1) add_through(begin + __builtin_ctzll(ends));
  }
  for (; begin < pixels; ++begin) add_through(begin);
}

}  // namespace

std::vector<int64_t> count_pairs(LabelView first, LabelView second, int64_t pixels) {
  PairCounts counts;
  first.visit([&](auto a) { second.visit([&](auto b) { count(a, b, pixels, counts); }); });
  return counts.sorted();
}

std::vector<int64_t> tally_classes(const int64_t* pairs, int64_t count, int64_t classes, int64_t ignored) {
  std::vector<int64_t> tally;
  const auto row = [&](int64_t label, const char* whose) {
    if (label < 0 || label >= classes) throw std::invalid_argument(whose + (" has label " + std::to_string(label)));
    if (tally.size() <= size_t(3 * label)) tally.resize(3 * label + 3);
    return &tally[3 * label];
  };
  for (const int64_t* pair = pairs; pair < pairs + 3 * count; pair += 3) {
    const int64_t truth = pair[0], predicted = pair[1], pixels = pair[2];
    if (truth == ignored) continue;
    int64_t* of_truth = row(truth, "the ground truth");
    of_truth[0] += truth == predicted ? pixels : 0, of_truth[1] += pixels;
    if (predicted != ignored) row(predicted, "the prediction")[2] += pixels;
  }
  return tally;
}

}  // namespace toolkit::labels
