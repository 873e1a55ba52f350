// Decodes a scan one row of units at a time. Without AVX2 the library's own vector code is the quicker.
#include <cstring>

#include "io/jpeg/jpeg.h"

#ifdef __AVX2__
#include "io/jpeg/blocks_simd.h"
#endif

namespace toolkit::jpeg::TOOLKIT_PATH {

#ifndef __AVX2__

bool decode_scan(const Scan&, int64_t, bool, uint8_t*) { return false; }

#else

namespace {

// Where in a Block each coefficient of the zigzag order goes. All that lie beyond go to the last.
struct Zigzag {
  uint8_t places[64 + kEndOfBlock];
  constexpr Zigzag() : places() {
    int n = 0;
    for (int diagonal = 0; diagonal < 15; ++diagonal)
      for (int step = 0; step <= diagonal; ++step) {
        const int row = diagonal % 2 ? step : diagonal - step, column = diagonal - row;
        if (row < 8 && column < 8) places[n++] = uint8_t(place_of(row, column));
      }
    while (n < 64 + kEndOfBlock) places[n++] = place_of(7, 7);
  }
};
constexpr Zigzag kZigzag;

// After `refill`, all 64 `bits` are the stream's. Two coefficients take at most 52, which leaves enough for the
// next look-up, so that need not wait for the refill.
struct BitReader {
  const uint8_t* next;
  uint64_t bits = 0;
  uint32_t count = 0;  // How many of `bits` lie before `next`.

  explicit BitReader(const uint8_t* start) : next(start) { refill(); }

  void refill() {
    uint64_t bytes;
    std::memcpy(&bytes, next, 8);
    bits |= __builtin_bswap64(bytes) >> count;
    next += (63 - count) >> 3;
    count |= 56;
  }

  bool is_past(const uint8_t* end) const { return (next - end) * 8 > int64_t(count); }

  // The next coefficient's `value`, and its symbol, which is 0 for a flaw.
  template <bool Refill>
  inline __attribute__((always_inline)) Symbol read(const Huffman& table, int16_t& value) {
    Symbol symbol = table.quick[bits >> (64 - Huffman::kQuickBits)];
    if (Refill) refill();
    if (__builtin_expect(!symbol, 0) && !(symbol = table.search(bits))) return 0;
    value = int16_t((bits >> (-symbol & 63)) + (symbol >> 16));
    bits <<= symbol & 63;
    count -= symbol & 255;
    return symbol;
  }
};

// Fills a block of zeros. `mean` is the DC coefficient of the component's last block.
inline __attribute__((always_inline)) bool read_block(BitReader& reader, const Component& component,
                                                      int16_t& mean, Block& block) {
  int16_t value;
  if (!reader.read<true>(*component.dc, value)) return false;
  block.values[0] = mean = int16_t(mean + value);
  const Huffman& table = *component.ac;
  uint64_t position = 0;
  const auto place = [&](Symbol symbol) {
    position += symbol >> 8 & 255;
    block.values[kZigzag.places[position]] = value;
    return position < 63;
  };
  for (Symbol symbol;;) {
    if (!(symbol = reader.read<true>(table, value))) return false;
    if (!place(symbol)) break;
    if (!(symbol = reader.read<false>(table, value))) return false;
    if (!place(symbol)) break;
  }
  return position - 64 >= kEndOfBlock - 64;
}

// The samples of one component in the last two rows of units.
struct Plane {
  int64_t stride, rows;
  std::vector<uint8_t> samples;

  Plane(const Scan& scan, int across, int down)
      : stride(scan.units_across() * across * 8), rows(down * 16), samples(stride * rows) {}
  uint8_t* row(int64_t y) { return samples.data() + (y & (rows - 1)) * stride; }
};

class Decoder {
 public:
  explicit Decoder(const Scan& scan)
      : scan_(scan),
        planes_{{scan, scan.across, scan.down}, {scan, 1, 1}, {scan, 1, 1}},
        reader_(scan.stream.data()),
        units_left_(scan.part_units),
        blocks_(scan.units_across() * (scan.across * scan.down + 2)),
        doubled_(3 * planes_[1].stride + 2) {
    for (int c = 0; c < 3; ++c)
      for (int n = 0; n < 64; ++n) steps_[c].values[kZigzag.places[n]] = scan.components[c].steps[n];
  }

  // The coefficients of the next row of units.
  __attribute__((noinline)) bool read_units() {
    BitReader reader = reader_;
    const int luma_blocks = scan_.across * scan_.down;
    for (Block *block = blocks_.data(), *end = block + blocks_.size(); block < end; --units_left_) {
      if (!units_left_) {
        reader = BitReader(scan_.stream.data() + scan_.ends[part_++]);
        units_left_ = scan_.part_units;
        std::fill_n(means_, 3, 0);
      }
      for (int n = 1 - luma_blocks; n < 3; ++n, ++block)
        if (const int c = std::max(n, 0); !read_block(reader, scan_.components[c], means_[c], *block)) return false;
      if (reader.is_past(scan_.stream.data() + scan_.ends[part_])) return false;
    }
    reader_ = reader;
    return true;
  }

  // The samples of those coefficients, as row `number` of units.
  bool draw_units(int64_t number) {
    __m256i magnitudes = _mm256_setzero_si256();
    const int64_t units = scan_.units_across(), unit_blocks = scan_.across * scan_.down + 2;
    Block* first = blocks_.data();
    for (int c = 0; c < 3; ++c) {
      const int across = c ? 1 : scan_.across, down = c ? 1 : scan_.down;
      const int64_t stride = planes_[c].stride;
      for (int n = 0; n < across * down; ++n, ++first) {
        uint8_t* out = planes_[c].row((number * down + n / across) * 8) + n % across * 8;
        for (int64_t unit = 0; unit < units; ++unit)
          draw_block(first[unit * unit_blocks], steps_[c], out + unit * across * 8, stride, magnitudes);
      }
    }
    return is_plausible(magnitudes);
  }

  void write_row(int64_t y, bool reverse, uint8_t* out) {
    const auto convert = reverse ? convert_row<true> : convert_row<false>;
    convert(planes_[0].row(y), chroma_row(1, y), chroma_row(2, y), scan_.width, out);
  }

 private:
  // Cb or Cr for each pixel of row `y`.
  const uint8_t* chroma_row(int c, int64_t y) {
    Plane& plane = planes_[c];
    if (scan_.across == 1) return plane.row(y);
    const bool halved = scan_.down == 2;
    const int64_t near = y / scan_.down;
    const int64_t far = halved ? std::clamp<int64_t>(near + (y % 2 ? 1 : -1), 0, (scan_.height - 1) / 2) : near;
    uint16_t *pairs = doubled_.data() + (c - 1) * plane.stride, *sums = doubled_.data() + 2 * plane.stride;
    double_row(plane.row(near), plane.row(far), (scan_.width + 1) / 2, halved, sums, pairs);
    return reinterpret_cast<const uint8_t*>(pairs);
  }

  const Scan& scan_;
  Block steps_[3];
  Plane planes_[3];
  BitReader reader_;
  int64_t part_ = 0, units_left_;
  int16_t means_[3] = {};
  std::vector<Block> blocks_;
  std::vector<uint16_t> doubled_;
};

}  // namespace

bool decode_scan(const Scan& scan, int64_t rows, bool reverse, uint8_t* pixels) {
  if (scan.width < kLeastWidth) return false;
  Decoder decoder(scan);
  for (int64_t number = 0, y = 0; y < rows; ++number) {
    if (!decoder.read_units() || !decoder.draw_units(number)) return false;
    // With halved rows of colour, a unit's last row needs the unit below.
    const int64_t ready = number + 1 == scan.units_down() ? rows : (number + 1) * 8 * scan.down - (scan.down - 1);
    for (; y < std::min(ready, rows); ++y) decoder.write_row(y, reverse, pixels + y * 3 * scan.width);
  }
  return true;
}

#endif

}  // namespace toolkit::jpeg::TOOLKIT_PATH
