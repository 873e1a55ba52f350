// A document crosses to Python as a dict of its parts. Each list of records is a dict of the columns that have
// any value, a ragged one as (values, offsets).
#include <system_error>

#include "io/json/object_cursor.h"
#include "io/json/record_reader.h"
#include "io/json/text.h"

namespace toolkit::json {
namespace {

template <class T, int Width>
void add(py::dict& to, const char* name, Column<T, Width>& column) {
  if (column.values.size()) to[name] = to_array(std::move(column.values));
}

template <class T>
void add(py::dict& to, const char* name, RaggedColumn<T>& column) {
  if (!column.values.size()) return;
  to[name] = py::make_tuple(to_array(std::move(column.values)), to_array(std::move(column.lengths.values)));
}

py::object to_python(const std::unique_ptr<Records>& records) {
  if (!records) return py::none();
  py::dict columns;
  Records::each_column([&](const char* name, auto column) { add(columns, name, (*records).*column); });
  columns["rows"] = records->rows, columns["segments"] = to_python(records->segments);
  return std::move(columns);
}

py::dict to_python(const Document& document) {
  py::list texts, not_lists;
  for (const std::string* text : document.id_texts.texts()) texts.append(py::bytes(*text));
  for (const std::string& key : document.not_lists) not_lists.append(key);
  py::dict parts;
  parts["is_list"] = document.is_list, parts["is_object"] = document.is_object;
  parts["images"] = to_python(document.images), parts["categories"] = to_python(document.categories);
  parts["annotations"] = to_python(document.annotations);
  parts["extras"] = py::bytes(document.extras.data(), document.extras.size());
  parts["id_texts"] = texts, parts["not_lists"] = not_lists;
  return parts;
}

py::dict read(Text& text, const Options& options, int threads, size_t chunk) {
  if (chunk == 0) throw std::invalid_argument("chunk must be positive");
  Document document;
  {
    py::gil_scoped_release release;
    read_text(text, options, std::max(threads, 1), chunk, document);
  }
  return to_python(document);
}

py::object read_file(int descriptor, size_t size, const Options& options, int threads, size_t chunk) {
  std::optional<MappedFile> file;
  try {
    file.emplace(descriptor, size);
  } catch (const std::system_error&) {
    return py::none();
  }
  Text text(*file, size);
  try {
    py::dict parts = read(text, options, threads, chunk);
    if (!file->lost()) return std::move(parts);
  } catch (const std::invalid_argument&) {
    if (!file->lost()) throw;
  }
  return py::none();
}

py::dict read_bytes(const py::bytes& bytes, const Options& options, int threads, size_t chunk) {
  Text text{std::string_view(bytes)};
  return read(text, options, threads, chunk);
}

py::dict read_object(const py::object& parsed, const Options& options, const py::object& plain,
                     const py::object& dump) {
  const ObjectCursor::Helpers helpers{plain, dump};
  ObjectCursor cursor(parsed.ptr(), nullptr, helpers);
  Document document;
  read_document(cursor, options, document, [&](ObjectCursor& list, Role role, Records& records) {
    RecordReader<ObjectCursor> reader(role, options, document.id_texts, records);
    list.items([&](ObjectCursor& item) { reader.read(item); });
  });
  return to_python(document);
}

py::array_t<int32_t> find_rows(const Array<int64_t>& keys, const Array<int64_t>& known, int threads) {
  py::array_t<int32_t> rows(keys.size());
  find_keys(keys.data(), keys.size(), known.data(), known.size(), rows.mutable_data(), threads);
  return rows;
}

}  // namespace
}  // namespace toolkit::json

TOOLKIT_SUBMODULE(json, m) {
  using namespace toolkit::json;
  py::class_<Options>(m, "Options").def(py::init<bool, bool, bool, bool, bool>());
  py::dict flags;
#define TOOLKIT_EXPORT(name) flags[#name] = 1u << name;
  TOOLKIT_RECORD_FLAGS(TOOLKIT_EXPORT)
  m.attr("FLAGS") = flags;
  m.attr("NO_KEY") = kNoKey;
  m.attr("MAX_DEPTH") = kMaxDepth;
  m.def("read_file", &read_file);
  m.def("read_bytes", &read_bytes);
  m.def("read_object", &read_object);
  m.def("find_rows", &find_rows, py::arg(), py::arg(), py::arg("threads") = 1);
}
