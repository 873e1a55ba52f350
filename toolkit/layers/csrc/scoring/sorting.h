// Sorting by integer keys, which is fast, and safe whatever the floats hold.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <vector>

namespace toolkit::scoring {

// An integer that falls as `value` rises.
inline uint64_t falling_key(double value) {
  value += 0.0;  // -0 ties with 0
  uint64_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  return bits >> 63 ? bits : ~bits & ~(uint64_t(1) << 63);
}

// An item is a 32-bit key above a 32-bit index.
inline uint64_t keyed(uint64_t key, int64_t index) { return key << 32 | uint64_t(index); }
inline uint32_t key_of(uint64_t item) { return uint32_t(item >> 32); }
inline int32_t index_of(uint64_t item) { return int32_t(uint32_t(item)); }

// Sorts items by key.
inline void sort_keyed(std::vector<uint64_t>& items, std::vector<uint64_t>& spare) {
  if (items.size() < 48) return std::sort(items.begin(), items.end());
  std::array<std::array<uint32_t, 256>, 4> starts{};
  for (uint64_t item : items)
    for (int pass = 0; pass < 4; ++pass) ++starts[pass][uint8_t(item >> (32 + 8 * pass))];
  spare.resize(items.size());
  for (int pass = 0; pass < 4; ++pass) {
    const int shift = 32 + 8 * pass;
    if (starts[pass][uint8_t(items[0] >> shift)] == items.size()) continue;
    uint32_t total = 0;
    for (uint32_t& start : starts[pass]) total += start, start = total - start;
    for (uint64_t item : items) spare[starts[pass][uint8_t(item >> shift)]++] = item;
    items.swap(spare);
  }
}

// Orders rows by falling score. It keeps its memory from call to call.
class ScoreSorter {
 public:
  // `before(a, b)` settles ties between rows.
  template <class Before>
  void sort(int32_t* rows, int64_t count, const double* scores, Before before) {
    items_.resize(count);
    uint64_t least = UINT64_MAX, most = 0;
    for (int64_t i = 0; i < count; ++i) {
      items_[i] = falling_key(scores[rows[i]]);
      least = std::min(least, items_[i]), most = std::max(most, items_[i]);
    }
    // The leading bits in which the scores differ decide nearly every pair. Short lists need fewer.
    const int bits = count < 1024 ? 16 : 32;
    const int shift = most > least ? std::max(64 - __builtin_clzll(most - least) - bits, 0) : 0;
    for (int64_t i = 0; i < count; ++i) items_[i] = keyed((items_[i] - least) >> shift, rows[i]);
    sort_keyed(items_, spare_);
    for (int64_t i = 0; i < count; ++i) rows[i] = index_of(items_[i]);

    const auto exactly = [&](int32_t a, int32_t b) {
      const uint64_t first = falling_key(scores[a]), second = falling_key(scores[b]);
      return first != second ? first < second : before(a, b);
    };
    for (int64_t begin = 0, end = 1; begin < count; begin = end++) {
      while (end < count && key_of(items_[end]) == key_of(items_[begin])) ++end;
      if (end - begin > 1) std::sort(rows + begin, rows + end, exactly);
    }
  }

 private:
  std::vector<uint64_t> items_, spare_;
};

}  // namespace toolkit::scoring
