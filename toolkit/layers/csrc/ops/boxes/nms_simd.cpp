#include "ops/boxes/nms.h"

#include <vector>

#include "ops/boxes/kept_boxes.h"
#include "common/parallel.h"

namespace toolkit::TOOLKIT_PATH {
namespace {

struct Keyed {
  uint64_t key;
  int64_t index;
};

// Sorts by key. Entries come in order of index, and equal keys keep that order.
void sort_by_key(std::vector<Keyed>& entries) {
  if (entries.size() < 128) {
    std::sort(entries.begin(), entries.end(),
              [](const Keyed& a, const Keyed& b) { return a.key != b.key ? a.key < b.key : a.index < b.index; });
    return;
  }
  uint64_t varying = 0;
  for (const Keyed& entry : entries) varying |= entry.key ^ entries[0].key;
  std::vector<Keyed> sorted(entries.size());
  while (varying) {
    const int shift = __builtin_ctzll(varying);
    varying &= ~(uint64_t(255) << shift);
    size_t starts[257] = {};
    for (const Keyed& entry : entries) ++starts[(entry.key >> shift & 255) + 1];
    for (int digit = 1; digit < 256; ++digit) starts[digit] += starts[digit - 1];
    for (const Keyed& entry : entries) sorted[starts[entry.key >> shift & 255]++] = entry;
    entries.swap(sorted);
  }
}

// A key that is smaller for a better score. NaN is best, as it is for torch.sort.
uint64_t score_key(double score) {
  if (score != score) return 0;
  const uint64_t bits = bit_cast<uint64_t>(score + 0.0);  // -0 ties with 0
  return bits >> 63 ? bits : (uint64_t(1) << 63) - bits;
}

template <class Shape, class T>
int64_t keep_best(Cpu cpu, const T* boxes, int columns, const std::vector<Keyed>& ranked, const int64_t* groups,
                  double threshold, int64_t* keep) {
  const int64_t n = ranked.size();
  std::vector<Keyed> members(n);
  for (int64_t rank = 0; rank < n; ++rank) members[rank] = {groups ? uint64_t(groups[ranked[rank].index]) : 0, rank};
  if (groups) sort_by_key(members);
  std::vector<int64_t> starts{0};
  for (int64_t i = 1; i <= n; ++i)
    if (i == n || members[i].key != members[i - 1].key) starts.push_back(i);

  std::vector<uint8_t> survives(n);
  parallel_tasks(starts.size() - 1, n < 2000 ? Cpu{1} : cpu, [&](int64_t group, int) {
    const Keyed* member = &members[starts[group]];
    std::vector<Shape> shapes(starts[group + 1] - starts[group]);
    for (size_t i = 0; i < shapes.size(); ++i) shapes[i] = Shape::from(boxes + columns * ranked[member[i].index].index);
    KeptBoxes<Shape> kept(shapes, threshold);
    // Even boxes that are apart overlap by more than a negative threshold.
    for (size_t i = 0; i < shapes.size(); ++i) survives[member[i].index] = threshold < 0 ? i == 0 : kept.offer(i);
  });
  int64_t count = 0;
  for (int64_t rank = 0; rank < n; ++rank) keep[count] = ranked[rank].index, count += survives[rank];
  return count;
}

}  // namespace

int64_t nms(Cpu cpu, Dtype box_type, const void* boxes, int columns, Dtype score_type, const void* scores,
            const int64_t* groups, int64_t n, double threshold, int64_t* keep) {
  if (n == 0) return 0;
  std::vector<Keyed> ranked(n);
  with_real(score_type, [&](auto zero) {
    for (int64_t i = 0; i < n; ++i) ranked[i] = {score_key(((const decltype(zero)*)scores)[i]), i};
  });
  sort_by_key(ranked);
  return with_real(box_type, [&](auto zero) {
    using T = decltype(zero);
    const auto run = columns == 5 ? keep_best<RotatedBox, T> : keep_best<Box<double>, T>;
    return run(cpu, (const T*)boxes, columns, ranked, groups, threshold, keep);
  });
}

}  // namespace toolkit::TOOLKIT_PATH
