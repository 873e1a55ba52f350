#include <algorithm>
#include <cmath>

#include "common/binding.h"
#include "ops/predictions/fusion.h"
#include "ops/predictions/resize.h"
#include "ops/predictions/tiles.h"

using namespace toolkit;

namespace {

bool all_finite(const Array<double>& values) {
  return std::all_of(values.data(), values.data() + values.size(), [](double v) { return std::isfinite(v); });
}

void check_detections(const Array<double>& boxes, const Array<double>& scores, const Array<int64_t>& labels) {
  if (boxes.ndim() != 2 || (boxes.shape(1) != 4 && boxes.shape(1) != 5))
    throw py::value_error("boxes must have a shape of (N, 4) or (N, 5)");
  if (scores.size() != boxes.shape(0) || labels.size() != boxes.shape(0))
    throw py::value_error("there must be one score and one label for each box");
  if (!all_finite(boxes) || !all_finite(scores)) throw py::value_error("boxes and scores must be finite");
}

py::tuple fuse(const Array<double>& boxes, const Array<double>& weights, const Array<int64_t>& labels,
               double threshold) {
  check_detections(boxes, weights, labels);
  predictions::Clusters out;
  {
    py::gil_scoped_release released;
    out = predictions::fuse(boxes.data(), int(boxes.shape(1)), weights.data(), labels.data(), boxes.shape(0),
                            threshold);
  }
  return py::make_tuple(to_array(std::move(out.boxes)), to_array(std::move(out.weights)),
                        to_array(std::move(out.sizes)), to_array(std::move(out.leaders)),
                        to_array(std::move(out.of_box)));
}

py::tuple merge_views(const Array<double>& boxes, const Array<double>& scores, const Array<int64_t>& labels,
                      const Array<int64_t>& views, const Array<double>& windows, double threshold) {
  check_detections(boxes, scores, labels);
  if (windows.ndim() != 2 || windows.shape(1) != 4 || !windows.size() || !all_finite(windows))
    throw py::value_error("windows must be finite, with a shape of (V, 4)");
  const auto is_window = [&](int64_t view) { return view >= 0 && view < windows.shape(0); };
  if (views.size() != scores.size() || !std::all_of(views.data(), views.data() + views.size(), is_window))
    throw py::value_error("each box's view must be a row of the windows");
  const predictions::Sightings found{boxes.shape(0), int(boxes.shape(1)), boxes.data(),     scores.data(),
                                     labels.data(),  views.data(),        windows.shape(0), windows.data()};
  predictions::Objects out;
  {
    py::gil_scoped_release released;
    out = predictions::merge_views(found, threshold);
  }
  return py::make_tuple(to_array(std::move(out.scores)), to_array(std::move(out.parts)),
                        to_array(std::move(out.offsets)));
}

py::array_t<float> resize(const py::array_t<float>& scores, int64_t height, int64_t width, int threads) {
  if (scores.ndim() != 3 || !scores.size() || (scores.shape(2) > 1 && scores.strides(2) != 4) ||
      scores.strides(1) % 4 || scores.strides(0) % 4 || std::max(scores.shape(1), scores.shape(2)) >> 31)
    throw py::value_error("scores must be float32 (C, H, W), not empty, with a row's pixels adjacent");
  if (height < 1 || width < 1) throw py::value_error("the new size must be at least 1 by 1");
  const predictions::Planes in{scores.data(),   scores.shape(0),       scores.shape(1),
                               scores.shape(2), scores.strides(0) / 4, scores.strides(1) / 4};
  py::array_t<float> out({in.count, height, width});
  float* target = out.mutable_data();
  {
    py::gil_scoped_release released;
    predictions::resize(in, target, height, width, threads);
  }
  return out;
}

}  // namespace

TOOLKIT_SUBMODULE(predictions, m) {
  m.def("fuse", &fuse);
  m.def("merge_views", &merge_views);
  m.def("resize", &resize);
}
