#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

#include "labels/labels.h"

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

// Whether the `Count` labels from p[1] all equal p[0].
template <int Count, class T>
bool continues(const T* p) {
  uint64_t differences = 0;
  for (size_t at = 0; at < Count * sizeof(T); at += 8) {
    uint64_t here, before;
    std::memcpy(&here, reinterpret_cast<const char*>(p + 1) + at, 8);
    std::memcpy(&before, reinterpret_cast<const char*>(p) + at, 8);
    differences |= here ^ before;
  }
  return !differences;
}

template <class A, class B>
void count(const A* a, const B* b, int64_t pixels, PairCounts& counts) {
  constexpr int kBlock = 16;
  int64_t run = 0;  // pixels not yet added, all like the one at `last`
  int64_t last = 0;
  if (pixels > 0) counts.add(a[0], b[0], 1);
  for (; last + kBlock < pixels; last += kBlock) {
    if (continues<kBlock>(a + last) & continues<kBlock>(b + last)) {
      run += kBlock;
      continue;
    }
    if (run) counts.add(a[last], b[last], run), run = 0;
    // A bit for each pixel that ends a run. Finding them takes no branch, however noisy the maps are.
    uint32_t ends = 1 << (kBlock - 1);
    for (int i = 1; i < kBlock; ++i)
      ends |= uint32_t((a[last + i] != a[last + i + 1]) | (b[last + i] != b[last + i + 1])) << (i - 1);
    for (int done = 0; ends; ends &= ends - 1) {
      const int end = __builtin_ctz(ends) + 1;
      counts.add(a[last + end], b[last + end], end - done);
      done = end;
    }
  }
  if (run) counts.add(a[last], b[last], run);
  while (++last < pixels) counts.add(a[last], b[last], 1);
}

template <class Visit>
void typed(LabelView labels, Visit&& visit) {
  if (labels.item_size == 1) visit(static_cast<const uint8_t*>(labels.data));
  else if (labels.item_size == 2) visit(static_cast<const uint16_t*>(labels.data));
  else if (labels.item_size == 4) visit(static_cast<const int32_t*>(labels.data));
  else visit(static_cast<const int64_t*>(labels.data));
}

}  // namespace

std::vector<int64_t> count_pairs(LabelView first, LabelView second, int64_t pixels) {
  PairCounts counts;
  typed(first, [&](auto a) { typed(second, [&](auto b) { count(a, b, pixels, counts); }); });
  return counts.sorted();
}

}  // namespace toolkit::labels
