// What the keys of COCO's images, categories, annotations and results mean, for JSON text and parsed JSON alike.
// A wrong value sets a flag on its record and reading goes on. Of repeated keys the last counts, as in Python.
#pragma once

#include <optional>

#include "io/json/segmentation.h"

namespace toolkit::json {

template <class Cursor>
class RecordReader {
 public:
  RecordReader(Role role, const Options& options, IdTexts& texts, Records& out)
      : role_(role), options_(options), texts_(texts), out_(out), mask_(out) {}

  // Adds a row.
  void read(Cursor& cursor) {
    flags_ = 0;
    if (cursor.kind() != Kind::object) cursor.skip(), set(not_object, true);
    else if (role_ == Role::image || role_ == Role::category) read_named(cursor);
    else read_annotation(cursor);
    out_.name.end_row(out_.rows), out_.extras.end_row(out_.rows);
    out_.flags.put(out_.rows++, flags_);
  }

 private:
  void set(Flag flag, bool value) { flags_ = (flags_ & ~(1u << flag)) | uint32_t(value) << flag; }

  void read_named(Cursor& cursor) {
    const bool image = role_ == Role::image;
    int64_t id = kNoKey;
    int32_t size[2] = {};
    const auto read_side = [&](Cursor& value, int32_t& side, Flag flag) {
      side = 0;
      set(flag, read_count(value, side) == Found::wrong);
    };
    cursor.members(scratch_, [&](std::string_view key, Cursor& value) {
      if (key == "id") set(quoted_id, value.kind() == Kind::string), set(bad_id, !read_key(value, texts_, id));
      else if (key == (image ? "file_name" : "name")) set(bad_name, !read_name(value));
      else if (!image) keep(value);
      else if (key == "height") read_side(value, size[0], bad_height);
      else if (key == "width") read_side(value, size[1], bad_width);
      else if (key == "neg_category_ids") read_keys(value, out_.negative, bad_negative, listed_negative);
      else if (key == "not_exhaustive_category_ids")
        read_keys(value, out_.not_exhaustive, bad_not_exhaustive, listed_not_exhaustive);
      else keep_if_wanted(value);
    });
    out_.id.put(out_.rows, id), out_.size.put(out_.rows, size);
    out_.negative.end_row(out_.rows), out_.not_exhaustive.end_row(out_.rows);
  }

  struct Fields {
    int64_t id = kNoKey, image = kNoKey, category = kNoKey, image_name = kNoKey, category_name = kNoKey;
    double area = NAN, score = NAN, rotation = 0;
    int32_t iscrowd = 0, ignore = 0, difficult = 0, num_keypoints = -1;
    bool has_mask = false;
  };

  void read_annotation(Cursor& record) {
    const bool result = role_ == Role::result;
    Fields f;
    skipped_mask_.reset(), skipped_keypoints_.reset(), segments_.reset();
    box_.truncate(0), rbox_.truncate(0), poly_.truncate(0);
    Cursor cursor = record;
    cursor.members(scratch_, [&](std::string_view key, Cursor& value) __attribute__((always_inline)) {
      if (key == "image_id") {
        set(bad_image_id, !read_key(value, texts_, f.image));
      } else if (key == "category_id") {
        set(bad_category_id, !read_key(value, texts_, f.category));
      } else if (key == "bbox") {
        box_.truncate(0);
        const bool valid = out_of_line(value, [&](Cursor& copy) { return read_list(copy, box_); });
        set(bad_box, !valid || (box_.size() != 0 && box_.size() != 4 && box_.size() != 5));
      } else if (result && key == "score") {
        f.score = NAN;
        const Found found = read_number(value, f.score);
        set(bad_score, found == Found::wrong || (found == Found::value && !std::isfinite(f.score)));
      } else {
        out_of_line(value, [&](Cursor& copy) { return read_other(key, copy, f), 0; });
      }
    });
    record = cursor;

    const int64_t row = out_.rows;
    out_.image.put(row, f.image);
    if (segments_) return read_segments(*segments_);
    out_.name.restart_row();
    out_.category.put(row, f.category);
    if (result) {
      set(no_score, std::isnan(f.score) && !(flags_ >> bad_score & 1));
      out_.score.put(row, &f.score);
      out_.image_name.put(row, f.image_name), out_.category_name.put(row, f.category_name);
      if (rbox_.size() == 5) out_.rbox.put(row, rbox_.data());
      if (poly_.size() == 8) out_.poly.put(row, poly_.data());
    } else {
      out_.id.put(row, f.id), out_.iscrowd.put(row, f.iscrowd != 0), out_.ignore.put(row, f.ignore || f.difficult);
    }
    put_geometry(f);
  }

  __attribute__((noinline)) void read_other(std::string_view key, Cursor& value, Fields& f) {
    const bool truth = role_ != Role::result;
    const auto read_flag = [&](int32_t& flag) { return flag = 0, read_count(value, flag) != Found::wrong; };
    if (key == "segmentation") {
      f.has_mask = true;
      if (options_.masks) mask_.read(value);
      else skipped_mask_ = value, value.skip();
    } else if (key == "keypoints") {
      if (options_.keypoints) read_keypoints(value);
      else skipped_keypoints_ = value, value.skip();
    } else if (truth && key == "id") {
      set(bad_id, !read_key(value, texts_, f.id));
    } else if (truth && key == "area") {
      if (read_number(value, f.area) != Found::value) f.area = NAN;
    } else if (truth && key == "iscrowd") {
      set(bad_iscrowd, !read_flag(f.iscrowd));
    } else if (truth && (key == "ignore" || key == "difficult")) {
      int32_t& flag = key == "ignore" ? f.ignore : f.difficult;
      if (!read_flag(flag)) flag = 0;
    } else if (truth && key == "num_keypoints") {
      if (read_count(value, f.num_keypoints) != Found::value) f.num_keypoints = -1;
    } else if (role_ != Role::segment && key == "segments_info") {
      segments_ = value, value.skip();
    } else if (!truth && (key == "rbox" || key == "poly")) {
      Buffer<double>& numbers = key == "rbox" ? rbox_ : poly_;
      numbers.truncate(0);
      if (Cursor again = value; !read_list(again, numbers)) numbers.truncate(0);
      keep_if_wanted(value);
    } else {
      if (Cursor again = value; key == "file_name") {
        read_name(again);  // of a result's image, or of a panoptic label map
        if (!truth) f.image_name = key_of_name({out_.name.row_data(), out_.name.row_size()});
      } else if (!truth && key == "category_name") {
        const bool is_text = again.kind() == Kind::string || again.kind() == Kind::number;
        std::string scratch;
        f.category_name = is_text ? key_of_name(again.text(scratch)) : kNoKey;
      } else if (truth && key == "attributes") {
        f.rotation = read_rotation(again);
      }
      keep_if_wanted(value);
    }
  }

  // Threads share `texts_`, so each remembers the names that it has met.
  int64_t key_of_name(std::string_view name) {
    if (name.empty()) return kNoKey;
    const auto [entry, added] = name_keys_.try_emplace(name_.assign(name), kNoKey);
    return added ? entry->second = texts_.key(name) : entry->second;
  }

  static double read_rotation(Cursor& attributes) {
    double degrees = 0;
    if (attributes.kind() != Kind::object) return degrees;
    std::string scratch;
    attributes.members(scratch, [&](std::string_view key, Cursor& value) {
      if (key != "rotation" || value.kind() == Kind::boolean) value.skip();
      else if (read_number(value, degrees) != Found::value || !std::isfinite(degrees)) degrees = 0;
    });
    return degrees;
  }

  void put_geometry(Fields& f) {
    const bool result = role_ == Role::result;
    bool has_box = box_.size() == 4 || box_.size() == 5;
    bool has_area = options_.recorded_areas && std::isfinite(f.area) && f.area >= 0;
    // Tools that only draw masks or poses may write 0 or -1 four times where they have no box.
    const bool blank_box = !result && box_.size() == 4 && (box_[0] == 0 || box_[0] == -1) &&
                           std::equal(box_.data(), box_.data() + 3, box_.data() + 1);
    if (skipped_mask_ && (!has_box || blank_box || f.rotation || (!result && !has_area))) mask_.read(*skipped_mask_);
    if (skipped_keypoints_ && (!has_box || blank_box)) read_keypoints(*skipped_keypoints_);
    const bool has_mask = f.has_mask && mask_.found();
    if (blank_box && (has_mask || out_.keypoints.row_size())) has_box = false, has_area = has_area && f.area > 0;
    const int64_t row = out_.rows;
    // CVAT draws a turned ellipse into its mask, and the box is then the one around that.
    if (f.rotation && has_box && box_.size() == 4 && !has_mask) out_.rotation.put(row, f.rotation);

    std::array<double, 4> box{};
    if (box_.size() == 5) box = box_around_rotated(), out_.rotated.put(row, box_.data());
    else if (has_box) std::copy_n(box_.data(), 4, box.begin());
    else if (has_mask) box = mask_.box();
    else if (rbox_.size() != 5 && poly_.size() != 8) set(no_geometry, !box_around_keypoints(box) && role_ != Role::segment);
    if (!has_area) f.area = has_mask ? mask_.area() : has_box ? box_[2] * box_[3] : box[2] * box[3];
    set(derived_box, !has_box), set(derived_area, !result && !has_area);
    out_.box.put(row, box.data()), out_.area.put(row, &f.area);

    if (f.has_mask) {
      flags_ |= mask_.flags;
      out_.dropped_parts.put(row, mask_.dropped_parts);
      if (options_.masks && mask_.has_rle()) out_.size.put(row, mask_.size);
      if (options_.masks) out_.xy.end_row(row), out_.part_lengths.end_row(row), out_.rle.end_row(row);
      mask_.restart();
    }
    if (!options_.keypoints) return out_.keypoints.restart_row();
    if (f.num_keypoints <= 0) {
      f.num_keypoints = 0;
      for (size_t i = 2; i < out_.keypoints.row_size(); i += 3) f.num_keypoints += out_.keypoints.row_data()[i] > 0;
    }
    out_.num_keypoints.put(row, f.num_keypoints), out_.keypoints.end_row(row);
  }

  std::array<double, 4> box_around_rotated() const {
    const double radians = box_[4] * (M_PI / 180), c = std::abs(std::cos(radians)), s = std::abs(std::sin(radians));
    const double width = c * box_[2] + s * box_[3], height = s * box_[2] + c * box_[3];
    return {box_[0] - width / 2, box_[1] - height / 2, width, height};
  }

  // All of a result's keypoints count, as in pycocotools, but only the labelled ones of ground truth.
  bool box_around_keypoints(std::array<double, 4>& box) {
    const double* points = out_.keypoints.row_data();
    const size_t size = out_.keypoints.row_size();
    if (size == 0) return false;
    if (size % 3) return set(bad_keypoints, true), true;
    if (role_ == Role::result) return box = box_around(points, size, 3), true;
    std::vector<double> labelled;
    for (size_t i = 0; i < size; i += 3)
      if (points[i + 2] > 0) labelled.insert(labelled.end(), points + i, points + i + 2);
    if (!labelled.empty()) box = box_around(labelled.data(), labelled.size(), 2);
    return true;
  }

  void read_keypoints(Cursor& value) {
    out_.keypoints.restart_row();
    // A result may have pairs. Only its ground truth can tell, so annotations/ checks the count.
    const bool valid =
        read_list(value, out_.keypoints.values) && (role_ == Role::result || out_.keypoints.row_size() % 3 == 0);
    if (!valid) out_.keypoints.restart_row();
    set(bad_keypoints, !valid);
  }

  // A record with "segments_info" describes an image's panoptic segments, and is no object itself.
  void read_segments(Cursor& list) {
    mask_.restart(), out_.keypoints.restart_row();
    flags_ &= 1 << bad_image_id;
    if (!out_.segments) out_.segments = std::make_unique<Records>();
    const int64_t before = out_.segments->rows;
    RecordReader reader(Role::segment, options_, texts_, *out_.segments);
    if (list.kind() == Kind::array) list.items([&](Cursor& item) { reader.read(item); });
    else set(bad_segments, list.kind() != Kind::null);
    out_.segment_count.put(out_.rows, int32_t(out_.segments->rows - before));
  }

  // A list of finite numbers, or null.
  static TOOLKIT_INLINE bool read_list(Cursor& value, Buffer<double>& out) {
    const Kind kind = value.kind();
    return kind == Kind::array ? read_numbers(value, out) : (value.skip(), kind == Kind::null);
  }

  void read_keys(Cursor& value, RaggedColumn<int64_t>& column, Flag bad, Flag listed) {
    const Kind kind = value.kind();
    bool valid = kind == Kind::array || kind == Kind::null;
    column.restart_row();
    if (kind == Kind::array)
      value.items([&](Cursor& item) { valid &= read_key(item, texts_, *column.values.extend(1)); });
    else value.skip();
    set(bad, !valid), set(listed, kind == Kind::array);
  }

  bool read_name(Cursor& value) {
    const Kind kind = value.kind();
    out_.name.restart_row();
    if (kind != Kind::string && kind != Kind::number) return value.skip(), kind == Kind::null;
    const std::string_view name = value.text(scratch_);
    out_.name.values.append(name.data(), name.size());
    return true;
  }

  void keep(Cursor& value) {
    if (out_.extras.row_size()) out_.extras.values.push(',');
    value.keep(out_.extras.values);
  }
  void keep_if_wanted(Cursor& value) { options_.extras ? keep(value) : value.skip(); }

  const Role role_;
  const Options options_;
  IdTexts& texts_;
  Records& out_;
  SegmentationReader mask_;
  // Values that are read once the record has ended. Unwanted ones are needed if the box or the area is missing.
  std::optional<Cursor> skipped_mask_, skipped_keypoints_, segments_;
  Buffer<double> box_, rbox_, poly_;
  std::string scratch_, name_;
  std::unordered_map<std::string, int64_t> name_keys_;
  uint32_t flags_ = 0;
};

// Reads a whole document. read_list(cursor, role, records) reads one of its lists of records.
template <class Cursor, class ReadList>
void read_document(Cursor& cursor, const Options& options, Document& document, ReadList&& read_list) {
  const auto read = [&](Cursor& value, Role role, const char* key, std::unique_ptr<Records>& records) {
    const Kind kind = value.kind();
    records.reset();
    auto& wrong = document.not_lists;
    wrong.erase(std::remove(wrong.begin(), wrong.end(), key), wrong.end());
    if (kind != Kind::array && kind != Kind::null) wrong.push_back(key);
    if (kind != Kind::array) return value.skip();
    records = std::make_unique<Records>();
    read_list(value, role, *records);
    records->finish();
  };
  const Role annotation = options.results ? Role::result : Role::annotation;
  document.is_list = cursor.kind() == Kind::array, document.is_object = cursor.kind() == Kind::object;
  if (document.is_list) return read(cursor, annotation, "", document.annotations);
  if (!document.is_object) return cursor.skip();
  std::string scratch;
  cursor.members(scratch, [&](std::string_view key, Cursor& value) {
    if (key == "annotations") return read(value, annotation, "annotations", document.annotations);
    if (options.results && value.kind() != Kind::array) return value.skip();
    if (key == "images") return read(value, Role::image, "images", document.images);
    if (key == "categories") return read(value, Role::category, "categories", document.categories);
    if (options.results || !options.extras) return value.skip();
    if (document.extras.size()) document.extras.push(',');
    value.keep(document.extras);
  });
}

}  // namespace toolkit::json
