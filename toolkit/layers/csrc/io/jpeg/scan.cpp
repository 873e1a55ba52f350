// From a JPEG's segments to the tables and the bits of its scan. The layouts are those of ITU-T T.81, annex B.
#include <algorithm>
#include <cstring>

#include "io/jpeg/jpeg.h"

namespace toolkit::jpeg {
namespace {

enum Marker {
  kBaseline = 0xc0,
  kExtended = 0xc1,
  kHuffman = 0xc4,
  kFirstRestart = 0xd0,
  kStart = 0xd8,
  kEnd = 0xd9,
  kScan = 0xda,
  kQuantisation = 0xdb,
  kRestartInterval = 0xdd,
  kFirstApplication = 0xe0,
  kLastApplication = 0xef,
  kComment = 0xfe,
};

int word(const uint8_t* p) { return p[0] << 8 | p[1]; }

// The entry of `code`, which stands for `value`. A coefficient whose own bits start with 0 is negative.
Symbol symbol_of(bool is_dc, int value, uint32_t code, int length, bool is_positive) {
  const int size = is_dc ? value : value & 15, zeros = is_dc ? 0 : value >> 4;
  if (size > (is_dc ? 11 : 10) || (size == 0 && zeros != 0 && zeros != 15)) return 0;
  const uint32_t addend = -(code << size) - (is_positive ? 0 : (1u << size) - 1);
  return addend << 16 | (value == 0 ? kEndOfBlock : zeros + 1) << 8 | (length + size);
}

// `counts` has the number of codes of each length, and their values follow it.
bool build(Huffman& table, bool is_dc, const uint8_t* counts) {
  const uint8_t* values = counts + Huffman::kLongestCode;
  std::fill(std::begin(table.quick), std::end(table.quick), 0);
  int32_t code = 0, index = 0;
  for (int length = 1; length <= Huffman::kLongestCode; ++length, code *= 2) {
    table.offsets[length] = index - code;
    table.limits[length] = code + counts[length - 1];
    if (table.limits[length] >= 1 << length) return false;
    for (; code < table.limits[length]; ++code, ++index) {
      if (is_dc && values[index] > 11) return false;
      table.values[index] = values[index];
      const int free_bits = Huffman::kQuickBits - length - 1;
      for (int sign = 0; sign < 2 && free_bits >= 0; ++sign)
        std::fill_n(table.quick + ((2 * code + sign) << free_bits), 1 << free_bits,
                    symbol_of(is_dc, values[index], code, length, sign));
    }
  }
  table.is_dc = is_dc;
  return table.is_defined = true;
}

// Each method reads the body of one kind of segment, from `p` to `end`.
struct Reader {
  Scan& scan;
  const uint8_t* frame_components = nullptr;
  const uint8_t* steps[4] = {};

  bool frame(const uint8_t* p, const uint8_t* end) {
    if (frame_components || end - p != 15 || p[0] != 8 || p[5] != 3) return false;
    scan.height = word(p + 1), scan.width = word(p + 3);
    frame_components = p + 6;
    scan.across = p[7] >> 4, scan.down = p[7] & 15;
    const bool is_common = (p[7] == 0x11 || p[7] == 0x21 || p[7] == 0x22) && p[10] == 0x11 && p[13] == 0x11;
    return is_common && scan.height && scan.width && p[6] != p[9] && p[6] != p[12] && p[9] != p[12];
  }

  bool quantisation(const uint8_t* p, const uint8_t* end) {
    for (; end - p >= 65 && *p < 4; p += 65) steps[*p] = p + 1;
    return p == end;
  }

  bool huffman(const uint8_t* p, const uint8_t* end) {
    while (end - p > Huffman::kLongestCode) {
      const int kind = *p >> 4, number = *p & 15;
      int count = 0;
      for (int length = 1; length <= Huffman::kLongestCode; ++length) count += p[length];
      const int64_t size = 1 + Huffman::kLongestCode + count;
      if (kind > 1 || number > 3 || count > 256 || size > end - p) return false;
      if (!build(scan.tables[kind][number], kind == 0, p + 1)) return false;
      p += size;
    }
    return p == end;
  }

  bool restart_interval(const uint8_t* p, const uint8_t* end) {
    if (end - p == 2) scan.part_units = word(p);
    return end - p == 2;
  }

  bool scan_header(const uint8_t* p, const uint8_t* end) {
    if (!frame_components || end - p != 10 || p[0] != 3 || p[7] != 0 || p[8] != 63 || p[9] != 0) return false;
    for (int c = 0; c < 3; ++c) {
      const uint8_t *declared = frame_components + 3 * c, *used = p + 1 + 2 * c;
      const int dc = used[1] >> 4, ac = used[1] & 15;
      if (used[0] != declared[0] || declared[2] > 3 || dc > 3 || ac > 3) return false;
      const Component& each = scan.components[c] = {steps[declared[2]], &scan.tables[0][dc], &scan.tables[1][ac]};
      if (!each.steps || !each.dc->is_defined || !each.ac->is_defined) return false;
    }
    return true;
  }

  // The rest of the file, in which 0xff is followed by a stuffed zero, by the next restart or by the end mark.
  bool coded_bits(const uint8_t* p, const uint8_t* end) {
    const int64_t units = scan.units_across() * scan.units_down();
    if (!scan.part_units) scan.part_units = units;
    scan.stream.reserve(end - p + Scan::kPadding);
    for (int marker = 0; marker != kEnd;) {
      const auto* mark = static_cast<const uint8_t*>(std::memchr(p, 0xff, end - p));
      if (!mark || mark + 1 == end) return false;
      marker = mark[1];
      scan.stream.insert(scan.stream.end(), p, mark + (marker == 0));
      if (marker && marker != kEnd && marker != kFirstRestart + int(scan.ends.size() % 8)) return false;
      if (marker) scan.ends.push_back(scan.stream.size());
      p = mark + 2;
    }
    scan.stream.resize(scan.stream.size() + Scan::kPadding);
    return int64_t(scan.ends.size()) == (units + scan.part_units - 1) / scan.part_units;
  }

  bool segment(int marker, const uint8_t* p, const uint8_t* end) {
    switch (marker) {
      case kBaseline:
      case kExtended: return frame(p, end);
      case kQuantisation: return quantisation(p, end);
      case kHuffman: return huffman(p, end);
      case kRestartInterval: return restart_interval(p, end);
      case kScan: return scan_header(p, end);
      default: return marker == kComment || (kFirstApplication <= marker && marker <= kLastApplication);
    }
  }
};

}  // namespace

Symbol Huffman::search(uint64_t bits) const {
  for (int length = 1; length <= kLongestCode; ++length)
    if (const int32_t code = int32_t(bits >> (64 - length)); code < limits[length])
      return symbol_of(is_dc, values[code + offsets[length]], code, length, bits >> (63 - length) & 1);
  return 0;
}

bool read_scan(const uint8_t* file, int64_t size, Scan& scan) {
  if (size < 2 || file[0] != 0xff || file[1] != kStart) return false;
  Reader reader{scan};
  const uint8_t *p = file + 2, *end = file + size;
  for (int marker = 0; marker != kScan;) {
    if (end - p < 4 || p[0] != 0xff) return false;
    marker = p[1];
    const int length = word(p + 2);
    if (length < 2 || length > end - p - 2 || !reader.segment(marker, p + 4, p + 2 + length)) return false;
    p += 2 + length;
  }
  return reader.coded_bits(p, end);
}

}  // namespace toolkit::jpeg
