#include "common/parallel.h"
#include "masks/arguments.h"
#include "masks/dense.h"

namespace toolkit::masks {
namespace {

using Bytes = py::array_t<uint8_t>;
using Bitmasks = py::array_t<uint8_t, py::array::c_style>;

// Masks for one thread at a time: so many that waking it pays.
constexpr int64_t kGrain = 4;

py::dict to_dict(RunsView runs, int64_t height, int64_t width) {
  std::string counts;
  compress(runs, counts);
  py::list size(2);
  size[0] = height, size[1] = width;
  py::dict rle;
  rle["size"] = size, rle["counts"] = counts;
  return rle;
}

// Calls make(i, runs), which returns the mask's height, for each mask. Returns counts, offsets, areas, boxes.
template <class Make>
py::tuple to_column(int64_t count, int threads, Make&& make) {
  std::vector<std::string> texts(count);
  std::vector<uint8_t> counts;
  std::vector<int64_t> offsets{0}, areas(count);
  std::vector<double> boxes(4 * count);
  {
    py::gil_scoped_release release;
    std::vector<Runs> scratch(std::max(threads, 1));
    parallel_for(count, kGrain, threads, [&](int64_t begin, int64_t end, int slot) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t height = make(i, scratch[slot]);
        const Extent whole = extent(scratch[slot], height);
        compress(scratch[slot], texts[i]);
        texts[i].shrink_to_fit();
        areas[i] = whole.area;
        std::copy(whole.box.begin(), whole.box.end(), &boxes[4 * i]);
      }
    });
    for (const std::string& text : texts) offsets.push_back(offsets.back() + int64_t(text.size()));
    counts.reserve(offsets.back());
    for (const std::string& text : texts) counts.insert(counts.end(), text.begin(), text.end());
  }
  return py::make_tuple(to_array(std::move(counts)), to_array(std::move(offsets)), to_array(std::move(areas)),
                        to_array(std::move(boxes)));
}

py::tuple encode(const Bytes& masks, int threads) {
  require(masks.ndim() == 3 && (masks.strides(2) == 1 || masks.shape(2) == 1 || masks.size() == 0),
          "masks must be (N, H, W) with contiguous rows");
  const int64_t height = masks.shape(1), width = masks.shape(2), step = masks.strides(0), stride = masks.strides(1);
  check_size(height, width);
  return to_column(masks.shape(0), threads, [=, data = masks.data()](int64_t i, Runs& runs) {
    encode_row_major(data + i * step, height, width, stride, runs);
    return height;
  });
}

// The counts of one mask in Fortran order.
py::bytes encode_fortran(const py::array& mask) {
  require(mask.ndim() == 2 && mask.itemsize() == 1 && (mask.flags() & py::array::f_style),
          "the mask must be (H, W) bytes in Fortran order");
  check_size(mask.shape(0), mask.shape(1));
  std::string counts;
  {
    py::gil_scoped_release release;
    Runs runs;
    encode_column_major(static_cast<const uint8_t*>(mask.data()), mask.size(), runs);
    compress(runs, counts);
  }
  return counts;
}

py::tuple encode_polygons(py::handle objects, const Array<int32_t>& sizes, int threads) {
  const PolygonList polygons(objects);
  require(sizes.size() == 2 * polygons.size(), "each mask needs a size");
  return to_column(polygons.size(), threads, [&, size = sizes.data()](int64_t i, Runs& runs) {
    check_size(size[2 * i], size[2 * i + 1]);
    polygon_runs(polygons[i], size[2 * i], size[2 * i + 1], runs);
    return size[2 * i];
  });
}

py::dict from_polygons(py::handle objects, int64_t height, int64_t width) {
  const PolygonList polygons(objects);
  require(polygons.size() == 1, "there must be one object");
  check_size(height, width);
  Runs runs;
  polygon_runs(polygons[0], height, width, runs);
  return to_dict(runs, height, width);
}

void draw_polygons(py::handle objects, Bitmasks out, int threads) {
  const PolygonList polygons(objects);
  require(out.ndim() == 3 && out.shape(0) == polygons.size(), "out must be (N, H, W)");
  const int64_t height = out.shape(1), width = out.shape(2);
  check_size(height, width);
  uint8_t* data = out.mutable_data();
  py::gil_scoped_release release;
  parallel_for(polygons.size(), kGrain, threads, [&](int64_t begin, int64_t end, int) {
    for (int64_t i = begin; i < end; ++i) polygon_bitmask(polygons[i], height, width, data + i * height * width);
  });
}

Bitmasks decode(py::handle list, int threads) {
  const RleList rles(list);
  rles.require_one_size();
  const int64_t count = rles.size(), height = count ? rles.height(0) : 0, width = count ? rles.width(0) : 0;
  // It leaves the pages that stay blank untouched.
  Bitmasks out =
      py::module_::import("numpy").attr("zeros")(py::make_tuple(count, height, width), py::dtype::of<uint8_t>());
  uint8_t* data = out.mutable_data();
  {
    py::gil_scoped_release release;
    parallel_for(count, kGrain, threads, [&](int64_t begin, int64_t end, int) {
      Runs runs;
      for (int64_t i = begin; i < end; ++i)
        rles.runs(i, runs), decode_row_major(runs, height, width, data + i * height * width);
    });
  }
  return out;
}

py::array_t<int64_t> areas(py::handle list) {
  const RleList rles(list);
  py::array_t<int64_t> out(rles.size());
  Runs runs;
  for (int64_t i = 0; i < rles.size(); ++i) rles.runs(i, runs), out.mutable_data()[i] = area(runs);
  return out;
}

py::array_t<double> boxes(py::handle list) {
  const RleList rles(list);
  py::array_t<double> out({rles.size(), int64_t(4)});
  Runs runs;
  for (int64_t i = 0; i < rles.size(); ++i)
    rles.runs(i, runs), std::copy_n(extent(runs, rles.height(i)).box.data(), 4, out.mutable_data() + 4 * i);
  return out;
}

py::dict merge_all(py::handle list, bool intersect) {
  const RleList rles(list);
  require(rles.size() > 0, "there are no masks to merge");
  rles.require_one_size();
  Runs merged, next, both;
  rles.runs(0, merged);
  for (int64_t i = 1; i < rles.size(); ++i) rles.runs(i, next), merge(merged, next, intersect, both), merged.swap(both);
  return to_dict(merged, rles.height(0), rles.width(0));
}

// The IoU of each of the first masks with each of the last iscrowd.size() ones.
py::array_t<double> iou(py::handle list, const Array<bool>& iscrowd, int threads) {
  const RleList rles(list);
  rles.require_one_size();
  const int64_t columns = iscrowd.size(), rows = rles.size() - columns;
  require(rows >= 0, "iscrowd is too long");
  py::array_t<double> result({rows, columns});
  double* out = result.mutable_data();
  const bool* crowd = iscrowd.data();
  {
    py::gil_scoped_release release;
    std::vector<Runs> runs(rles.size());
    std::vector<Extent> extents(rles.size());
    for (int64_t i = 0; i < rles.size(); ++i) {
      rles.runs(i, runs[i]);
      extents[i] = extent(runs[i], rles.height(i));
    }
    parallel_for(rows, 16, threads, [&](int64_t begin, int64_t end, int) {
      for (int64_t i = begin; i < end; ++i) {
        for (int64_t j = 0; j < columns; ++j) {
          const Extent &a = extents[i], &b = extents[rows + j];
          const auto overlaps = [&](int axis) {
            return a.box[axis] < b.box[axis] + b.box[axis + 2] && b.box[axis] < a.box[axis] + a.box[axis + 2];
          };
          const int64_t both = overlaps(0) && overlaps(1) ? intersection_area(runs[i], runs[rows + j]) : 0;
          out[i * columns + j] = both ? double(both) / double(crowd[j] ? a.area : a.area + b.area - both) : 0;
        }
      }
    });
  }
  return result;
}

py::array_t<uint32_t> runs_of(py::handle rle) {
  Runs runs;
  RleList(py::make_tuple(rle)).runs(0, runs);
  return to_array(std::move(runs));
}

}  // namespace
}  // namespace toolkit::masks

TOOLKIT_SUBMODULE(masks, m) {
  using namespace toolkit::masks;
  m.attr("MAX_PIXELS") = kMaxPixels;
  m.def("encode", &encode);
  m.def("encode_fortran", &encode_fortran);
  m.def("encode_polygons", &encode_polygons);
  m.def("from_polygons", &from_polygons);
  m.def("draw_polygons", &draw_polygons, py::arg(), py::arg().noconvert(), py::arg());
  m.def("decode", &decode);
  m.def("areas", &areas);
  m.def("boxes", &boxes);
  m.def("merge", &merge_all);
  m.def("iou", &iou);
  m.def("runs", &runs_of);
}
