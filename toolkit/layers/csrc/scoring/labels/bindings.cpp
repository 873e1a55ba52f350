#include <atomic>

#include "common/binding.h"
#include "common/parallel.h"
#include "scoring/labels/labels.h"

namespace toolkit::labels {
namespace {

LabelView view_of(const py::array& labels) {
  const auto size = labels.itemsize();
  if (!(labels.flags() & py::array::c_style) || labels.dtype().kind() != (size <= 2 ? 'u' : 'i'))
    throw std::invalid_argument("labels must be contiguous uint8, uint16, int32 or int64");
  return {labels.data(), int(size)};
}

py::array_t<int64_t> pairs(const py::array& first, const py::array& second) {
  const LabelView a = view_of(first), b = view_of(second);
  const int64_t pixels = first.size();
  if (pixels != second.size() || pixels > UINT32_MAX)
    throw std::invalid_argument("the label maps' sizes are out of range");
  std::vector<int64_t> counts;
  {
    py::gil_scoped_release release;
    counts = count_pairs(a, b, pixels);
  }
  return to_array(std::move(counts));
}

py::array_t<int64_t> tally(const Array<int64_t>& pairs, int64_t classes, int64_t ignored) {
  return to_array(tally_classes(pairs.data(), pairs.size() / 3, classes, ignored));
}

py::object argmax(const Array<float>& scores, int threads) {
  if (scores.ndim() != 3) throw std::invalid_argument("scores must be (C, H, W)");
  const int64_t classes = scores.shape(0), pixels = scores.shape(1) * scores.shape(2);
  py::array_t<int32_t> best({scores.shape(1), scores.shape(2)});
  int32_t* out = best.mutable_data();
  std::atomic<bool> valid{true};
  {
    py::gil_scoped_release release;
    parallel_for(pixels, 1 << 14, threads, [&](int64_t begin, int64_t end, int) {
      if (!TOOLKIT_SIMD(best_classes)(scores.data() + begin, classes, pixels, end - begin, out + begin)) valid = false;
    });
  }
  return valid ? py::object(best) : py::none();
}

}  // namespace
}  // namespace toolkit::labels

TOOLKIT_SUBMODULE(labels, m) {
  m.def("count_pairs", &toolkit::labels::pairs);
  m.def("tally_classes", &toolkit::labels::tally);
  m.def("best_classes", &toolkit::labels::argmax);
}
