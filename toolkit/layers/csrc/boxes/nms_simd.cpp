#include "boxes/nms.h"

#include <vector>

#include "common/parallel.h"
#include "common/vector.h"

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

constexpr int kLanes = 32;

// The upright bounds of some kept boxes, in columns. `quota` is each one's part of the area that a pair
// must share, since IoU > t is the same as shared > t / (1 + t) * (area + other area).
struct Block {
  double x1[kLanes], y1[kLanes], x2[kLanes], y2[kLanes], quota[kLanes];
  int64_t box[kLanes];
};

// The kept boxes that touch one cell of a grid.
struct Cell {
  std::vector<Block> blocks;
  int64_t size = 0;

  void add(const Box<double>& b, double quota, int64_t box) {
    const int k = int(size++ % kLanes);
    if (k == 0) blocks.emplace_back();
    Block& last = blocks.back();
    last.x1[k] = b.x1, last.y1[k] = b.y1, last.x2[k] = b.x2, last.y2[k] = b.y2;
    last.quota[k] = quota, last.box[k] = box;
  }

  // Whether confirm(box) holds for one of the boxes whose bounds share enough with `b`.
  template <class Confirm>
  bool any(const Box<double> b, double quota, Confirm&& confirm) const {
    using V = Vector<double>;
    const V zero = {}, x1 = zero + b.x1, y1 = zero + b.y1, x2 = zero + b.x2, y2 = zero + b.y2;
    V first_bits;
    for (int k = 0; k < kWidth<double>; ++k) first_bits[k] = 1 << k;
    for (const Block& block : blocks) {
      // A bit for each hit, summed as doubles because not every vector path can mix them with integers.
      V bits = zero;
      for (int k = 0; k < kLanes; k += kWidth<double>) {
        const V w = lesser(x2, load(block.x2 + k)) - greater(x1, load(block.x1 + k));
        const V h = lesser(y2, load(block.y2 + k)) - greater(y1, load(block.y1 + k));
        bits += greater(w, zero) * h > load(block.quota + k) + quota ? first_bits * double(1u << k) : zero;
      }
      int64_t hits = int64_t(sum_of_lanes<double>(bits));
      for (; hits; hits &= hits - 1)
        if (confirm(block.box[__builtin_ctzll(hits)])) return true;
    }
    return false;
  }
};

// Cuts one axis into cells a few boxes wide, so that a large scene costs no more per box than a small one.
struct Axis {
  double origin = 0, scale = 0;
  int cells = 1;

  Axis(const std::vector<Box<double>>& bounds, double Box<double>::* low, double Box<double>::* high) {
    const size_t n = bounds.size();
    if (n < 512) return;
    // Quantiles of a sample, so that a few stray boxes cannot stretch the grid.
    std::vector<double> centres;
    for (size_t i = 0; i < n; i += n / 64) centres.push_back(bounds[i].*low / 2 + bounds[i].*high / 2);
    std::sort(centres.begin(), centres.end());
    const double extent = centres[centres.size() - 3] - centres[2];
    // The mean, because a large box is entered in every cell that it touches.
    double side = 0;
    for (const Box<double>& b : bounds) side += lesser(b.*high - b.*low, extent) / n;
    cells = int(clamp(extent / (2 * side), 1.0, std::sqrt(n / 64.0)));
    origin = centres[2], scale = cells / extent;
  }

  int cell(double position) const { return int(clamp((position - origin) * scale, 0.0, cells - 1.0)); }
};

// Marks which of `shapes`, which come best first, are kept.
template <class Shape>
std::vector<bool> suppress(const std::vector<Shape>& shapes, double threshold) {
  std::vector<bool> kept(shapes.size());
  kept[0] = true;
  if (threshold < 0) return kept;
  std::vector<Box<double>> bounds(shapes.size());
  for (size_t i = 0; i < shapes.size(); ++i) bounds[i] = bounds_of(shapes[i]);
  const Axis across(bounds, &Box<double>::x1, &Box<double>::x2), down(bounds, &Box<double>::y1, &Box<double>::y2);
  std::vector<Cell> grid(across.cells * down.cells);
  // A little low, so that rounding never hides a pair from the exact test.
  const double share = lesser(threshold, 1.0) / (1 + lesser(threshold, 1.0)) * (1 - 1e-9);
  for (size_t i = 0; i < shapes.size(); ++i) {
    const Box<double>& b = bounds[i];
    const double quota = share * shapes[i].area();
    const int left = across.cell(b.x1), right = across.cell(b.x2), top = down.cell(b.y1), bottom = down.cell(b.y2);
    const auto covers = [&](int64_t better) { return iou(shapes[better], shapes[i]) > threshold; };
    bool covered = false;
    for (int y = top; y <= bottom && !covered; ++y)
      for (int x = left; x <= right && !covered; ++x) covered = grid[y * across.cells + x].any(b, quota, covers);
    kept[i] = !covered;
    if (covered || shapes[i].area() == 0) continue;
    for (int y = top; y <= bottom; ++y)
      for (int x = left; x <= right; ++x) grid[y * across.cells + x].add(b, quota, i);
  }
  return kept;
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
    const std::vector<bool> kept = suppress(shapes, threshold);
    for (size_t i = 0; i < shapes.size(); ++i) survives[member[i].index] = kept[i];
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
