#include "ops/predictions/tiles.h"

#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

#include "ops/boxes/convex.h"
#include "ops/boxes/rotated_iou.h"

namespace toolkit::predictions {
namespace {

constexpr double kSeam = 0.01;      // of a tile's side: a box that ends so near its edge may be cut
constexpr double kWithin = 0.8;     // of a piece that lies in another box
constexpr double kCredible = 0.5;   // of the best score among an object's detections
constexpr double kLonePiece = 0.5;  // of its score stays with a piece that no other view confirms

struct Bounds {
  double x1, y1, x2, y2;

  static Bounds at(const double* v) { return {v[0], v[1], v[2], v[3]}; }
  double area() const { return greater(x2 - x1, 0.0) * greater(y2 - y1, 0.0); }
  Bounds operator&(const Bounds& o) const {
    return {greater(x1, o.x1), greater(y1, o.y1), lesser(x2, o.x2), lesser(y2, o.y2)};
  }
  Bounds operator|(const Bounds& o) const {
    return {lesser(x1, o.x1), lesser(y1, o.y1), greater(x2, o.x2), greater(y2, o.y2)};
  }
};

struct Detection {
  Bounds bounds, window;
  double score;
  int64_t label, view, row;
  bool cut, in_whole_image;
};

struct Link {
  double strength;
  int32_t first, second;
};

// By class, and then from left to right.
std::vector<Detection> describe(const Sightings& found) {
  Bounds image = Bounds::at(found.windows);
  for (int64_t v = 1; v < found.view_count; ++v) image = image | Bounds::at(found.windows + 4 * v);
  std::vector<Detection> all;
  std::vector<std::tuple<int64_t, double, int64_t>> order;
  for (int64_t row = 0; row < found.count; ++row) {
    Bounds b = Bounds::at(found.boxes + row * found.columns);
    if (found.columns == 5) {
      const RotatedBox r = RotatedBox::from(found.boxes + row * 5);
      b = {r.x - r.reach_x(), r.y - r.reach_y(), r.x + r.reach_x(), r.y + r.reach_y()};
    }
    const Bounds w = Bounds::at(found.windows + 4 * found.views[row]);
    const double x = (w.x2 - w.x1) * kSeam, y = (w.y2 - w.y1) * kSeam;
    const bool cut = (w.x1 > image.x1 && b.x1 - w.x1 < x) || (w.x2 < image.x2 && w.x2 - b.x2 < x) ||
                     (w.y1 > image.y1 && b.y1 - w.y1 < y) || (w.y2 < image.y2 && w.y2 - b.y2 < y);
    all.push_back({b, w, found.scores[row], found.classes[row], found.views[row], row, cut, w.area() == image.area()});
    order.emplace_back(found.classes[row], b.x1, row);
  }
  std::sort(order.begin(), order.end());
  std::vector<Detection> sorted;
  for (const auto& key : order) sorted.push_back(all[std::get<2>(key)]);
  return sorted;
}

// The areas of each of two detections, and of what they have in common, where both views show them.
std::array<double, 3> shared_areas(const Detection& a, const Detection& b, const Sightings& found) {
  const Bounds w = a.window & b.window;
  if (found.columns == 4 || !w.area())
    return {(a.bounds & w).area(), (b.bounds & w).area(), (a.bounds & b.bounds & w).area()};
  const Corners window{{{w.x1, w.y1}, {w.x2, w.y1}, {w.x2, w.y2}, {w.x1, w.y2}}};
  const Corners other = corners_of(RotatedBox::from(found.boxes + b.row * 5));
  Outline one(corners_of(RotatedBox::from(found.boxes + a.row * 5)));
  const double own = one.clip(window).area();
  return {own, Outline(other).clip(window).area(), b.bounds.area() ? one.clip(other).area() : 0};
}

// The pairs that may be one object, the likeliest first.
std::vector<Link> find_links(const std::vector<Detection>& all, const Sightings& found, double threshold) {
  std::vector<Link> links;
  for (size_t i = 0; i < all.size(); ++i) {
    const Detection& a = all[i];
    for (size_t j = i + 1; j < all.size() && all[j].label == a.label && all[j].bounds.x1 < a.bounds.x2; ++j) {
      const Detection& b = all[j];
      if ((a.view == b.view) | (b.bounds.y1 >= a.bounds.y2) | (a.bounds.y1 >= b.bounds.y2)) continue;
      const auto [one, other, both] = shared_areas(a, b, found);
      const double iou = both / greater(one + other - both, 1e-9);
      // The corner of a round or slanted object fills little of the box that the rest of it has there.
      if ((iou > threshold) | (a.cut & (both > one * kWithin)) | (b.cut & (both > other * kWithin)))
        links.push_back({iou * lesser(a.score, b.score), int32_t(i), int32_t(j)});
    }
  }
  std::stable_sort(links.begin(), links.end(), [](const Link& a, const Link& b) { return a.strength > b.strength; });
  return links;
}

// Joins each pair in turn, unless their groups have a view in common. Gives each one's next in its group's ring.
std::vector<int32_t> join(const std::vector<Detection>& all, const std::vector<Link>& links, int64_t views) {
  std::vector<int32_t> next(all.size());
  std::iota(next.begin(), next.end(), 0);
  std::vector<const Link*> seen_for(views);
  const auto is_new = [&](int32_t start, const Link* link) {
    int32_t i = start;
    do {
      if (std::exchange(seen_for[all[i].view], link) == link) return false;
    } while ((i = next[i]) != start);
    return true;
  };
  for (const Link& link : links)
    if (is_new(link.first, &link) && is_new(link.second, &link)) std::swap(next[link.first], next[link.second]);
  return next;
}

// Leaves in `group` the detections that make up the object's shape, best first. Gives the object's score.
double settle(std::vector<const Detection*>& group) {
  std::sort(group.begin(), group.end(),
            [](auto a, auto b) { return std::pair(-a->score, a->row) < std::pair(-b->score, b->row); });
  const double best = group[0]->score;
  while (group.size() > 1 && group.back()->score < best * kCredible) group.pop_back();
  const Detection* entire = *std::min_element(group.begin(), group.end(), [](auto a, auto b) {
    return std::pair(a->cut, a->in_whole_image) < std::pair(b->cut, b->in_whole_image);
  });
  if (!entire->cut) group.assign(1, entire);
  return entire->cut && group.size() == 1 ? best * kLonePiece : best;
}

}  // namespace

Objects merge_views(const Sightings& found, double iou_threshold) {
  const std::vector<Detection> all = describe(found);
  std::vector<int32_t> next = join(all, find_links(all, found, iou_threshold), found.view_count);

  struct Object {
    double score;
    size_t first, count;
  };
  std::vector<Object> objects;
  std::vector<int64_t> parts;
  std::vector<const Detection*> group;
  for (int32_t start = 0; start < found.count; ++start) {
    group.clear();
    for (int32_t i = start; next[i] >= 0; i = std::exchange(next[i], -1)) group.push_back(&all[i]);
    if (group.empty()) continue;
    const double score = settle(group);
    objects.push_back({score, parts.size(), group.size()});
    for (const Detection* part : group) parts.push_back(part->row);
  }
  std::sort(objects.begin(), objects.end(), [&](const Object& a, const Object& b) {
    return a.score != b.score ? a.score > b.score : parts[a.first] < parts[b.first];
  });
  Objects out{{}, {}, {0}};
  for (const auto& [score, first, count] : objects) {
    out.scores.push_back(score);
    out.parts.insert(out.parts.end(), &parts[first], &parts[first] + count);
    out.offsets.push_back(int64_t(out.parts.size()));
  }
  return out;
}

}  // namespace toolkit::predictions
