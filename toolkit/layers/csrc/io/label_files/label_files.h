// Datasets with one small file for each image (YOLO, DOTA, Pascal VOC), which Python would spend its time opening.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace toolkit::label_files {

// String i is bytes[offsets[i]] up to bytes[offsets[i + 1]].
struct Texts {
  std::vector<uint8_t> bytes;
  std::vector<int64_t> offsets{0};

  void append(std::string_view text) { bytes.insert(bytes.end(), text.begin(), text.end()); }
  void close() { offsets.push_back(int64_t(bytes.size())); }
  void add(std::string_view text) { append(text), close(); }
};

// The contents of each file without its byte-order mark, or the errno that it gave. An empty path is an empty file.
struct Files {
  std::vector<std::string> contents;
  std::vector<int32_t> errors;
};
Files read_files(const std::vector<std::string>& paths, int threads);

// The size, inode, and times of writing and of change in nanoseconds, of each of `paths`, which end in a NUL each.
// The size is -1 where there is no file, and kNoVersion for a pipe, a device or a file that cannot be looked at.
constexpr int64_t kNoVersion = -2;
std::vector<int64_t> stamp_files(std::string_view paths, int threads);

// The stored height, width and EXIF orientation of each plain JPEG or PNG. Anything else gets zeros.
std::vector<int32_t> read_image_headers(const std::vector<std::string>& paths, int threads);

// The EXIF orientation of a JPEG in memory, or 0 if it is written in an unusual way.
int32_t jpeg_orientation(std::string_view jpeg);

// The lines of some files that are neither blank nor comments, split at white space.
struct Rows {
  std::vector<int32_t> file, line;
  std::vector<int64_t> offsets{0};  // of each row's cells in `values`
  std::vector<double> values;       // NaN for a cell that is no finite number, whose text is the next of `words`
  Texts words;
};
Rows split_rows(std::vector<std::string> contents);

// The finite number that all of `text` spells, or NaN.
double to_number(std::string_view text);

// Each row's numbers, joined by `separator`, in the fewest digits that read back exactly and without exponents.
Texts format_rows(const double* values, const int64_t* offsets, int64_t rows, char separator, int threads);

// Pascal VOC files, with a row for each box of each object at any depth.
// Extras are the other elements, as the members of a JSON object.
struct Voc {
  std::vector<uint8_t> understood;  // 0 for a file that is not an <annotation> in plain XML; it has no objects
  std::vector<double> sizes;        // height and width, NaN where absent
  Texts file_names, image_extras;
  std::vector<int32_t> file;
  std::vector<double> corners;  // xmin, ymin, xmax, ymax, NaN where absent
  std::vector<double> rotations;  // CVAT's attribute, in degrees clockwise, NaN where absent
  std::vector<uint8_t> difficult;
  Texts names, extras;
};
// Plain XML has elements and text only: no DTD, comments, CDATA, attributes below the root or numbered characters.
Voc parse_voc(const std::vector<std::string_view>& contents, bool with_extras);

}  // namespace toolkit::label_files
