#include <pybind11/stl.h>

#include <cmath>

#include "common/binding.h"
#include "image/image.h"

namespace toolkit::image {
namespace {

template <class T>
using Strided = py::array_t<T, 0>;
using Region = std::array<std::pair<double, double>, 2>;
constexpr int64_t kLimit = INT32_MAX;

void require(bool holds, const char* message) {
  if (!holds) throw py::value_error(message);
}

template <class T>
Pixels<T> describe(const py::array& array, T* data) {
  require(array.ndim() == 3 && array.size() > 0, "An image must have the shape (H, W, C), and some pixels.");
  auto stride = [&](int axis) { return array.strides(axis) / int64_t(sizeof(T)); };
  const Pixels<T> pixels{data,      array.shape(0), array.shape(1), array.shape(2),
                         stride(0), stride(1),      stride(2)};
  const int64_t span = pixels.width * std::abs(stride(1)) + pixels.channels * std::abs(stride(2));
  require(std::max({pixels.height, pixels.width, span}) < kLimit, "The image is too large.");
  return pixels;
}

void resample_into(const Strided<uint8_t>& from, Strided<uint8_t> to, int64_t height, int64_t width,
                   int64_t top, int64_t left, bool mirrored, int filter, int threads,
                   std::optional<Region> region) {
  const Source source = describe(from, from.data());
  const Target target = describe(to, to.mutable_data());
  require(source.channels == target.channels, "The source and the target differ in channels.");
  require(target.interleaved() || target.planar(), "The target must be interleaved or planar.");
  require(height > 0 && width > 0 && height < kLimit && width < kLimit, "The new size is out of range.");
  require(top >= 0 && left >= 0 && top <= height - target.height && left <= width - target.width,
          "The window is not within the resized image.");
  require(filter >= 0 && filter <= int(Filter::hamming), "The filter is not one of Pillow's.");
  auto span = [&](int axis) {
    const auto [start, length] = region ? (*region)[axis] : std::pair<double, double>(0, from.shape(axis));
    require(start >= 0 && length > 0 && start + length <= from.shape(axis), "The region is not in the source.");
    return Span{start, length};
  };
  const Window window{height, width, top, left, mirrored, span(0), span(1)};
  py::gil_scoped_release unlocked;
  resample(source, target, window, Filter(filter), threads);
}

template <class T>
void warp_into(const Strided<T>& from, Strided<T> to, const Array<double>& matrix, int filter, bool fade,
               double fill, int threads) {
  Pixels<const T> source = describe(from, from.data());
  const Pixels<T> target = describe(to, to.mutable_data());
  require(source.channels == target.channels, "The source and the target differ in channels.");
  require((from.flags() & py::array::c_style) && target.interleaved(), "A warp takes contiguous images.");
  require((source.height + 16.0) * (source.width + 16) * source.channels < kLimit, "The image is too large.");
  require(matrix.size() == 6, "The matrix must be 2 x 3.");
  source.row_stride = source.width * source.channels;  // NumPy gives an axis of length one any stride.
  Warp how{{}, Filter(filter), fade, fill};
  require(sizeof(T) > 1 || (fill >= 0 && fill < 256), "The fill of a uint8 image must be from 0 to 255.");
  for (int i = 0; i < 6; ++i) {
    how.matrix[i] = matrix.data()[i];
    require(std::abs(how.matrix[i]) < (i % 3 == 2 ? 1e9 : 1e4), "The matrix is singular or out of range.");
  }
  py::gil_scoped_release unlocked;
  warp(source, target, how, threads);
}

Array<uint8_t> empty_like(const py::array& image) {
  return Array<uint8_t>(std::vector<py::ssize_t>(image.shape(), image.shape() + image.ndim()));
}

Array<uint8_t> gathered(const Strided<uint8_t>& image) {
  const Source source = describe(image, image.data());
  require(source.channels == 3 && source.channel_stride == 1, "A pixel must be three bytes in a row.");
  Array<uint8_t> copy = empty_like(image);
  uint8_t* target = copy.mutable_data();
  {
    py::gil_scoped_release unlocked;
    gather(source, target);
  }
  return copy;
}

Array<uint8_t> blended(const Array<uint8_t>& first, const Array<uint8_t>& second, int share, int threads) {
  require(first.size() == second.size(), "The images differ in size.");
  require(share >= 0 && share <= 256, "The share must be from 0 to 256.");
  Array<uint8_t> mean = empty_like(first);
  uint8_t* target = mean.mutable_data();
  {
    py::gil_scoped_release unlocked;
    blend(first.data(), second.data(), target, first.size(), share, threads);
  }
  return mean;
}

Array<uint8_t> mixed(const Array<uint8_t>& image, const Array<float>& matrix, int threads) {
  require(matrix.size() == 12, "The matrix must be 3 x 4.");
  require(image.ndim() > 0 && image.shape(image.ndim() - 1) == 3, "The image must have three channels.");
  Array<uint8_t> changed = empty_like(image);
  uint8_t* target = changed.mutable_data();
  {
    py::gil_scoped_release unlocked;
    mix_colors(image.data(), target, image.size() / 3, matrix.data(), threads);
  }
  return changed;
}

void adjust_hsv_into(const Strided<uint8_t>& from, Strided<uint8_t> to, float hue, float saturation, float value,
                     int threads) {
  const Source source = describe(from, from.data());
  const Target target = describe(to, to.mutable_data());
  require(std::isfinite(hue + saturation + value) && saturation >= 0 && value >= 0,
          "The hue must be finite, and the gains zero or more.");
  require(source.channels == 3 && target.channels == 3, "The image must have three channels.");
  require(source.height == target.height && source.width == target.width, "The images differ in size.");
  require(source.channel_stride == 1 && (source.width == 1 || std::abs(source.pixel_stride) == 3),
          "The source must be interleaved.");
  require(target.interleaved() || target.planar(), "The target must be interleaved or planar.");
  py::gil_scoped_release unlocked;
  adjust_hsv(source, target, {hue, saturation, value}, threads);
}

}  // namespace

TOOLKIT_SUBMODULE(image, m) {
  using namespace py::literals;
  m.def("resample", &resample_into, "source"_a.noconvert(), "target"_a.noconvert(), "height"_a, "width"_a,
        "top"_a, "left"_a, "mirrored"_a, "filter"_a, "threads"_a, "region"_a = py::none());
  m.def("gather", &gathered, "image"_a.noconvert());
  auto define_warp = [&](auto function) {
    m.def("warp", function, "source"_a.noconvert(), "target"_a.noconvert(), "matrix"_a, "filter"_a, "fade"_a,
          "fill"_a, "threads"_a);
  };
  define_warp(&warp_into<uint8_t>);
  define_warp(&warp_into<float>);
  define_warp(&warp_into<double>);
  m.def("blend", &blended);
  m.def("mix_colors", &mixed);
  m.def("adjust_hsv", &adjust_hsv_into, "source"_a.noconvert(), "target"_a.noconvert(), "hue"_a, "saturation"_a,
        "value"_a, "threads"_a);
}

}  // namespace toolkit::image
