// Any bytes either fail with the same message, or give the same columns, however they are split among threads.
#include <cstdlib>
#include <stdexcept>

#include "io/json/text.h"

using namespace toolkit::json;

template <class T>
static void add(std::string& out, const Buffer<T>& values) {
  if (values.size()) out.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T));
  out += '|';
}

template <class T, int Width>
static void add(std::string& out, const Column<T, Width>& column, size_t rows) {
  if (column.values.size() && column.values.size() != rows * Width) std::abort();
  add(out, column.values);
}

template <class T>
static void add(std::string& out, const RaggedColumn<T>& column, size_t rows) {
  if (column.values.size() && size_t(column.lengths.values[rows]) != column.values.size()) std::abort();
  add(out, column.values), add(out, column.lengths.values);
}

static void add(std::string& out, const Records* records, bool has_text_ids) {
  if (!records) return;
  Records::each_column([&](std::string_view name, auto column) {
    // The keys of text ids depend on the order in which threads meet them.
    const bool holds_keys =
        name == "id" || name == "image" || name == "category" || name == "negative" || name == "not_exhaustive";
    std::string ignored;
    add(holds_keys && has_text_ids ? ignored : out, records->*column, records->rows);
  });
  add(out, records->segments.get(), has_text_ids);
}

static std::string read(std::string_view bytes, const Options& options, int threads, size_t chunk, bool& has_text_ids) {
  Text text(bytes);
  Document document;
  std::string out;
  try {
    read_text(text, options, threads, chunk, document);
  } catch (const std::invalid_argument& error) {
    return error.what();
  }
  if (threads == 1) has_text_ids = !document.id_texts.texts().empty();
  for (const auto* records : {&document.images, &document.categories, &document.annotations})
    add(out, records->get(), has_text_ids);
  return out;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size < 2) return 0;
  const Options options{bool(data[0] & 1), bool(data[0] & 2), bool(data[0] & 4), bool(data[0] & 8)};
  const std::string_view bytes(reinterpret_cast<const char*>(data) + 2, size - 2);
  bool has_text_ids = false;
  const std::string whole = read(bytes, options, 1, 1 << 20, has_text_ids);
  if (read(bytes, options, 2, 8 + data[1], has_text_ids) != whole) std::abort();
  return 0;
}
