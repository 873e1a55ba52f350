// Masks cross this boundary as columns: flat values with int64 offsets.
#include <algorithm>

#include "common/binding.h"
#include "common/parallel.h"
#include "masks/dense.h"
#include "masks/polygon.h"

namespace toolkit::masks {
namespace {

using Bytes = py::array_t<uint8_t>;
using Bitmasks = py::array_t<uint8_t, py::array::c_style>;

void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

// Returns the number of rows.
int64_t check_offsets(const Array<int64_t>& offsets, int64_t items) {
  const int64_t* at = offsets.data();
  const int64_t rows = offsets.size() - 1;
  require(rows >= 0 && at[0] >= 0 && at[rows] <= items && std::is_sorted(at, at + rows + 1), "offsets are out of range");
  return rows;
}

void check_size(int64_t height, int64_t width) { require(valid_size(height, width), "the mask's size is out of range"); }

// Compressed masks, with an (N, 2) size for each.
struct RleColumn {
  const char* counts;
  const int64_t* offsets;
  const int32_t* sizes;
  int64_t rows;

  RleColumn(const Array<uint8_t>& c, const Array<int64_t>& o, const Array<int32_t>& s)
      : counts(reinterpret_cast<const char*>(c.data())), offsets(o.data()), sizes(s.data()), rows(check_offsets(o, c.size())) {
    require(s.size() == 2 * rows, "each mask needs a size");
    for (int64_t i = 0; i < rows; ++i) check_size(height(i), width(i));
  }
  int64_t height(int64_t i) const { return sizes[2 * i]; }
  int64_t width(int64_t i) const { return sizes[2 * i + 1]; }
  bool same_size(int64_t i, int64_t j) const { return height(i) == height(j) && width(i) == width(j); }

  void runs(int64_t i, Runs& out) const {
    if (!decompress({counts + offsets[i], size_t(offsets[i + 1] - offsets[i])}, height(i) * width(i), out))
      throw std::invalid_argument("the counts of RLE " + std::to_string(i) + " are malformed or do not fit its size");
  }
};

struct PolygonColumn {
  const double* xy;
  const int64_t *part_offsets, *offsets;
  int64_t rows;

  PolygonColumn(const Array<double>& v, const Array<int64_t>& p, const Array<int64_t>& o)
      : xy(v.data()), part_offsets(p.data()), offsets(o.data()), rows(check_offsets(o, check_offsets(p, v.size()))) {}
  PolygonView operator[](int64_t i) const { return {xy, part_offsets + offsets[i], offsets[i + 1] - offsets[i]}; }
};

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
    parallel_tasks(count, threads, [&](int64_t i, int slot) {
      const int64_t height = make(i, scratch[slot]);
      const Extent whole = extent(scratch[slot], height);
      compress(scratch[slot], texts[i]);
      texts[i].shrink_to_fit();
      areas[i] = whole.area;
      std::copy(whole.box.begin(), whole.box.end(), &boxes[4 * i]);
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
  const uint8_t* data = masks.data();
  return to_column(masks.shape(0), threads, [=](int64_t i, Runs& runs) {
    encode_row_major(data + i * step, height, width, stride, runs);
    return height;
  });
}

py::tuple encode_polygons(const Array<double>& xy, const Array<int64_t>& part_offsets, const Array<int64_t>& offsets,
                          const Array<int32_t>& sizes, int threads) {
  const PolygonColumn polygons(xy, part_offsets, offsets);
  require(sizes.size() == 2 * polygons.rows, "each mask needs a size");
  return to_column(polygons.rows, threads, [&, size = sizes.data()](int64_t i, Runs& runs) {
    check_size(size[2 * i], size[2 * i + 1]);
    polygon_runs(polygons[i], size[2 * i], size[2 * i + 1], runs);
    return size[2 * i];
  });
}

void draw_polygons(const Array<double>& xy, const Array<int64_t>& part_offsets, const Array<int64_t>& offsets,
                   Bitmasks out, int threads) {
  const PolygonColumn polygons(xy, part_offsets, offsets);
  require(out.ndim() == 3 && out.shape(0) == polygons.rows, "out must be (N, H, W)");
  const int64_t height = out.shape(1), width = out.shape(2);
  check_size(height, width);
  uint8_t* data = out.mutable_data();
  py::gil_scoped_release release;
  parallel_tasks(polygons.rows, threads,
                 [&](int64_t i, int) { polygon_bitmask(polygons[i], height, width, data + i * height * width); });
}

void decode(const Array<uint8_t>& counts, const Array<int64_t>& offsets, const Array<int32_t>& sizes, Bitmasks out,
            int threads) {
  const RleColumn rles(counts, offsets, sizes);
  require(out.ndim() == 3 && out.shape(0) == rles.rows, "out must be (N, H, W)");
  const int64_t height = out.shape(1), width = out.shape(2);
  uint8_t* data = out.mutable_data();
  py::gil_scoped_release release;
  parallel_tasks(rles.rows, threads, [&](int64_t i, int) {
    require(rles.height(i) == height && rles.width(i) == width, "the masks differ in size");
    Runs runs;
    rles.runs(i, runs);
    decode_row_major(runs, height, width, data + i * height * width);
  });
}

py::tuple measure(const Array<uint8_t>& counts, const Array<int64_t>& offsets, const Array<int32_t>& sizes, int threads) {
  const RleColumn rles(counts, offsets, sizes);
  std::vector<int64_t> areas(rles.rows);
  std::vector<double> boxes(4 * rles.rows);
  {
    py::gil_scoped_release release;
    parallel_for(rles.rows, 256, threads, [&](int64_t begin, int64_t end, int) {
      Runs runs;
      for (int64_t i = begin; i < end; ++i) {
        rles.runs(i, runs);
        const Extent whole = extent(runs, rles.height(i));
        areas[i] = whole.area;
        std::copy(whole.box.begin(), whole.box.end(), &boxes[4 * i]);
      }
    });
  }
  return py::make_tuple(to_array(std::move(areas)), to_array(std::move(boxes)));
}

py::tuple merge_all(const Array<uint8_t>& counts, const Array<int64_t>& offsets, const Array<int32_t>& sizes,
                    bool intersect) {
  const RleColumn rles(counts, offsets, sizes);
  require(rles.rows > 0, "there are no masks to merge");
  return to_column(1, 1, [&](int64_t, Runs& merged) {
    Runs next, both;
    rles.runs(0, merged);
    for (int64_t i = 1; i < rles.rows; ++i) {
      require(rles.same_size(0, i), "the masks differ in size");
      rles.runs(i, next);
      merge(merged, next, intersect, both);
      merged.swap(both);
    }
    return rles.height(0);
  });
}

// The IoU of each of the first masks with each of the last iscrowd.size() ones.
py::array_t<double> iou(const Array<uint8_t>& counts, const Array<int64_t>& offsets, const Array<int32_t>& sizes,
                        const Array<bool>& iscrowd, int threads) {
  const RleColumn rles(counts, offsets, sizes);
  const int64_t columns = iscrowd.size(), rows = rles.rows - columns;
  require(rows >= 0, "iscrowd is too long");
  py::array_t<double> result({rows, columns});
  double* out = result.mutable_data();
  const bool* crowd = iscrowd.data();
  {
    py::gil_scoped_release release;
    std::vector<Runs> runs(rles.rows);
    std::vector<Extent> extents(rles.rows);
    for (int64_t i = 0; i < rles.rows; ++i) {
      require(rles.same_size(0, i), "the masks differ in size");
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

py::bytes compress_runs(const Array<uint32_t>& runs) {
  std::string text;
  compress({runs.data(), size_t(runs.size())}, text);
  return text;
}

py::array_t<uint32_t> decompress_runs(const Array<uint8_t>& counts, const Array<int64_t>& offsets,
                                      const Array<int32_t>& sizes) {
  const RleColumn rles(counts, offsets, sizes);
  require(rles.rows == 1, "there must be one mask");
  Runs runs;
  rles.runs(0, runs);
  return to_array(std::move(runs));
}

}  // namespace
}  // namespace toolkit::masks

TOOLKIT_SUBMODULE(masks, m) {
  using namespace toolkit::masks;
  using py::arg;
  m.attr("MAX_PIXELS") = kMaxPixels;
  m.def("encode", &encode);
  m.def("encode_polygons", &encode_polygons);
  m.def("draw_polygons", &draw_polygons, arg(), arg(), arg(), arg().noconvert(), arg());
  m.def("decode", &decode, arg(), arg(), arg(), arg().noconvert(), arg());
  m.def("measure", &measure);
  m.def("merge", &merge_all);
  m.def("iou", &iou);
  m.def("compress", &compress_runs);
  m.def("decompress", &decompress_runs);
}
