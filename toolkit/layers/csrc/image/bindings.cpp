#include <cmath>

#include "common/binding.h"
#include "image/image.h"

namespace toolkit::image {
namespace {

using Strided = py::array_t<uint8_t, 0>;
constexpr int64_t kLimit = INT32_MAX;

void require(bool holds, const char* message) {
  if (!holds) throw py::value_error(message);
}

template <class Byte>
Pixels<Byte> describe(const Strided& array, Byte* data) {
  require(array.ndim() == 3 && array.size() > 0, "An image must have the shape (H, W, C), and some pixels.");
  const Pixels<Byte> pixels{data, array.shape(0), array.shape(1), array.shape(2),
                            array.strides(0), array.strides(1), array.strides(2)};
  const int64_t span = pixels.width * std::abs(pixels.pixel_stride) + pixels.channels * std::abs(pixels.channel_stride);
  require(std::max({pixels.height, pixels.width, span}) < kLimit, "The image is too large.");
  return pixels;
}

void resample_into(const Strided& from, Strided to, int64_t height, int64_t width, int64_t top, int64_t left,
                   bool mirrored, int filter, int threads) {
  const Source source = describe(from, from.data());
  const Target target = describe(to, to.mutable_data());
  require(source.channels == target.channels, "The source and the target differ in channels.");
  require(target.interleaved() || target.planar(), "The target must be interleaved or planar.");
  require(height > 0 && width > 0 && height < kLimit && width < kLimit, "The new size is out of range.");
  require(top >= 0 && left >= 0 && top <= height - target.height && left <= width - target.width,
          "The window is not within the resized image.");
  require(filter >= 0 && filter <= int(Filter::hamming), "The filter is not one of Pillow's.");
  py::gil_scoped_release unlocked;
  resample(source, target, {height, width, top, left, mirrored}, Filter(filter), threads);
}

void warp_into(const Strided& from, Strided to, const Array<double>& matrix, bool bilinear, bool fade,
               uint8_t fill, int threads) {
  const Source source = describe(from, from.data());
  const Target target = describe(to, to.mutable_data());
  require(source.channels == target.channels && source.channels <= 4, "A warp takes one to four channels.");
  require(source.interleaved() && target.interleaved(), "A warp takes interleaved images.");
  require(source.height * std::abs(source.row_stride) < kLimit, "The image is too large.");
  require(matrix.size() == 6, "The matrix must be 2 x 3.");
  Warp how{{}, bilinear, fade, fill};
  for (int i = 0; i < 6; ++i) {
    how.matrix[i] = matrix.data()[i];
    require(std::abs(how.matrix[i]) < (i % 3 == 2 ? 1e9 : 1e4), "The matrix is singular or out of range.");
  }
  py::gil_scoped_release unlocked;
  warp(source, target, how, threads);
}

template <class Change>
Array<uint8_t> recolor(const Array<uint8_t>& image, Change change) {
  require(image.ndim() > 0 && image.shape(image.ndim() - 1) == 3, "The image must have three channels.");
  Array<uint8_t> changed(std::vector<py::ssize_t>(image.shape(), image.shape() + image.ndim()));
  uint8_t* target = changed.mutable_data();
  {
    py::gil_scoped_release unlocked;
    change(image.data(), target, image.size() / 3);
  }
  return changed;
}

}  // namespace

TOOLKIT_SUBMODULE(image, m) {
  using namespace py::literals;
  m.def("resample", &resample_into, "source"_a.noconvert(), "target"_a.noconvert(), "height"_a, "width"_a,
        "top"_a, "left"_a, "mirrored"_a, "filter"_a, "threads"_a);
  m.def("warp", &warp_into, "source"_a.noconvert(), "target"_a.noconvert(), "matrix"_a, "bilinear"_a, "fade"_a,
        "fill"_a, "threads"_a);
  m.def("mix_colors", [](const Array<uint8_t>& image, const Array<float>& matrix, int threads) {
    require(matrix.size() == 12, "The matrix must be 3 x 4.");
    return recolor(image, [&](auto... pixels) { mix_colors(pixels..., matrix.data(), threads); });
  });
  m.def("adjust_hsv", [](const Array<uint8_t>& image, float hue, float saturation, float value, int threads) {
    require(std::isfinite(hue + saturation + value) && saturation >= 0 && value >= 0,
            "The hue must be finite, and the gains zero or more.");
    return recolor(image, [&](auto... pixels) { adjust_hsv(pixels..., hue, saturation, value, threads); });
  });
}

}  // namespace toolkit::image
