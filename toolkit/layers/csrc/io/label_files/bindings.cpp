#include <pybind11/stl.h>

#include "common/binding.h"
#include "io/label_files/label_files.h"

namespace toolkit::label_files {
namespace {

using Paths = std::vector<std::string>;

template <class Work>
auto without_gil(Work&& work) {
  py::gil_scoped_release released;
  return work();
}

template <class T>
auto array(std::vector<T>& values) {
  return to_array(std::move(values));
}

py::tuple arrays(Texts& texts) { return py::make_tuple(array(texts.bytes), array(texts.offsets)); }

TOOLKIT_SUBMODULE(label_files, m) {
  m.def("read_files", [](const Paths& paths, int threads) {
    Files files = without_gil([&] { return read_files(paths, threads); });
    py::list contents;
    for (std::string& text : files.contents) contents.append(py::bytes(std::exchange(text, {})));
    return py::make_tuple(contents, array(files.errors));
  });

  m.attr("NO_VERSION") = kNoVersion;
  m.def("stamp_files", [](const py::bytes& paths, int threads) {
    const std::string_view view(paths);
    return to_array(without_gil([&] { return stamp_files(view, threads); }));
  });

  m.def("read_image_headers", [](const Paths& paths, int threads) {
    return to_array(without_gil([&] { return read_image_headers(paths, threads); }));
  });

  m.def("jpeg_orientation", [](const py::bytes& jpeg) { return jpeg_orientation(std::string_view(jpeg)); });

  m.def("split_rows", [](std::vector<std::string> contents) {
    Rows rows = without_gil([&] { return split_rows(std::move(contents)); });
    return py::make_tuple(array(rows.file), array(rows.line), array(rows.values), array(rows.offsets),
                          arrays(rows.words));
  });

  m.def("format_rows", [](const Array<double>& values, const Array<int64_t>& offsets, char separator, int threads) {
    const int64_t *first = offsets.data(), rows = offsets.size() - 1;
    if (rows < 0 || first[0] < 0 || first[rows] > values.size() || !std::is_sorted(first, first + rows + 1)) {
      throw py::value_error("offsets must rise, within the values");
    }
    Texts texts = without_gil([&] { return format_rows(values.data(), first, rows, separator, threads); });
    return arrays(texts);
  });

  m.def("parse_voc", [](const std::vector<py::bytes>& contents, bool with_extras) {
    std::vector<std::string_view> views;
    for (const py::bytes& text : contents) views.push_back(std::string_view(text));
    Voc voc = without_gil([&] { return parse_voc(views, with_extras); });
    using namespace py::literals;
    return py::dict("understood"_a = array(voc.understood), "sizes"_a = array(voc.sizes),
                    "file_names"_a = arrays(voc.file_names), "image_extras"_a = arrays(voc.image_extras),
                    "file"_a = array(voc.file), "corners"_a = array(voc.corners), "difficult"_a = array(voc.difficult),
                    "names"_a = arrays(voc.names), "extras"_a = arrays(voc.extras),
                    "rotations"_a = array(voc.rotations));
  });
}

}  // namespace
}  // namespace toolkit::label_files
