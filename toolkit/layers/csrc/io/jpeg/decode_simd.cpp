// Decodes a scan one row of units at a time. Without AVX2 the library's own vector code is the quicker.
#include <algorithm>
#include <cstring>

#include "io/jpeg/jpeg.h"

#ifdef __AVX2__
#include "io/jpeg/blocks_simd.h"
#endif

namespace toolkit::jpeg::TOOLKIT_PATH {

#ifndef __AVX2__

bool decode_scan(const Scan&, int, Window, bool, uint8_t*) { return false; }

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

// The samples of one component in the last two rows of units. A block has `size` of them a side.
struct Plane {
  int across, down, size;
  int64_t stride;
  std::vector<uint8_t> samples;

  Plane(const Scan& scan, int across, int down, int size)
      : across(across), down(down), size(size), stride(scan.units_across() * across * size),
        samples(stride * 2 * down * size) {}
  uint8_t* row(int64_t y) { return samples.data() + (y & (2 * down * size - 1)) * stride; }
};

// Draws every `step`-th block from `first` on, `count` in all, each `pitch` bytes further in `out`.
template <int Size>
bool draw_blocks(Block* first, int64_t count, int64_t step, const Block& steps, uint8_t* out, int64_t pitch,
                 int64_t stride) {
  __m256i magnitudes = _mm256_setzero_si256();
  for (int64_t n = 0; n < count; ++n)
    draw_block<Size>(first[n * step], steps, out + n * pitch, stride, magnitudes);
  return is_plausible(magnitudes);
}

class Decoder {
 public:
  // In a reduced 4:2:0 image, Cb and Cr are reduced half as far and need no doubling.
  Decoder(const Scan& scan, int reduction)
      : scan_(scan),
        width_((scan.width + reduction - 1) / reduction),
        chroma_size_(std::min(8, 8 / reduction * scan.down)),
        planes_{{scan, scan.across, scan.down, 8 / reduction},
                {scan, 1, 1, chroma_size_},
                {scan, 1, 1, chroma_size_}},
        reader_(scan.stream.data()),
        units_left_(scan.part_units),
        blocks_(scan.units_across() * (scan.across * scan.down + 2)),
        doubled_(3 * planes_[1].stride + 2) {
    for (int c = 0; c < 3; ++c)
      for (int n = 0; n < 64; ++n) steps_[c].values[kZigzag.places[n]] = scan.components[c].steps[n];
  }

  // Jumps to the last row of units, up to row `number`, with which a part begins. Returns that row.
  int64_t skip_to(int64_t number) {
    while (number * scan_.units_across() % scan_.part_units) --number;
    part_ = number * scan_.units_across() / scan_.part_units;
    if (part_) reader_ = BitReader(scan_.stream.data() + scan_.ends[part_ - 1]);
    return number;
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
      for (int n = 1 - luma_blocks; n < 3; ++n, ++block) {
        const int c = std::max(n, 0);
        if (!read_block(reader, scan_.components[c], means_[c], *block)) return false;
      }
      if (reader.is_past(scan_.stream.data() + scan_.ends[part_])) return false;
    }
    reader_ = reader;
    return true;
  }

  // The samples of those coefficients from unit `begin` to `end`, as row `number`. The others are dropped.
  bool draw_units(int64_t number, int64_t begin, int64_t end) {
    const int64_t units = end - begin, unit_blocks = scan_.across * scan_.down + 2;
    Block* first = blocks_.data() + begin * unit_blocks;
    std::fill(blocks_.data(), first, Block{});
    std::fill(blocks_.begin() + end * unit_blocks, blocks_.end(), Block{});
    for (int c = 0; c < 3; ++c) {
      Plane& plane = planes_[c];
      const int size = plane.size, across = plane.across;
      const auto draw = size == 8 ? draw_blocks<8> : size == 4 ? draw_blocks<4> : draw_blocks<2>;
      for (int n = 0; n < across * plane.down; ++n, ++first) {
        uint8_t* out = plane.row((number * plane.down + n / across) * size) + (begin * across + n % across) * size;
        if (!draw(first, units, unit_blocks, steps_[c], out, across * size, plane.stride)) return false;
      }
    }
    return true;
  }

  // How many rows can be written after `count` rows of units. Doubling rows needs the unit below.
  int64_t rows_after(int64_t count) const {
    const int64_t unit_rows = planes_[0].down * planes_[0].size;
    return count * unit_rows - (chroma_size_ < unit_rows && count < scan_.units_down());
  }

  void write_row(int64_t y, int64_t left, int64_t count, bool reverse, uint8_t* out) {
    const auto convert = reverse ? convert_row<true> : convert_row<false>;
    convert(planes_[0].row(y) + left, chroma_row(1, y) + left, chroma_row(2, y) + left, count, out + 3 * left);
  }

 private:
  // Cb or Cr for each pixel of row `y`.
  const uint8_t* chroma_row(int c, int64_t y) {
    Plane& plane = planes_[c];
    if (plane.stride == planes_[0].stride) return plane.row(y);
    const bool halved = scan_.down == 2;
    const int64_t near = y / scan_.down;
    const int64_t far = halved ? std::clamp<int64_t>(near + (y % 2 ? 1 : -1), 0, (scan_.height - 1) / 2) : near;
    uint16_t *pairs = doubled_.data() + (c - 1) * plane.stride, *sums = doubled_.data() + 2 * plane.stride;
    double_row(plane.row(near), plane.row(far), (width_ + 1) / 2, halved, sums, pairs);
    return reinterpret_cast<const uint8_t*>(pairs);
  }

  const Scan& scan_;
  int64_t width_;
  int chroma_size_;
  Block steps_[3];
  Plane planes_[3];
  BitReader reader_;
  int64_t part_ = 0, units_left_;
  int16_t means_[3] = {};
  std::vector<Block> blocks_;
  std::vector<uint16_t> doubled_;
};

}  // namespace

bool decode_scan(const Scan& scan, int reduction, Window window, bool reverse, uint8_t* pixels) {
  const int64_t width = (scan.width + reduction - 1) / reduction;
  if (width < kLeastWidth) return false;
  Decoder decoder(scan, reduction);
  // A pixel's colour can depend on the unit next to it.
  const int64_t unit_width = scan.across * 8 / reduction, unit_height = scan.down * 8 / reduction;
  const int64_t first = std::max<int64_t>(window.top - 1, 0) / unit_height;
  const int64_t begin = std::max<int64_t>(window.left - 1, 0) / unit_width;
  const int64_t end = std::min(window.right / unit_width + 1, scan.units_across());
  const int64_t count = std::max(window.right - window.left, kLeastWidth);
  const int64_t left = std::min(window.left, width - count);
  for (int64_t number = decoder.skip_to(first), y = window.top; y < window.bottom; ++number) {
    if (!decoder.read_units() || !decoder.draw_units(number, begin, number < first ? begin : end)) return false;
    for (; y < std::min(decoder.rows_after(number + 1), window.bottom); ++y)
      decoder.write_row(y, left, count, reverse, pixels + y * 3 * width);
  }
  return true;
}

#endif

}  // namespace toolkit::jpeg::TOOLKIT_PATH
