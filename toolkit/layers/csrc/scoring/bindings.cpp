// toolkit._C.scoring. It reads the fields of the Python objects that toolkit/evaluation passes it, and checks
// every length and index, so that the cores need not.
#include <pybind11/stl.h>

#include <cmath>
#include <string>

#include "common/binding.h"
#include "scoring/curves.h"
#include "scoring/matcher.h"

namespace toolkit::scoring {
namespace {

void require(bool holds, const char* what) {
  if (!holds) throw std::invalid_argument(std::string(what) + " is out of range or has the wrong size.");
}

// Gives pointers into arrays, and keeps those alive.
class Columns {
 public:
  // With a negative `size`, any size will do, and `last_size` tells it.
  template <class T>
  const T* values(const py::object& source, int64_t size, const char* name) {
    Array<T> array(source);
    last_size = array.size();
    require(size < 0 || last_size == size, name);
    held_.push_back(array);
    return array.data();
  }

  template <class T>
  const T* field(const py::object& owner, const char* name, int64_t size) {
    return values<T>(owner.attr(name), size, name);
  }

  // Values in [0, limit).
  const int32_t* indices(const py::object& source, int64_t size, int64_t limit, const char* name) {
    const int32_t* data = values<int32_t>(source, size, name);
    require(last_size <= INT32_MAX && limit <= INT32_MAX, name);
    // Without an early exit, the loop is vectorised.
    int outside = 0;
    for (int64_t i = 0, n = last_size; i < n; ++i) outside |= (data[i] < 0) | (data[i] >= int32_t(limit));
    require(!outside, name);
    return data;
  }

  // The offsets that split `items` things into `rows` rows, or into any number of rows if that is negative.
  const int64_t* offsets(const py::object& owner, int64_t rows, int64_t items) {
    const int64_t* data = field<int64_t>(owner, "offsets", rows < 0 ? -1 : rows + 1);
    require(last_size > 0 && data[0] >= 0 && data[last_size - 1] <= items && std::is_sorted(data, data + last_size),
            "offsets");
    return data;
  }

  // A Ragged of indices below `limit`.
  Lists lists(const py::object& ragged, int64_t rows, int64_t limit) {
    const int32_t* data = indices(ragged.attr("values"), -1, limit, "a list");
    return {data, offsets(ragged, rows, last_size)};
  }

  // An Annotations, with the columns that `protocol` reads.
  Shapes shapes(const py::object& from, int64_t images, const Protocol& protocol, bool predicted) {
    Shapes s{};
    s.image = indices(from.attr("image"), -1, images, "image");
    const int64_t n = s.size = last_size;
    s.category = indices(from.attr("category"), n, int64_t(protocol.class_of.size()), "category");
    s.boxes = field<double>(from, "boxes", 4 * n);
    s.areas = field<double>(from, "areas", n);
    if (predicted) s.scores = field<double>(from, "scores", n);
    const bool by_corners = protocol.measure == Measure::quadrilateral;
    if ((protocol.measure == Measure::rotated || by_corners) && !from.attr("rotated").is_none())
      s.rotated = field<double>(from, "rotated", 5 * n);
    if (protocol.measure == Measure::mask || by_corners) add_masks(from, s);
    if (protocol.measure == Measure::keypoints && n > 0) {
      s.keypoints = field<double>(from.attr("keypoints"), "values", -1);
      s.keypoint_offsets = offsets(from.attr("keypoints"), n, last_size);
      for (int64_t i = 0; i < n; ++i) {
        const size_t length = size_t(s.keypoint_offsets[i + 1] - s.keypoint_offsets[i]);
        require(length == 3 * protocol.sigmas.size() || (!predicted && !length), "keypoints");
      }
    }
    return s;
  }

  Records records(const py::object& from, int64_t images, int64_t lanes) {
    Records r{};
    r.image = indices(from.attr("image"), -1, images, "image");
    r.size = last_size, r.words = lane_words(lanes);
    r.scores = field<double>(from, "scores", r.size);
    r.rank = field<int32_t>(from, "rank", r.size);
    r.hits = field<uint64_t>(from, "hits", r.size * r.words);
    r.false_alarms = field<uint64_t>(from, "false_alarms", r.size * r.words);
    return r;
  }

  Ranking ranking(const py::object& ragged, int64_t classes, int64_t limit) {
    const Lists rows = lists(ragged, classes, limit);
    return {rows.values, rows.offsets, last_size - 1};
  }

  int64_t last_size = 0;

 private:
  void add_masks(const py::object& from, Shapes& s) {
    if (const py::object polygons = from.attr("polygons"); !polygons.is_none()) {
      s.vertices = field<double>(polygons.attr("parts"), "values", -1);
      require(std::all_of(s.vertices, s.vertices + last_size, [](double v) { return std::isfinite(v); }), "a vertex");
      s.part_offsets = offsets(polygons.attr("parts"), -1, last_size);
      s.polygon_offsets = offsets(polygons, s.size, last_size - 1);
    }
    if (const py::object rles = from.attr("rles"); !rles.is_none()) {
      const py::object text = rles.attr("counts").attr("data");
      s.counts = reinterpret_cast<const char*>(field<uint8_t>(text, "values", -1));
      s.count_offsets = offsets(text, s.size, last_size);
      s.mask_sizes = field<int32_t>(rles, "sizes", 2 * s.size);
    }
  }

  std::vector<py::object> held_;
};

void require_classes(const std::vector<int32_t>& class_of, int64_t classes) {
  for (const int32_t k : class_of) require(k < classes, "class_of");
}

Grid checked(Grid grid) {
  require(grid.areas > 0 && grid.thresholds > 0, "the grid");
  for (const double recall : grid.recalls) require(recall >= 0 && recall <= 1, "a recall");
  return grid;
}

// Calls similarity(image, prediction rows, object rows), which the caller keeps alive.
GivenSimilarity::Source from_python(py::handle similarity) {
  return [similarity](const Scene& scene) {
    py::gil_scoped_acquire acquire;
    const auto copied = [](Rows rows) { return py::array_t<int32_t>(rows.end() - rows.begin(), rows.begin()); };
    const auto predictions = copied(scene.predictions), objects = copied(scene.objects);
    const Array<double> matrix(similarity(scene.image, predictions, objects));
    require(matrix.size() == predictions.size() * objects.size(), "a similarity");
    return std::vector<double>(matrix.data(), matrix.data() + matrix.size());
  };
}

class BoundMatcher {
 public:
  BoundMatcher(const py::object& table, const py::object& absent, const py::object& ignored, const py::object& crowd,
               const Protocol& protocol)
      : matcher_(read_truth(table, absent, ignored, crowd, protocol), protocol) {}

  py::tuple match(const py::object& predictions, py::handle similarity, int threads) const {
    Columns columns;
    const Predicted predicted{columns.shapes(predictions, images_, matcher_.protocol(), true), from_python(similarity)};
    const int64_t n = predicted.size, words = matcher_.words();
    py::array_t<int32_t> rank(n), partner(n);
    py::array_t<uint64_t> hits(n * words), false_alarms(n * words);
    const Outcomes out{rank.mutable_data(), partner.mutable_data(), hits.mutable_data(), false_alarms.mutable_data()};
    {
      py::gil_scoped_release release;
      matcher_.match(predicted, out, std::max(threads, 1));
    }
    return py::make_tuple(rank, partner, hits, false_alarms);
  }

  py::tuple nearest(const py::object& predictions, py::handle similarity, const std::vector<int32_t>& own_class,
                    int threads) const {
    require(own_class.size() == matcher_.protocol().class_of.size(), "own_class");
    Columns columns;
    const Predicted predicted{columns.shapes(predictions, images_, matcher_.protocol(), true), from_python(similarity)};
    py::array_t<double> value(2 * predicted.size);
    py::array_t<int32_t> object(2 * predicted.size);
    const Nearest out{value.mutable_data(), object.mutable_data()};
    {
      py::gil_scoped_release release;
      matcher_.nearest(predicted, own_class.data(), out, std::max(threads, 1));
    }
    return py::make_tuple(value, object);
  }

  py::array cover(const py::object& predictions, py::handle similarity, const std::vector<int32_t>& caps,
                  int threads) const {
    require(!caps.empty() && *std::min_element(caps.begin(), caps.end()) > 0, "caps");
    Columns columns;
    const Predicted predicted{columns.shapes(predictions, images_, matcher_.protocol(), true), from_python(similarity)};
    std::vector<int64_t> counts;
    {
      py::gil_scoped_release release;
      counts = matcher_.cover(predicted, caps, std::max(threads, 1));
    }
    return to_array(std::move(counts));
  }

 private:
  Truth read_truth(const py::object& table, const py::object& absent, const py::object& ignored,
                   const py::object& crowd, const Protocol& protocol) {
    const int64_t categories = int64_t(protocol.class_of.size());
    require_classes(protocol.class_of, categories);
    require(!protocol.levels.empty() && !protocol.area_ranges.empty(), "the grid");
    for (const double level : protocol.levels) require(level >= 0, "a level");
    require(protocol.band >= 0 && protocol.band <= 1, "band");

    Truth truth{};
    const py::object images = table.attr("images");
    truth.heights = columns_.field<int32_t>(images, "heights", -1);
    images_ = truth.images = columns_.last_size;
    truth.widths = columns_.field<int32_t>(images, "widths", images_);
    truth.shapes = columns_.shapes(table.attr("annotations"), images_, protocol, false);
    truth.absent = columns_.values<bool>(absent, truth.shapes.size, "absent");
    truth.ignored = columns_.values<bool>(ignored, truth.shapes.size, "ignored");
    truth.crowd = columns_.values<bool>(crowd, truth.shapes.size, "crowd");
    if (protocol.rules.federated) {
      truth.negative = columns_.lists(images.attr("negative"), images_, categories);
      truth.not_exhaustive = columns_.lists(images.attr("not_exhaustive"), images_, categories);
    }
    return truth;
  }

  Columns columns_;
  int64_t images_;
  Matcher matcher_;
};

py::tuple bound_rank(const py::object& from, int64_t lanes, const std::vector<int32_t>& class_of, int64_t classes,
                     const Array<int32_t>& image_place, int threads) {
  require(classes >= 0, "classes");
  require_classes(class_of, classes);
  Columns columns;
  const Records records = columns.records(from, image_place.size(), lanes);
  const int32_t* category = columns.indices(from.attr("category"), records.size, int64_t(class_of.size()), "category");
  RankedRows ranked;
  {
    py::gil_scoped_release release;
    ranked = rank_records(records, category, class_of, classes, image_place.data(), std::max(threads, 1));
  }
  return py::make_tuple(to_array(std::move(ranked.rows)), to_array(std::move(ranked.offsets)));
}

py::tuple bound_accumulate(const py::object& from, const py::object& ranked, const py::object& objects, int64_t areas,
                           int64_t thresholds, std::vector<int32_t> caps, std::vector<double> recalls,
                           int64_t first_cap, bool with_scores, int threads) {
  const Grid grid = checked({areas, thresholds, std::move(caps), std::move(recalls)});
  Columns columns;
  const Records records = columns.records(from, INT32_MAX, areas * thresholds);
  const Ranking ranking = columns.ranking(ranked, -1, records.size);
  const int64_t* counts = columns.values<int64_t>(objects, ranking.classes * areas, "objects");
  require(std::all_of(counts, counts + columns.last_size, [](int64_t n) { return n >= 0; }), "objects");
  const int64_t cap_count = int64_t(grid.caps.size()), lanes = ranking.classes * areas * thresholds;
  require(first_cap >= 0 && first_cap <= cap_count, "first_cap");
  const int64_t curves = lanes * cap_count, points = lanes * (cap_count - first_cap) * int64_t(grid.recalls.size());
  py::array_t<double> recall(curves), area_under(curves);
  py::array_t<double> precision(points), scores(with_scores ? points : 0);
  const Curves out{first_cap, recall.mutable_data(), area_under.mutable_data(), precision.mutable_data(),
                   with_scores ? scores.mutable_data() : nullptr};
  {
    py::gil_scoped_release release;
    accumulate(records, ranking, counts, grid, out, std::max(threads, 1));
  }
  return py::make_tuple(recall, area_under, precision, scores);
}

py::array bound_resample(const py::object& from, const py::object& ranked, const py::object& object_images,
                         int64_t areas, int64_t thresholds, std::vector<double> recalls, const Array<uint8_t>& copies,
                         int threads) {
  const Grid grid = checked({areas, thresholds, {}, std::move(recalls)});
  require(copies.ndim() == 2, "copies");
  Columns columns;
  const Resamples resamples{copies.shape(0), copies.shape(1), copies.data()};
  const Records records = columns.records(from, resamples.images, areas * thresholds);
  const Ranking ranking = columns.ranking(ranked, -1, records.size);
  const Ranking objects = columns.ranking(object_images, ranking.classes, resamples.images);
  py::array_t<double> out(resamples.count * ranking.classes);
  double* data = out.mutable_data();
  {
    py::gil_scoped_release release;
    resample(records, ranking, objects, grid, resamples, data, std::max(threads, 1));
  }
  return out;
}

}  // namespace

TOOLKIT_SUBMODULE(scoring, m) {
  py::enum_<Measure>(m, "Measure")
      .value("box", Measure::box)
      .value("rotated", Measure::rotated)
      .value("quadrilateral", Measure::quadrilateral)
      .value("mask", Measure::mask)
      .value("keypoints", Measure::keypoints)
      .value("given", Measure::given);
  py::class_<Rules>(m, "Rules")
      .def(py::init<bool, bool, bool, bool, bool>(), py::kw_only(), py::arg("cap_per_image"), py::arg("federated"),
           py::arg("drop_empty"), py::arg("nearest_only"), py::arg("first_of_equals"));
  py::class_<Protocol>(m, "Protocol")
      .def(py::init<Measure, Rules, std::vector<double>, std::vector<std::array<double, 2>>, int32_t,
                    std::vector<int32_t>, std::vector<double>, double>());
  py::class_<BoundMatcher>(m, "Matcher")
      .def(py::init<py::object, py::object, py::object, py::object, Protocol>())
      .def("match", &BoundMatcher::match)
      .def("nearest", &BoundMatcher::nearest)
      .def("cover", &BoundMatcher::cover);
  m.def("rank", &bound_rank);
  m.def("accumulate", &bound_accumulate);
  m.def("resample", &bound_resample);
}

}  // namespace toolkit::scoring
