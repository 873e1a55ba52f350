#include <charconv>
#include <cmath>

#include "common/parallel.h"
#include "io/json/number.h"
#include "io/label_files/label_files.h"

namespace toolkit::label_files {
namespace {

// JSON's number parser reads a little past the end.
constexpr size_t kPadding = 40;

bool ends_line(char c) { return c == '\n' || c == '\r'; }
bool is_blank(char c) { return c == ' ' || c == '\t' || c == '\v' || c == '\f'; }

}  // namespace

double to_number(std::string_view text) {
  // JSON's parser does the work, once "+1", "007", ".5" and "5." are respelled.
  constexpr size_t kLongest = 64;
  char spelled[2 * kLongest + kPadding];
  if (text.empty() || text.size() > kLongest) return NAN;
  char* end = spelled;
  if (text[0] == '-') *end++ = '-';
  if (text[0] == '-' || text[0] == '+') text.remove_prefix(1);
  while (text.size() > 1 && text[0] == '0' && json::is_digit(text[1])) text.remove_prefix(1);
  if (text.empty() || !json::is_digit(text[text.size() > 1 && text[0] == '.'])) return NAN;
  if (text[0] == '.') *end++ = '0';
  for (size_t i = 0; i < text.size(); ++i) {
    *end++ = text[i];
    if (text[i] == '.' && (i + 1 == text.size() || !json::is_digit(text[i + 1]))) *end++ = '0';
  }
  std::fill_n(end, 32, '\0');
  double value;
  return json::parse_number(spelled, value) == end && std::isfinite(value) ? value : NAN;
}

Rows split_rows(std::vector<std::string> contents) {
  Rows rows;
  for (size_t file = 0; file < contents.size(); ++file) {
    const std::string text = std::move(contents[file].append(kPadding, '\0'));
    const char *p = text.data(), *const end = p + text.size() - kPadding;
    for (int32_t line = 1; p < end; ++line) {
      while (p < end && !ends_line(*p)) {
        const char* const start = p;
        if (is_blank(*p)) {
          ++p;
        } else if (*p == '#') {
          while (p < end && !ends_line(*p)) ++p;
        } else {
          // Nearly every cell is a number as JSON spells it, which is read where it lies.
          double value = NAN;
          const char* const parsed = json::is_digit(*p) ? json::parse_number(p, value) : nullptr;
          if (parsed) p = parsed;
          while (p < end && !is_blank(*p) && !ends_line(*p)) ++p;
          const std::string_view cell(start, p - start);
          if (p != parsed || !std::isfinite(value)) value = to_number(cell);
          rows.values.push_back(value);
          if (std::isnan(value)) rows.words.add(cell);
        }
      }
      if (p < end) p += p[0] == '\r' && p[1] == '\n' ? 2 : 1;
      if (int64_t(rows.values.size()) == rows.offsets.back()) continue;
      rows.offsets.push_back(int64_t(rows.values.size()));
      rows.file.push_back(int32_t(file));
      rows.line.push_back(line);
    }
  }
  return rows;
}

Texts format_rows(const double* values, const int64_t* offsets, int64_t rows, char separator, int threads) {
  constexpr int64_t kRowsPerTask = 1024;
  std::vector<Texts> parts((rows + kRowsPerTask - 1) / kRowsPerTask);
  parallel_for(rows, kRowsPerTask, threads, [&](int64_t begin, int64_t end, int) {
    Texts& part = parts[begin / kRowsPerTask];
    char text[400] = {separator};  // room for any double in full
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t i = offsets[row]; i < offsets[row + 1]; ++i) {
        const char* last = std::to_chars(text + 1, std::end(text), values[i] + 0.0, std::chars_format::fixed).ptr;
        const char* first = text + (i == offsets[row]);
        part.append({first, size_t(last - first)});
      }
      part.close();
    }
  });
  Texts all;
  for (const Texts& part : parts) {
    const auto start = int64_t(all.bytes.size());
    all.bytes.insert(all.bytes.end(), part.bytes.begin(), part.bytes.end());
    for (size_t i = 1; i < part.offsets.size(); ++i) all.offsets.push_back(start + part.offsets[i]);
  }
  return all;
}

}  // namespace toolkit::label_files
