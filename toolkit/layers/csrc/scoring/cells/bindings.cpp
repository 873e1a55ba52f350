// toolkit._C.cells: the steps of toolkit.pycocotools for one class in one image. A client such as DETR's evaluator
// takes them millions of times, so they read its dicts directly. They are too short to release the GIL.
#include <pybind11/stl.h>

#include <cmath>

#include "common/binding.h"
#include "scoring/cells/greedy.h"
#include "scoring/similarity.h"

namespace toolkit::scoring {
namespace {

struct Keys {
  py::str id{"id"}, score{"score"}, area{"area"}, ignore{"ignore"}, iscrowd{"iscrowd"}, left_out{"_ignore"};
};

// Never destroyed, since that would happen after the interpreter has gone.
const Keys& keys() {
  static const Keys* const made = new Keys;
  return *made;
}

double number(const py::object& value) { return py::float_(value); }
bool truth(const py::object& value) { return py::bool_(value); }

// The id 0 is written as -0.0, which equals it and can still be told from the 0.0 of no partner.
double partner_mark(const py::object& id) {
  const double value = number(id);
  return value == 0 ? -0.0 : value;
}

template <class T>
py::array_t<T> zeros(py::ssize_t rows, py::ssize_t columns) {
  py::array_t<T> array({rows, columns});
  std::fill_n(array.mutable_data(), rows * columns, T{});
  return array;
}

py::list best_first(const py::list& predictions, int64_t cap) {
  std::vector<std::pair<double, py::object>> scored;
  scored.reserve(predictions.size());
  for (const py::handle each : predictions) {
    scored.emplace_back(number(each[keys().score]), py::reinterpret_borrow<py::object>(each));
    if (std::isnan(scored.back().first)) throw std::invalid_argument("a prediction's score is NaN");
  }
  const auto better = [](const auto& a, const auto& b) { return a.first > b.first; };
  if (!std::is_sorted(scored.begin(), scored.end(), better)) std::stable_sort(scored.begin(), scored.end(), better);
  py::list best(std::clamp<int64_t>(cap, 0, int64_t(scored.size())));
  for (size_t i = 0; i < best.size(); ++i) best[i] = scored[i].second;
  return best;
}

py::list column(const py::list& records, const py::str& key) {
  py::list values(records.size());
  for (size_t i = 0; i < values.size(); ++i) values[i] = records[i][key];
  return values;
}

// A list of ids or scores is part of no cycle. Clients keep millions, and the collector would keep walking them.
py::list untracked(py::list values) {
  PyObject_GC_UnTrack(values.ptr());
  return values;
}

py::tuple judge(const py::list& truths, const py::list& predictions, const py::object& similarities,
                const Array<double>& thresholds, double least, double greatest, int64_t cap) {
  const Keys& key = keys();
  const auto outside = [&](py::handle record) {
    const double area = number(record[key.area]);
    return area < least || area > greatest;
  };
  std::vector<CellObject> objects;
  for (const py::handle each : truths) {
    objects.push_back({int64_t(objects.size()), truth(each[key.ignore]) || outside(each), truth(each[key.iscrowd])});
    each[key.left_out] = int(objects.back().ignored);
  }
  std::stable_partition(objects.begin(), objects.end(), [](const CellObject& each) { return !each.ignored; });
  const py::list best = best_first(predictions, cap), ids = column(best, key.id);
  const py::ssize_t levels = thresholds.size(), rows = best.size(), columns = objects.size();

  py::list object_ids(columns);
  py::array_t<int64_t> objects_ignored(columns);
  for (py::ssize_t n = 0; n < columns; ++n) {
    object_ids[n] = truths[objects[n].column][key.id];
    objects_ignored.mutable_data()[n] = objects[n].ignored;
  }
  auto partners = zeros<double>(levels, rows), finders = zeros<double>(levels, columns);
  auto ignored = zeros<bool>(levels, rows);
  bool* const is_ignored = ignored.mutable_data();
  for (py::ssize_t row = 0; row < rows; ++row)
    if (outside(best[row]))
      for (py::ssize_t t = 0; t < levels; ++t) is_ignored[t * rows + row] = true;

  if (rows && columns && py::len(similarities)) {
    const Array<double> matrix(similarities);
    if (matrix.ndim() != 2 || matrix.shape(0) < rows || matrix.shape(1) != columns)
      throw std::invalid_argument("`ious` needs a row for each prediction and a column for each object");
    for (py::ssize_t t = 0; t < levels; ++t)
      match_cell(matrix.data(), rows, objects, thresholds.data()[t], [&](int64_t row, int64_t n) {
        partners.mutable_data()[t * rows + row] = partner_mark(object_ids[n]);
        finders.mutable_data()[t * columns + n] = partner_mark(ids[row]);
        is_ignored[t * rows + row] = objects[n].ignored;
      });
  }
  return py::make_tuple(untracked(ids), untracked(object_ids), partners, finders, untracked(column(best, key.score)),
                        objects_ignored, ignored);
}

py::array box_iou(const Array<double>& first, const Array<double>& second, const Array<bool>& crowd) {
  for (const auto* boxes : {&first, &second})
    if (boxes->ndim() != 2 || boxes->shape(1) != 4) throw std::invalid_argument("each box needs four numbers");
  const py::ssize_t rows = first.shape(0), columns = second.shape(0);
  if (crowd.size() != columns) throw std::invalid_argument("iscrowd needs one value for each of the second boxes");
  py::array_t<double> out({rows, columns});
  double* value = out.mutable_data();
  for (py::ssize_t row = 0; row < rows; ++row)
    for (py::ssize_t n = 0; n < columns; ++n) {
      const double *a = first.data() + 4 * row, *b = second.data() + 4 * n;
      *value++ = overlap_ratio(Bounds::of(a).shared_area(Bounds::of(b)), a[2] * a[3], b[2] * b[3], crowd.data()[n]);
    }
  return out;
}

}  // namespace

TOOLKIT_SUBMODULE(cells, m) {
  m.def("best_first", &best_first);
  m.def("judge", &judge);
  m.def("box_iou", &box_iou);
}

}  // namespace toolkit::scoring
