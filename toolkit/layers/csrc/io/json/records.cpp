#include "io/json/records.h"

#include "common/parallel.h"

namespace toolkit::json {

int64_t IdTexts::key(std::string_view text) {
  std::string owned(text);
  std::lock_guard lock(mutex_);
  const auto [entry, added] = keys_.try_emplace(std::move(owned), kNoKey + 1 + int64_t(texts_.size()));
  if (added) texts_.push_back(&entry->first);
  return entry->second;
}

void find_keys(const int64_t* keys, int64_t count, const int64_t* known, int64_t known_count, int32_t* rows,
               int threads) {
  int bits = 10;
  while (int64_t(1) << bits < 4 * known_count) ++bits;
  std::vector<int32_t> table(size_t(1) << bits, -1);
  const auto slot_of = [&](int64_t key) -> int32_t& {
    size_t slot = uint64_t(key) * 0x9e3779b97f4a7c15 >> (64 - bits);
    while (table[slot] >= 0 && known[table[slot]] != key) slot = (slot + 1) & (table.size() - 1);
    return table[slot];
  };
  for (int64_t row = known_count - 1; row >= 0; --row) slot_of(known[row]) = int32_t(row);
  parallel_for(count, 1 << 16, threads, [&](int64_t begin, int64_t end, int) {
    prepare_to_write(rows + begin, (end - begin) * sizeof *rows);
    for (int64_t i = begin; i < end; ++i) rows[i] = slot_of(keys[i]);
  });
}

void Records::append(Records& other) {
  each_column([&](const char*, auto column) { (this->*column).take(other.*column, rows); });
  rows += other.rows;
  if (!other.segments) return;
  if (!segments) segments = std::make_unique<Records>();
  segments->append(*other.segments);
}

void Records::clear() {
  each_column([&](const char*, auto column) { (this->*column).clear(); });
  rows = 0;
  segments.reset();
}

void Records::finish() {
  each_column([&](const char*, auto column) { (this->*column).finish(rows); });
  if (segments) segments->finish();
}

}  // namespace toolkit::json
