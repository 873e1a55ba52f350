// The array that the bindings of the image decoders fill.
#pragma once

#include "common/binding.h"

namespace toolkit {

struct ColourPixels {
  int64_t height, width;
  uint8_t* data;

  explicit ColourPixels(py::array array) {
    if (array.ndim() != 3 || !(array.flags() & py::array::c_style) || array.shape(2) != 3 || array.itemsize() != 1)
      throw std::invalid_argument("pixels must be contiguous (H, W, 3) bytes");
    height = array.shape(0), width = array.shape(1);
    data = static_cast<uint8_t*>(array.mutable_data());
  }
};

}  // namespace toolkit
