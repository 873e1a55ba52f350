// Decimal text to the nearest double, eight digits at a time. The text is followed by readable padding.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>

#define TOOLKIT_INLINE inline __attribute__((always_inline))

namespace toolkit::json {

constexpr uint64_t kEachByte = 0x0101010101010101;

TOOLKIT_INLINE uint64_t load_word(const char* p) {
  uint64_t word;
  std::memcpy(&word, p, 8);
  return word;
}

TOOLKIT_INLINE bool is_digit(char c) { return uint8_t(c - '0') < 10; }

// Up to eight leading digits at some position.
struct Digits {
  uint64_t word;
  int count;

  TOOLKIT_INLINE explicit Digits(const char* p) : word(load_word(p) ^ '0' * kEachByte) {
    const uint64_t others = ((word + 0x76 * kEachByte) | word) & 0x80 * kEachByte;
    count = others ? __builtin_ctzll(others) / 8 : 8;
  }

  TOOLKIT_INLINE uint64_t value() const {
    const int half_shift = 32 - 4 * count;  // in two steps, since no digits is a shift by 64
    uint64_t v = word << half_shift << half_shift;
    v = (v * (1 + (10 << 8)) >> 8) & 0x00ff00ff00ff00ff;
    v = (v * (1 + (100 << 16)) >> 16) & 0x0000ffff0000ffff;
    return v * (1 + (uint64_t(10000) << 32)) >> 32;
  }
};

// 1 / 10^k is at or a little over mantissa * 2^exponent, with the mantissa's top bit set.
struct Reciprocal {
  uint64_t mantissa;
  int64_t exponent;
};

constexpr int kMostDecimals = 23;

inline constexpr auto kReciprocals = [] {
  std::array<Reciprocal, kMostDecimals + 1> table{{{uint64_t(1) << 63, -63}}};
  uint64_t power_of_five = 1;
  for (int k = 1; k <= kMostDecimals; ++k) {
    power_of_five *= 5;
    const int shift = 127 - __builtin_clzll(power_of_five);
    table[k] = {uint64_t((static_cast<unsigned __int128>(1) << shift) / power_of_five), -shift - k};
  }
  return table;
}();

inline constexpr uint64_t kPowersOfTen[] = {1, 10, 100, 1000, 10000, 100000, 1000000, 10000000, 100000000};

// Rounds digits / 10^decimals. Fails if that is too near a tie to tell.
TOOLKIT_INLINE bool scale_down(uint64_t digits, int decimals, double& out) {
  const int zeros = __builtin_clzll(digits | 1);
  const Reciprocal& reciprocal = kReciprocals[decimals];
  // The exact product is less than 2 above `high`, whose top bit is bit 63 or bit 62.
  const auto high = uint64_t(static_cast<unsigned __int128>(digits << zeros) * reciprocal.mantissa >> 64);
  const int spare = 10 + int(high >> 63);
  const uint64_t half = uint64_t(1) << (spare - 1);
  if (((high - half + 1) & (2 * half - 1)) <= 1) return false;
  const uint64_t mantissa = ((high >> (spare - 1)) + 1) >> 1;
  // The mantissa's leading bit, and any carry out of it, add to the exponent's field.
  const auto exponent = uint64_t(reciprocal.exponent + 64 + spare - zeros + 1074);
  const uint64_t bits = ((exponent << 52) + mantissa) & -uint64_t(digits != 0);
  std::memcpy(&out, &bits, 8);
  return true;
}

// The end of the number at `p` as Python's json module reads it, NaN and Infinity included. Null if there is none.
const char* number_end(const char* p);

// The same, also giving the value. It handles every form, slowly.
const char* parse_any_number(const char* p, double& out);

TOOLKIT_INLINE const char* parse_number(const char* start, double& out) {
  const bool negative = *start == '-';
  const char* p = start;
  if (__builtin_expect(negative, 0)) ++p;
  const Digits whole(p);
  if (whole.count == 0 || whole.count == 8 || ((*p == '0') & (whole.count > 1))) return parse_any_number(start, out);
  uint64_t digits = whole.value();
  p += whole.count;
  double value;
  if (*p == '.') {
    const int leading = digits ? whole.count : 0;
    const Digits first(++p);
    int decimals = first.count;
    digits = digits * kPowersOfTen[first.count] + first.value();
    if (first.count == 8) {
      // Floats are printed with about 16 decimals, so a branch on which side they fall would be mispredicted.
      const Digits second(p + 8);
      Digits third(p + 16);
      third.count &= -(second.count >> 3);
      const bool fits = (leading + 8 + second.count + third.count <= 19) | (digits < 1000000 && third.count <= 5);
      if (!fits) return parse_any_number(start, out);
      digits = (digits * kPowersOfTen[second.count] + second.value()) * kPowersOfTen[third.count] + third.value();
      decimals += second.count + third.count;
    }
    p += decimals;
    if (decimals == 0 || !scale_down(digits, decimals, value)) return parse_any_number(start, out);
    out = negative ? -value : value;
  } else {
    out = double(negative ? -int64_t(digits) : int64_t(digits));
  }
  return (*p | 0x20) == 'e' ? parse_any_number(start, out) : p;
}

}  // namespace toolkit::json
