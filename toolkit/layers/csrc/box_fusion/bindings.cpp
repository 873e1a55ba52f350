#include <algorithm>
#include <cmath>

#include "box_fusion/fusion.h"
#include "common/binding.h"

using namespace toolkit;

namespace {

bool all_finite(const Array<double>& values) {
  return std::all_of(values.data(), values.data() + values.size(), [](double v) { return std::isfinite(v); });
}

py::tuple fuse(const Array<double>& boxes, const Array<double>& weights, const Array<int64_t>& labels,
               double threshold) {
  if (boxes.ndim() != 2 || (boxes.shape(1) != 4 && boxes.shape(1) != 5))
    throw py::value_error("boxes must have a shape of (N, 4) or (N, 5)");
  if (weights.size() != boxes.shape(0) || labels.size() != boxes.shape(0))
    throw py::value_error("there must be one score and one label for each box");
  if (!all_finite(boxes) || !all_finite(weights)) throw py::value_error("boxes and scores must be finite");
  box_fusion::Clusters out;
  {
    py::gil_scoped_release released;
    out = box_fusion::fuse(boxes.data(), int(boxes.shape(1)), weights.data(), labels.data(), boxes.shape(0),
                           threshold);
  }
  return py::make_tuple(to_array(std::move(out.boxes)), to_array(std::move(out.weights)),
                        to_array(std::move(out.sizes)), to_array(std::move(out.leaders)),
                        to_array(std::move(out.of_box)));
}

}  // namespace

TOOLKIT_SUBMODULE(box_fusion, m) { m.def("fuse", &fuse); }
