// The spellings that labelling tools use for numbers and ids. Each function consumes the cursor's value.
#pragma once

#include "io/json/cursor.h"
#include "io/json/records.h"

namespace toolkit::json {

enum class Found { value, nothing, wrong };

// A number written as true, false or a string, such as "640". Null and "" are nothing.
template <class Cursor>
__attribute__((noinline)) Found read_spelled_number(Cursor& cursor, double& out) {
  const Kind kind = cursor.kind();
  if (kind == Kind::boolean) return out = cursor.boolean(), Found::value;
  if (kind != Kind::string) return cursor.skip(), kind == Kind::null ? Found::nothing : Found::wrong;
  std::string scratch, text(cursor.text(scratch));
  const size_t size = text.size();
  text.append(kPadding, '\0');
  if (size == 0) return Found::nothing;
  const char* end = parse_any_number(skip_space(text.data()), out);
  return end && skip_space(end) == text.data() + size ? Found::value : Found::wrong;
}

// Runs read(copy) on a copy of the cursor, so that the original never has its address taken and can stay in
// registers.
template <class Cursor, class Read>
TOOLKIT_INLINE auto out_of_line(Cursor& cursor, Read&& read) {
  Cursor copy = cursor;
  const auto result = read(copy);
  cursor = copy;
  return result;
}

template <class Cursor>
TOOLKIT_INLINE Found read_number(Cursor& cursor, double& out) {
  if (cursor.number(out)) return Found::value;
  return out_of_line(cursor, [&](Cursor& copy) { return read_spelled_number(copy, out); });
}

// A whole number from 0 to INT32_MAX.
template <class Cursor>
TOOLKIT_INLINE Found read_count(Cursor& cursor, int32_t& out) {
  int64_t integer;
  if (cursor.integer(integer)) return out = int32_t(integer), out == integer && out >= 0 ? Found::value : Found::wrong;
  return out_of_line(cursor, [&](Cursor& copy) __attribute__((noinline)) {
    double value;
    if (const Found found = read_number(copy, value); found != Found::value) return found;
    if (!(value >= 0 && value <= INT32_MAX && value == std::floor(value))) return Found::wrong;
    return out = int32_t(value), Found::value;
  });
}

// Returns whether the value is an id or null.
template <class Cursor>
TOOLKIT_INLINE bool read_key(Cursor& cursor, IdTexts& texts, int64_t& key) {
  if (cursor.integer(key)) return true;
  return out_of_line(cursor, [&](Cursor& copy) __attribute__((noinline)) {
    const Kind kind = copy.kind();
    key = kNoKey;
    if (kind != Kind::number && kind != Kind::string) return copy.skip(), kind == Kind::null;
    // Up to 2^53, a whole double is the integer that was meant.
    double value = 0;
    if (Cursor again = copy; again.number(value) && std::abs(value) < 0x1p53 && value == std::floor(value))
      return copy = again, key = int64_t(value), true;
    std::string scratch;
    key = texts.key(copy.text(scratch));
    return bool(std::isfinite(value));
  });
}

// Appends the numbers of a list, in which they may also be grouped as points. Returns whether all are finite.
template <class Cursor>
__attribute__((noinline)) bool read_numbers(Cursor& list, Buffer<double>& out, bool allow_groups = true) {
  bool valid = true;
  Cursor cursor = list;
  cursor.items([&](Cursor& item) __attribute__((always_inline)) {
    if (item.numbers(out)) return;
    double value;
    if (allow_groups && item.kind() == Kind::array)
      valid &= out_of_line(item, [&](Cursor& copy) { return read_numbers(copy, out, false); });
    else if (read_number(item, value) == Found::value && std::isfinite(value)) out.push(value);
    else valid = false;
  });
  list = cursor;
  return valid;
}

}  // namespace toolkit::json
