// Cuts polygons along one line after another. The stretches of an outline that lie inside are joined along
// the line by the even-odd rule, so separate pieces stay separate.
#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>
#include <tuple>

#include "masks/objects/objects.h"

namespace toolkit::objects {
namespace {

// The points whose coordinate `axis` is beyond `bound` in the direction of `sign`.
struct HalfPlane {
  int axis;
  double bound, sign;
  double depth(const double* point) const { return (point[axis] - bound) * sign; }
};

// Where an edge meets the line. `lean` orders those that meet it in one point, as a line just inside would.
struct Crossing {
  double along, lean;
  int64_t inner_vertex;
};

void cut(Ring&& ring, HalfPlane side, std::vector<Ring>& pieces) {
  const int64_t count = ring.size() / 2, other = 1 - side.axis;
  int64_t outside = 0;
  while (outside < count && side.depth(&ring[2 * outside]) >= 0) ++outside;
  if (outside == count) return pieces.push_back(std::move(ring));

  // Counted from a vertex outside, crossings 2k and 2k + 1 are the two ends of a stretch.
  std::rotate(ring.begin(), ring.begin() + 2 * outside, ring.end());
  std::vector<Crossing> ends;
  for (int64_t i = 0; i < count; ++i) {
    int64_t in = i, out = i + 1 < count ? i + 1 : 0;
    if (side.depth(&ring[2 * out]) > 0) std::swap(in, out);
    const double *a = &ring[2 * out], *b = &ring[2 * in];
    if (side.depth(a) > 0 || side.depth(b) <= 0) continue;
    const double rise = b[other] - a[other], run = side.depth(b) - side.depth(a);
    const double along = a[other] - side.depth(a) * rise / run;
    // Coordinates that overflow have no order.
    if (std::isnan(along + rise / run)) return;
    ends.push_back({along, rise / run, in});
  }
  std::vector<size_t> order(ends.size()), partner(ends.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](size_t a, size_t b) {
    return std::tie(ends[a].along, ends[a].lean, a) < std::tie(ends[b].along, ends[b].lean, b);
  });
  for (size_t i = 0; i < order.size(); ++i) partner[order[i]] = order[i ^ 1];

  std::vector<bool> used(ends.size() / 2);
  for (size_t first = 0; first < ends.size(); first += 2) {
    Ring piece;
    auto add_end = [&](size_t end) {
      piece.insert(piece.end(), 2, side.bound);
      piece[piece.size() - 2 + other] = ends[end].along;
    };
    for (size_t end = first; !used[end / 2]; end = partner[end ^ 1]) {
      used[end / 2] = true;
      add_end(end);
      const int64_t step = end % 2 ? -1 : 1, past = ends[end ^ 1].inner_vertex + step;
      for (int64_t i = ends[end].inner_vertex; i != past; i += step)
        piece.insert(piece.end(), {ring[2 * i], ring[2 * i + 1]});
      add_end(end ^ 1);
    }
    if (!piece.empty()) pieces.push_back(std::move(piece));
  }
}

struct Bounds {
  double left = HUGE_VAL, top = HUGE_VAL, right = -HUGE_VAL, bottom = -HUGE_VAL;
  void add(const double* p) {
    left = std::min(left, p[0]), right = std::max(right, p[0]);
    top = std::min(top, p[1]), bottom = std::max(bottom, p[1]);
  }
};

// Whether the outline encloses some area, and only neighbouring edges meet.
bool is_simple(const Ring& ring) {
  struct Edge : Bounds {
    const double *from, *to;
    size_t number;
    double side(const double* p) const {
      return (to[0] - from[0]) * (p[1] - from[1]) - (to[1] - from[1]) * (p[0] - from[0]);
    }
    bool separates(const Edge& other) const { return side(other.from) * side(other.to) <= 0; }
  };
  if (!(ring_area(ring.data(), ring.size() / 2) > 0)) return false;
  std::vector<Edge> edges;
  edges.reserve(ring.size() / 2);
  for (size_t i = 0, before = ring.size() - 2; i < ring.size(); before = i, i += 2) {
    if (ring[i] == ring[before] && ring[i + 1] == ring[before + 1]) continue;
    Edge edge{{}, &ring[before], &ring[i], edges.size()};
    edge.add(edge.from), edge.add(edge.to), edges.push_back(edge);
  }
  std::sort(edges.begin(), edges.end(), [](const Edge& a, const Edge& b) { return a.left < b.left; });
  for (auto a = edges.begin(); a != edges.end(); ++a) {
    for (auto b = a + 1; b != edges.end() && b->left <= a->right; ++b) {
      const size_t apart = std::max(a->number, b->number) - std::min(a->number, b->number);
      if (apart == 1 || apart == edges.size() - 1 || b->top > a->bottom || a->top > b->bottom) continue;
      if (a->separates(*b) && b->separates(*a)) return false;
    }
  }
  return true;
}

void crop(Ring&& ring, const Move& move, const Untangle& untangle, std::vector<Ring>& kept) {
  Bounds at;
  for (size_t i = 0; i < ring.size(); i += 2) at.add(&ring[i]);
  if (at.left >= 0 && at.top >= 0 && at.right <= move.width && at.bottom <= move.height)
    return kept.push_back(std::move(ring));
  if (at.right <= 0 || at.bottom <= 0 || at.left >= move.width || at.top >= move.height) return;
  if (!is_simple(ring)) return untangle(ring, move, kept);
  std::vector<Ring> pieces, smaller;
  pieces.push_back(std::move(ring));
  for (HalfPlane side : {HalfPlane{0, 0, 1}, {1, 0, 1}, {0, move.width, -1}, {1, move.height, -1}}) {
    smaller.clear();
    for (Ring& piece : pieces) cut(std::move(piece), side, smaller);
    pieces.swap(smaller);
  }
  std::move(pieces.begin(), pieces.end(), std::back_inserter(kept));
}

}  // namespace

void move_polygons(std::vector<Ring>& rings, const Moves& moves, const Untangle& untangle) {
  for (const Move move : moves) {
    for (Ring& ring : rings)
      for (size_t i = 0; i < ring.size(); i += 2) move.apply(ring[i], ring[i + 1]);
    if (move.width < 0) continue;
    std::vector<Ring> kept;
    for (Ring& ring : rings) crop(std::move(ring), move, untangle, kept);
    rings.swap(kept);
  }
}

double ring_area(const double* xy, int64_t points) {
  double twice = 0;
  for (int64_t i = 0, before = points - 1; i < points; before = i++)
    twice += xy[2 * before] * xy[2 * i + 1] - xy[2 * before + 1] * xy[2 * i];
  return std::abs(twice) / 2;
}

}  // namespace toolkit::objects
