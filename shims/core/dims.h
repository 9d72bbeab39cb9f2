// A list of sizes or strides that needs no allocation at ordinary ranks.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "core/error.h"

namespace slim {

using IntSpan = std::span<const int64_t>;
inline constexpr int64_t kMaxRank = 64;

class Dims {
 public:
  static constexpr size_t kInline = 6;

  Dims() = default;
  explicit Dims(size_t count, int64_t value = 0) {
    set_size(count);
    std::fill_n(data(), count, value);
  }
  [[gnu::always_inline]] Dims(IntSpan values) : size_(values.size()) {
    if (size_ > kInline) [[unlikely]] {
      spill(values);
      return;
    }
#pragma GCC unroll 6
    for (size_t i = 0; i < kInline; ++i) {  // where a plain copy would call memmove
      inline_[i] = i < values.size() ? values[i] : 0;
    }
  }
  Dims(std::initializer_list<int64_t> values) : Dims(IntSpan(values.begin(), values.size())) {}
  [[gnu::always_inline]] Dims(const Dims& other) : inline_(other.inline_), size_(other.size_) {
    if (other.heap_) [[unlikely]] {
      spill({other.data(), size_});
    }
  }
  struct Unspilled {};  // the caller has checked that `other` is not spilled()
  Dims(const Dims& other, Unspilled /*tag*/) noexcept : inline_(other.inline_), size_(other.size_) {}
  Dims(Dims&& other) noexcept { *this = std::move(other); }
  Dims& operator=(const Dims& other) { return *this = Dims(other); }
  Dims& operator=(Dims&& other) noexcept {
    inline_ = other.inline_;
    heap_ = std::move(other.heap_);
    size_ = std::exchange(other.size_, 0);
    return *this;
  }
  ~Dims() = default;

  size_t size() const { return size_; }
  bool spilled() const { return __builtin_expect(heap_ != nullptr, 0); }
  bool empty() const { return size_ == 0; }
  int64_t* data() { return heap_ ? heap_->data() : inline_.data(); }
  const int64_t* data() const { return heap_ ? heap_->data() : inline_.data(); }
  int64_t* begin() { return data(); }
  int64_t* end() { return data() + size_; }
  const int64_t* begin() const { return data(); }
  const int64_t* end() const { return data() + size_; }
  int64_t& operator[](size_t i) { return data()[i]; }
  int64_t operator[](size_t i) const { return data()[i]; }
  int64_t& back() { return data()[size_ - 1]; }
  int64_t back() const { return data()[size_ - 1]; }
  bool operator==(const Dims& other) const { return std::ranges::equal(*this, other); }

  void push_back(int64_t value) {
    set_size(size_ + 1);
    back() = value;
  }
  void insert(size_t position, int64_t value) {
    push_back(value);
    std::rotate(begin() + position, end() - 1, end());
  }
  void erase(size_t position) {
    std::rotate(begin() + position, begin() + position + 1, end());
    --size_;
  }

 private:
  static void check_rank(size_t count) {
    require(count <= kMaxRank, "rank ", count, " is above the limit of ", kMaxRank);
  }

  // Moves to the heap, with these values.
  [[gnu::cold, gnu::noinline]] void spill(IntSpan values) {
    check_rank(values.size());
    heap_ = std::make_unique<std::array<int64_t, kMaxRank>>();
    std::ranges::copy(values, heap_->begin());
  }

  void set_size(size_t count) {
    if (count > kInline) [[unlikely]] {
      check_rank(count);
      if (!heap_) {
        spill(inline_);
      }
    }
    size_ = count;
  }

  std::array<int64_t, kInline> inline_{};
  std::unique_ptr<std::array<int64_t, kMaxRank>> heap_;
  size_t size_ = 0;
};

inline std::string to_text(const Dims& dims) { return to_text(IntSpan(dims)); }

}  // namespace slim
