// A growing array of plain values. Unlike std::vector it never holds two copies of itself while it grows.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <utility>

namespace toolkit::json {

// Resizes a block of `*capacity` bytes to at least `wanted`, and updates `*capacity`. 0 frees it.
void* reallocate(void* block, size_t* capacity, size_t wanted);

// Faults in fresh memory with one call, which is cheaper than a fault for each page.
void prepare_to_write(void* begin, size_t size);

template <class T>
class Buffer {
 public:
  using value_type = T;

  Buffer() = default;
  Buffer(Buffer&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)),
        size_(std::exchange(other.size_, 0)),
        bytes_(std::exchange(other.bytes_, 0)) {}
  ~Buffer() { reallocate(data_, &bytes_, 0); }

  T* data() const { return data_; }
  size_t size() const { return size_; }
  T& operator[](size_t i) const { return data_[i]; }

  // Adds `count` values, unset, and returns the first.
  T* extend(size_t count) {
    const size_t needed = (size_ + count) * sizeof(T);
    if (needed > bytes_) data_ = static_cast<T*>(reallocate(data_, &bytes_, std::max(needed, bytes_ + bytes_ / 2)));
    size_ += count;
    return data_ + size_ - count;
  }
  void push(T value) { *extend(1) = value; }
  void append(const T* values, size_t count) {
    if (count) std::memcpy(extend(count), values, count * sizeof(T));
  }
  void append(const Buffer& other) {
    prepare_to_write(extend(other.size_), other.size_ * sizeof(T));
    std::copy_n(other.data_, other.size_, data_ + size_ - other.size_);
  }
  void truncate(size_t size) { size_ = size; }
  void shrink_to_fit() { data_ = static_cast<T*>(reallocate(data_, &bytes_, size_ * sizeof(T))); }

 private:
  T* data_ = nullptr;
  size_t size_ = 0, bytes_ = 0;
};

}  // namespace toolkit::json
