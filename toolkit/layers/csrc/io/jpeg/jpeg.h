// The common kind of JPEG: one sequential scan of Y, Cb and Cr in 8 bits, as 4:4:4, 4:2:2 or 4:2:0.
// The pixels are libjpeg's to the bit. Any other kind, and any flaw, is left to that library.
#pragma once

#include <cstdint>
#include <vector>

#include "common/simd.h"

namespace toolkit::jpeg {

// What a Huffman code and the first bit after it say about the next coefficient:
//   bits 0 to 7    the length of the code and the coefficient's own bits together
//   bits 8 to 15   how many places further in the block the coefficient lies, or kEndOfBlock
//   bits 16 to 31  what to add to all those bits, taken as a number, to get its value
// So most coefficients cost one look-up and no branch. 0 stands for no entry.
using Symbol = uint32_t;
constexpr int kEndOfBlock = 128;

struct Huffman {
  static constexpr int kQuickBits = 11, kLongestCode = 16;

  // By the next kQuickBits of the stream.
  Symbol quick[1 << kQuickBits];
  // For each length: one past its last code, and where its codes stand in `values`.
  int32_t limits[kLongestCode + 1], offsets[kLongestCode + 1];
  uint8_t values[256];
  bool is_dc, is_defined = false;

  // For the codes that `quick` lacks. The stream starts at the highest of `bits`.
  Symbol search(uint64_t bits) const;
};

struct Component {
  const uint8_t* steps;  // The 64 steps of quantisation, in zigzag order.
  const Huffman *dc, *ac;
};

// A unit is the blocks of Y and the one each of Cb and Cr that cover the same pixels.
struct Scan {
  // The bytes that follow `stream`: more than a decoder can read for one unit.
  static constexpr int64_t kPadding = 2048;

  int64_t height = 0, width = 0;
  int across = 0, down = 0;  // The blocks of Y in a unit.
  Component components[3];
  Huffman tables[2][4];  // DC and AC.
  // The coded bits without markers and stuffing. Part n has `part_units` units and ends at byte `ends[n]`.
  std::vector<uint8_t> stream;
  std::vector<int64_t> ends;
  int64_t part_units = 0;

  int64_t units_across() const { return (width + 8 * across - 1) / (8 * across); }
  int64_t units_down() const { return (height + 8 * down - 1) / (8 * down); }
};

// False if the file is not of the common kind. The colour space is for the caller to check.
bool read_scan(const uint8_t* file, int64_t size, Scan& scan);

// A part of the reduced image, which is not empty.
struct Window {
  int64_t top, bottom, left, right;
};

TOOLKIT_SIMD_DECLARE(
    // Writes a `window` of the image, at a `reduction` of 1, 2 or 4, as RGB or, if `reverse`, as BGR.
    // Pixels beside the window may be written too. False if the library has to.
    bool decode_scan(const Scan& scan, int reduction, Window window, bool reverse, uint8_t* pixels);)

}  // namespace toolkit::jpeg
