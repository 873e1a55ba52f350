#include "io/json/cursor.h"

namespace toolkit::json {
namespace {

// The length of the UTF-8 sequence at `p`. Surrogates pass, as they do in json.loads.
int sequence_length(const char* p) {
  const auto lead = uint8_t(p[0]), second = uint8_t(p[1]);
  const int length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  bool valid = lead >= 0xc2 && lead <= 0xf4;
  for (int i = 1; i < length; ++i) valid &= (p[i] & 0xc0) == 0x80;
  if (!valid || (lead == 0xe0 && second < 0xa0) || (lead == 0xf0 && second < 0x90) || (lead == 0xf4 && second > 0x8f))
    fail(p, "the text is not UTF-8, so save the file again as UTF-8");
  return length;
}

// The value of a \uXXXX escape, or -1.
int unicode_escape(const char* p) {
  if (p[0] != '\\' || p[1] != 'u') return -1;
  int code = 0;
  for (int i = 2; i < 6; ++i) {
    const int letter = (p[i] | 0x20) - 'a';
    if (!is_digit(p[i]) && (letter < 0 || letter > 5)) return -1;
    code = 16 * code + (is_digit(p[i]) ? p[i] - '0' : 10 + letter);
  }
  return code;
}

void append_utf8(int code, std::string& out) {
  const int following = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  out += char((following ? 0xff80 >> following : 0) | code >> 6 * following);
  for (int i = following - 1; i >= 0; --i) out += char(0x80 | (code >> 6 * i & 0x3f));
}

const char* read_escape(const char* p, std::string* out) {
  constexpr std::string_view kNames = "\\/\"bfnrt", kMeanings = "\\/\"\b\f\n\r\t";
  if (const size_t which = p[1] == '\\' ? 0 : kNames.find(p[1]); which != kNames.npos) {
    if (out) *out += kMeanings[which];
    return p + 2;
  }
  int code = unicode_escape(p);
  if (code < 0) fail(p, "a backslash starts no valid escape (write \\\\ for a backslash)");
  p += 6;
  if (const int low = unicode_escape(p); code >> 10 == 0xd800 >> 10 && low >> 10 == 0xdc00 >> 10)
    code = 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff)), p += 6;
  if (out) append_utf8(code, *out);
  return p;
}

const char* skip_number(const char* start) {
  const char* end = number_end(start);
  if (!end) fail(start, "a value was expected");
  // Python refuses to convert longer integers, and would when this one is asked for as an extra field.
  constexpr int kMaxDigits = 4300;
  const char* digits = start + (*start == '-');
  if (end - digits > kMaxDigits && std::all_of(digits, end, is_digit))
    fail(start, "an integer has more than 4,300 digits. Write it as a string");
  return end;
}

const char* skip_word(const char* p, std::string_view word) {
  if (std::memcmp(p, word.data(), word.size())) fail(p, "a value was expected");
  return p + word.size();
}

}  // namespace

void fail(const char* at, const char* what) { throw SyntaxError(at, what); }

const char* finish_string(const char* p, std::string* out) {
  for (;;) {
    const char* begin = p;
    for (p = plain_end(p); uint8_t(*p) >= 0x80;) p = plain_end(p + sequence_length(p));
    if (out) out->append(begin, p - begin);
    if (*p == '"') return p + 1;
    if (*p != '\\') fail(p, "a string holds a line break or another control character");
    p = read_escape(p, out);
  }
}

const char* key_before(const char* p) {
  while (*--p != '"') {}
  // Within the key a quote follows a backslash, which the opening one cannot.
  while (*--p != '"' || p[-1] == '\\') {}
  return p;
}

const char* skip_value(const char* p, int depth) {
  TextCursor cursor(p, depth);
  switch (*p) {
    case '"':
      return finish_string(p + 1, nullptr);
    case '[':
      // Numbers that are each on their own line are never taken in bulk, so one refusal ends the asking.
      cursor.items([bulk = true](TextCursor& item) mutable {
        static const auto skip_plain_numbers = TOOLKIT_SIMD(skip_plain_numbers);
        const char* at = item.position();
        if (!is_digit(*at)) return item.skip();
        const char* reached = bulk ? skip_plain_numbers(at) : at;
        bulk = reached != at;
        item.move_to(skip_number(reached));
      });
      return cursor.position();
    case '{': {
      std::string scratch;
      cursor.members(scratch, [](std::string_view, TextCursor& value) { value.skip(); });
      return cursor.position();
    }
    case 't':
      return skip_word(p, "true");
    case 'f':
      return skip_word(p, "false");
    case 'n':
      return skip_word(p, "null");
    default:
      return skip_number(p);
  }
}

}  // namespace toolkit::json
