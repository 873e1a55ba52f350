#include "io/json/number.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <string>

namespace toolkit::json {
namespace {

const char* digits_end(const char* p) {
  for (int count = 8; count == 8; p += count) count = Digits(p).count;
  return p;
}

}  // namespace

const char* number_end(const char* p) {
  if (*p == 'N') return std::memcmp(p, "NaN", 3) ? nullptr : p + 3;
  p += *p == '-';
  if (!is_digit(*p)) return std::memcmp(p, "Infinity", 8) ? nullptr : p + 8;
  p = *p == '0' ? p + 1 : digits_end(p);
  if (*p == '.' && is_digit(p[1])) p = digits_end(p + 1);
  if ((*p | 0x20) == 'e') {
    const char* exponent = p + 1 + (p[1] == '+' || p[1] == '-');
    if (is_digit(*exponent)) p = digits_end(exponent);
  }
  return p;
}

const char* parse_any_number(const char* p, double& out) {
  const char* end = number_end(p);
  if (!end) return nullptr;
  if (!is_digit(end[-1])) {
    out = *p == 'N' ? NAN : *p == '-' ? -INFINITY : INFINITY;
    return end;
  }
  // strtod's decimal point depends on the locale, so it is given digits and an exponent.
  const char* mark = std::find_if(p, end, [](char c) { return (c | 0x20) == 'e'; });
  const char* point = std::find(p, mark, '.');
  constexpr long long kBeyondAnyDouble = 1LL << 60;
  long long exponent =
      mark < end ? std::clamp(std::strtoll(mark + 1, nullptr, 10), -kBeyondAnyDouble, kBeyondAnyDouble) : 0;
  std::string text(p, point);
  if (point < mark) text.append(point + 1, mark), exponent -= mark - point - 1;
  out = std::strtod(text.append("e").append(std::to_string(exponent)).c_str(), nullptr);
  return end;
}

}  // namespace toolkit::json
