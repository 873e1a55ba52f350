#include "masks/rle.h"

#include <algorithm>

namespace toolkit::masks {
namespace {

// A compressed count is a signed number in groups of five bits, lowest first. Each group is a character from
// '0' up, with 32 added if another follows. From the fourth on, a count is relative to the one two before it.
constexpr int kMore = 32, kSign = 16, kMaxGroups = 7;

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

}  // namespace

int64_t decompress(std::string_view counts, int64_t pixels, uint32_t* out) {
  int64_t n = 0, total = 0, last = 0, before_last = 0;
  uint64_t bits_seen = 0;
  for (const char *p = counts.data(), *end = p + counts.size(); p < end; ++n) {
    unsigned group = uint8_t(*p++) - unsigned('0');
    int64_t count = int64_t(group ^ kSign) - kSign;
    if (group >= kMore) {
      count = 0;
      int shift = 0;
      for (; group >= kMore; group = uint8_t(*p++) - unsigned('0'), shift += 5) {
        if (group >= 2 * kMore || p == end || shift == 5 * (kMaxGroups - 1)) return -1;
        count |= int64_t(group - kMore) << shift;
      }
      count += (int64_t(group ^ kSign) - kSign) * (int64_t(1) << shift);
    }
    count += before_last;
    bits_seen |= uint64_t(count);
    out[n] = uint32_t(count);
    total += uint32_t(count);
    before_last = n > 1 ? last : 0;
    last = uint32_t(count);
  }
  return bits_seen <= uint64_t(kMaxPixels) && total == pixels ? n : -1;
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
  int64_t total = 0, first = -1, last = 0, top = height, bottom = 0, column_start = 0;
  for (Intervals at{runs}; at.advance();) {
    if (at.begin == at.end) continue;
    // Most intervals are in the column after the one before, which saves a division.
    if (at.begin - column_start >= height) column_start += height;
    if (at.begin - column_start >= height) column_start = at.begin - at.begin % height;
    top = std::min(top, at.begin - column_start);
    bottom = std::max(bottom, at.end - column_start);
    total += at.end - at.begin;
    if (first < 0) first = at.begin;
    last = at.end - 1;
  }
  if (total == 0) return {};
  if (bottom > height) top = 0, bottom = height;  // an interval runs on into the next column
  const int64_t left = first / height, right = last / height + 1;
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
