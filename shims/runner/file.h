// Descriptors and mapped parts of files.
#pragma once

#include <sys/stat.h>

#include <string>
#include <string_view>
#include <utility>

#include "core/storage.h"

namespace slim::runner {

// Throws for a failed system call, with the text of errno.
[[noreturn]] void fail_system(std::string_view what);

class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int adopted) : fd_(adopted) {}
  Descriptor(Descriptor&& other) noexcept : fd_(other.release()) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor();

  int get() const { return fd_; }
  int release() { return std::exchange(fd_, -1); }

 private:
  int fd_ = -1;
};

struct FileRange {
  int fd = -1;
  uint64_t offset = 0, size = 0;
};

// A private, writable mapping: a write changes a copy of the page and never the file.
StorageRef map_range(const FileRange& range);

// Tells whether a file was written in place, which changes or removes what a mapping of it shows.
class FileWatch {
 public:
  explicit FileWatch(int fd);
  bool changed() const;

 private:
  Descriptor file_;
  struct stat before_{};
};

}  // namespace slim::runner
