// The columns that a list of COCO records is read into. Ids are not yet matched up: annotations/ does that.
#pragma once

#include <cmath>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "io/json/buffer.h"

namespace toolkit::json {

// An id is held as a key: an integer is its own, and any other id is kNoKey + 1 + its index among the texts.
constexpr int64_t kNoKey = INT64_MIN;

class IdTexts {
 public:
  int64_t key(std::string_view text);
  const std::vector<const std::string*>& texts() const { return texts_; }

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, int64_t> keys_;
  std::vector<const std::string*> texts_;
};

// Writes the position of each key among `known`, or -1.
void find_keys(const int64_t* keys, int64_t count, const int64_t* known, int64_t known_count, int32_t* rows,
               int threads);

// What can be wrong with a record, or was repaired in it. Each is a bit of Records::flags.
#define TOOLKIT_RECORD_FLAGS(F)                                                                                   \
  F(not_object) F(bad_id) F(bad_image_id) F(bad_category_id) F(bad_name) F(bad_height) F(bad_width) F(bad_negative) \
  F(bad_not_exhaustive) F(bad_box) F(bad_score) F(bad_iscrowd) F(bad_segmentation) F(bad_rle) F(huge_rle)           \
  F(bad_keypoints) F(bad_segments) F(no_score) F(no_geometry) F(derived_box) F(derived_area)                     \
  F(listed_negative) F(listed_not_exhaustive) F(quoted_id)

enum Flag {
#define TOOLKIT_ENUMERATE(name) name,
  TOOLKIT_RECORD_FLAGS(TOOLKIT_ENUMERATE)
#undef TOOLKIT_ENUMERATE
};

// `Width` values a row. Rows that were never put are blank, and take no memory if all are.
template <class T, int Width = 1>
struct Column {
  T blank{};
  Buffer<T> values{};

  void pad(int64_t rows) {
    if (const size_t missing = rows * Width - values.size()) std::fill_n(values.extend(missing), missing, blank);
  }
  void put(int64_t row, const T* value) { pad(row), std::copy_n(value, Width, values.extend(Width)); }
  void put(int64_t row, T value) {
    if (value != blank) put(row, &value);
  }
  void take(Column& other, int64_t row) {
    if (other.values.size()) pad(row), values.append(other.values);
  }
  void clear() { values.truncate(0); }
  void finish(int64_t rows) {
    if (values.size()) pad(rows), values.shrink_to_fit();
  }
};

// Any number of values a row. A row is what was added to `values` since the last one ended.
template <class T>
struct RaggedColumn {
  Buffer<T> values;
  Column<int64_t> lengths;  // finish() turns them into offsets
  size_t start = 0;

  size_t row_size() const { return values.size() - start; }
  T* row_data() const { return values.data() + start; }
  void restart_row() { values.truncate(start); }
  void end_row(int64_t row) {
    if (row_size()) lengths.put(row, int64_t(row_size())), start = values.size();
  }
  void take(RaggedColumn& other, int64_t row) {
    values.append(other.values), lengths.take(other.lengths, row);
    start = values.size();
  }
  void clear() { values.truncate(0), lengths.clear(), start = 0; }
  void finish(int64_t rows) {
    if (!lengths.values.size()) return;
    values.shrink_to_fit(), lengths.finish(rows + 1);
    for (int64_t row = 0, total = 0; row <= rows; ++row) total += std::exchange(lengths.values[row], total);
  }
};

struct Records {
  int64_t rows = 0;
  Column<uint32_t> flags;
  Column<int64_t> id{kNoKey}, image{kNoKey}, category{kNoKey};
  Column<int64_t> image_name{kNoKey}, category_name{kNoKey};  // of results; held as keys, since they repeat
  Column<double, 4> box;
  Column<double, 5> rotated{NAN}, rbox{NAN};
  Column<double, 8> poly{NAN};  // "rbox" and "poly" are Ultralytics' oriented results, as written
  Column<double> area, score;
  Column<double> rotation;  // CVAT's, in degrees clockwise, of a box without a mask
  Column<uint8_t> iscrowd, ignore;
  Column<int32_t, 2> size;  // height and width of an image or of an RLE
  Column<int32_t> num_keypoints, dropped_parts, segment_count{-1};
  RaggedColumn<double> xy, keypoints;  // a row of xy is all the parts of a record
  RaggedColumn<int64_t> part_lengths, negative, not_exhaustive;
  RaggedColumn<char> rle, name, extras;
  std::unique_ptr<Records> segments;  // of all the records' "segments_info"

  // Calls visit(name, member pointer) for each column.
  template <class Visit>
  static void each_column(Visit&& visit) {
#define F(column) visit(#column, &Records::column);
    F(flags) F(id) F(image) F(category) F(box) F(rotated) F(area) F(score) F(iscrowd) F(ignore) F(size)
    F(num_keypoints) F(dropped_parts) F(segment_count) F(xy) F(keypoints) F(part_lengths) F(negative)
    F(not_exhaustive) F(rle) F(name) F(extras) F(image_name) F(category_name) F(rbox) F(poly) F(rotation)
#undef F
  }

  void append(Records& other);
  void clear();
  void finish();
};

enum class Role { image, category, annotation, segment, result };

struct Options {
  bool results = false, masks = true, keypoints = true, extras = true, recorded_areas = true;
};

// A whole file. A list that is missing or null stays null, and a file that is a bare list is its annotations.
struct Document {
  bool is_list = false, is_object = false;
  std::unique_ptr<Records> images, categories, annotations;
  std::vector<std::string> not_lists;  // the keys of those three whose value is something else
  Buffer<char> extras;
  IdTexts id_texts;
};

}  // namespace toolkit::json
