// Reads JSON text one value at a time, accepting exactly what Python's json.loads does.
//
// The record reader is written against this interface, which a cursor over Python objects has too. A cursor
// stands at a value, and each reading method consumes that value. A copy can read it again later.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include "io/json/buffer.h"
#include "io/json/number.h"
#include "io/json/number_lists.h"

namespace toolkit::json {

// How deeply lists and objects may nest.
constexpr int kMaxDepth = 512;

// The number of zero bytes that must be on each side of the text, so that no read needs a bounds check.
constexpr size_t kPadding = 64;

// Integers of smaller magnitude are read as such.
constexpr int64_t kIntegerLimit = 1000000000000000000;

enum class Kind { null, boolean, number, string, array, object, other };

struct SyntaxError : std::runtime_error {
  const char* at;
  SyntaxError(const char* at, const std::string& what) : std::runtime_error(what), at(at) {}
};

[[noreturn]] void fail(const char* at, const char* what);

// The end of the value at `p`, which is checked.
const char* skip_value(const char* p, int depth);

// Checks the rest of a string from `p` and returns the position after it. Unescapes it onto `out` if given.
const char* finish_string(const char* p, std::string* out);

// The opening quote of the key whose value is at `p`.
const char* key_before(const char* p);

TOOLKIT_INLINE const char* skip_space(const char* p) {
  if (*p == ' ') ++p;
  if (__builtin_expect(uint8_t(*p) > ' ', 1)) return p;
  while (*p == ' ' || *p == '\n' || *p == '\r' || *p == '\t') p += load_word(p) == ' ' * kEachByte ? 8 : 1;
  return p;
}

// The first quote, backslash, control character or non-ASCII byte from `p`.
TOOLKIT_INLINE const char* plain_end(const char* p) {
  for (;; p += 8) {
    const uint64_t word = load_word(p);
    // XOR with 2 moves the quote to just above the control characters, so that one comparison finds both.
    const uint64_t low = (word ^ 2 * kEachByte) - 0x21 * kEachByte, backslash = (word ^ '\\' * kEachByte) - kEachByte;
    if (const uint64_t found = (low | backslash | word) & 0x80 * kEachByte) return p + __builtin_ctzll(found) / 8;
  }
}

inline auto simd_read_plain_numbers() {
  static const auto chosen = TOOLKIT_SIMD(read_plain_numbers);
  return chosen;
}

// It fits in two registers. A third member made copies of it a fifth of the reading time.
class TextCursor {
 public:
  TextCursor(const char* p, int depth) : p_(p), depth_(depth) {}
  const char* position() const { return p_; }
  int depth() const { return depth_; }
  void move_to(const char* p) { p_ = p; }

  // A value that is malformed fails when it is read.
  TOOLKIT_INLINE Kind kind() const {
    const char c = *p_;
    return c == '[' ? Kind::array : c == '{' ? Kind::object : c == '"' ? Kind::string : c == 'n' ? Kind::null
         : c == 't' || c == 'f' ? Kind::boolean : Kind::number;
  }

  TOOLKIT_INLINE void skip() { p_ = skip_value(p_, depth_); }

  // These two consume nothing if the value is of another kind.
  TOOLKIT_INLINE bool number(double& out) {
    const char* end = parse_number(p_, out);
    if (end) p_ = end;
    return end;
  }

  // Within a list, appends one or more finite numbers and stands after the last. It may decline.
  TOOLKIT_INLINE bool numbers(Buffer<double>& out) {
    const NumbersRead read = simd_read_plain_numbers()(p_, out.extend(kNumbersAtOnce));
    out.truncate(out.size() - kNumbersAtOnce + read.count);
    p_ = read.end;
    return read.count;
  }

  // It may decline an integer too, which `text` then gives.
  TOOLKIT_INLINE bool integer(int64_t& out) {
    const Digits first(p_);
    if (first.count == 0 || ((*p_ == '0') & (first.count > 1))) return false;
    const char* end = p_ + first.count;
    auto value = int64_t(first.value());
    if (first.count == 8)
      for (; is_digit(*end) && value < kIntegerLimit / 10; ++end) value = value * 10 + (*end - '0');
    if (is_digit(*end) || *end == '.' || (*end | 0x20) == 'e') return false;
    out = value, p_ = end;
    return true;
  }

  bool boolean() {
    const bool value = *p_ == 't';
    skip();
    return value;
  }

  // A string's contents, or how a number is written. The view may point into `scratch`.
  TOOLKIT_INLINE std::string_view text(std::string& scratch) {
    const char* begin = p_;
    if (*begin != '"') return skip(), std::string_view(begin, p_ - begin);
    const char* end = plain_end(++begin);
    if (*end == '"') return p_ = end + 1, std::string_view(begin, end - begin);
    scratch.assign(begin, end);
    p_ = finish_string(end, &scratch);
    return scratch;
  }

  // Calls read(cursor) for each item of an array.
  template <class Read>
  TOOLKIT_INLINE void items(Read&& read) {
    if (!open(']')) return;
    do read(*this);
    while (next(']'));
    --depth_;
  }

  // Calls read(key, cursor) for each member of an object. The key is valid until the value is read.
  template <class Read>
  TOOLKIT_INLINE void members(std::string& scratch, Read&& read) {
    if (!open('}')) return;
    do {
      if (*p_ != '"') fail(p_, "a key in double quotes was expected");
      const std::string_view key = text(scratch);
      if (*p_ != ':' && *(p_ = skip_space(p_)) != ':') fail(p_, "':' was expected");
      p_ = skip_space(p_ + 1);
      read(key, *this);
    } while (next('}'));
    --depth_;
  }

  // Appends the member whose value this is to `out`, as JSON.
  void keep(Buffer<char>& out) {
    const char* begin = key_before(p_);
    skip();
    out.append(begin, p_ - begin);
  }

  // Enters an array or an object, unless it is empty.
  TOOLKIT_INLINE bool open(char closing) {
    if (depth_ >= kMaxDepth) fail(p_, "lists and objects nest deeper than the limit of 512");
    p_ = skip_space(p_ + 1);
    if (*p_ == closing) return ++p_, false;
    return ++depth_, true;
  }

  // Moves from the end of an item to the next one, or past the closing bracket.
  TOOLKIT_INLINE bool next(char closing) {
    if (*p_ != ',') {
      p_ = skip_space(p_);
      if (*p_ == closing) return ++p_, false;
      if (*p_ != ',') fail(p_, closing == ']' ? "',' or ']' was expected" : "',' or '}' was expected");
    }
    p_ = skip_space(p_ + 1);
    return true;
  }

 private:
  const char* p_;
  int depth_;
};

}  // namespace toolkit::json
