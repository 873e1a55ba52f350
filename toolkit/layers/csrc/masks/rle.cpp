#include "masks/rle.h"

#include <algorithm>

#include "masks/rle_simd.h"

namespace toolkit::masks {
namespace {

// Steps through the foreground of a mask as [begin, end) positions.
struct Intervals {
  RunsView runs;
  size_t next = 0;
  int64_t begin = 0, end = 0;

  bool advance() {
    if (next + 1 >= runs.size) return false;
    begin = end + runs[next];
    end = begin + runs[next + 1];
    next += 2;
    return true;
  }
};

// Reads the numbers that start before `limit`, as they are written. Returns whether all are well-formed.
bool read_numbers(Position& at, const char* limit, const char* end) {
  auto [p, out] = at;
  while (p < limit) {
    int64_t number = 0;
    int shift = 0;
    unsigned group;
    for (; (group = uint8_t(*p++) - unsigned('0')) >= kMore; shift += 5) {
      if (group >= 2 * kMore || p == end || shift == 5 * (kMaxGroups - 1)) return false;
      number |= int64_t(group - kMore) << shift;
    }
    number += (int64_t(group ^ kSign) - kSign) * (int64_t(1) << shift);
    if (number != int32_t(number)) return false;
    *out++ = uint32_t(number);
  }
  at = {p, out};
  return true;
}

}  // namespace

int64_t decompress(std::string_view counts, int64_t pixels, uint32_t* out) {
  static const auto read_short_numbers = TOOLKIT_SIMD(read_short_numbers);
  const char* end = counts.data() + counts.size();
  Position at{counts.data(), out};
  for (std::ptrdiff_t stretch = 2; at.text < end;) {
    if (!read_numbers(at, at.text + std::min(stretch, end - at.text), end)) return -1;
    if (at.text == end) break;
    const char* before = at.text;
    at = read_short_numbers(at, end);
    stretch = at.text == before ? 4 * stretch : 12;  // ask less often while it reads nothing
  }

  const int64_t n = at.out - out;
  if (n == 0) return pixels == 0 ? 0 : -1;
  // The first run that leaves the range, either way, sets the top bit.
  uint32_t foreground = 0, background = 0, bits_seen = out[0];
  int64_t total = out[0], i = 1;
  for (; i + 1 < n; i += 2) {
    out[i] = foreground += out[i], out[i + 1] = background += out[i + 1];
    bits_seen |= foreground | background, total += int64_t(foreground) + background;
  }
  if (i < n) out[i] = foreground += out[i], bits_seen |= foreground, total += foreground;
  return bits_seen <= kMaxPixels && total == pixels ? n : -1;
}

bool decompress(std::string_view counts, int64_t pixels, Runs& out) {
  out.resize(counts.size());
  const int64_t n = decompress(counts, pixels, out.data());
  out.resize(std::max<int64_t>(n, 0));
  return n >= 0;
}

void compress(RunsView runs, std::string& out) {
  const size_t start = out.size();
  out.resize(start + kMaxGroups * runs.size);
  char* p = out.data() + start;
  for (size_t i = 0; i < runs.size; ++i) {
    int64_t rest = int64_t(runs[i]) - (i > 2 ? runs[i - 2] : 0);
    for (; rest < -kSign || rest >= kSign; rest >>= 5) *p++ = char('0' + kMore + (rest & 31));
    *p++ = char('0' + (rest & 31));
  }
  out.resize(p - out.data());
}

int64_t area(RunsView runs) {
  int64_t total = 0;
  for (size_t i = 1; i < runs.size; i += 2) total += runs[i];
  return total;
}

Extent extent(RunsView runs, int64_t height) {
  if (height == 0) return {};
  auto [total, first, last, top, bottom] = TOOLKIT_SIMD(foreground_span)(runs.data, runs.size / 2, int32_t(height));
  if (total == 0) return {};
  if (bottom > height) top = 0, bottom = int32_t(height);  // an interval runs on into the next column
  const int64_t left = first / height, right = (last - 1) / height + 1;
  return {total, {double(left), double(top), double(right - left), double(bottom - top)}};
}

int64_t intersection_area(RunsView a, RunsView b) {
  int64_t total = 0;
  Intervals p{a}, q{b};
  for (bool more = p.advance() && q.advance(); more; more = p.end < q.end ? p.advance() : q.advance())
    total += std::max<int64_t>(0, std::min(p.end, q.end) - std::max(p.begin, q.begin));
  return total;
}

void merge(RunsView a, RunsView b, bool intersect, Runs& out) {
  RunWriter writer(out);
  Intervals p{a}, q{b};
  bool more_p = p.advance(), more_q = q.advance();
  if (intersect) {
    for (bool more = more_p && more_q; more; more = p.end < q.end ? p.advance() : q.advance())
      writer.add(std::max(p.begin, q.begin), std::min(p.end, q.end));
  } else {
    while (more_p || more_q) {
      const bool from_p = more_p && (!more_q || p.begin < q.begin);
      Intervals& earlier = from_p ? p : q;
      writer.add(earlier.begin, earlier.end);
      (from_p ? more_p : more_q) = earlier.advance();
    }
  }
  int64_t pixels = 0;
  for (size_t i = 0; i < a.size; ++i) pixels += a[i];
  writer.finish(pixels);
}

}  // namespace toolkit::masks
