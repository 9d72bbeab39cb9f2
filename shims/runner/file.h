// Descriptors and mapped parts of files.
#pragma once

#include <sys/stat.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/mutex.h"
#include "core/storage.h"
#include "runner/signals.h"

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

// Whole pages that a file leaves out, and that its mapping has as zeros. The offset is in the mapping.
struct Gap {
  uint64_t offset, size;
};

struct FileRange {
  int fd = -1;
  uint64_t offset = 0, size = 0;
  std::optional<uint32_t> crc = {};  // if the caller has checked it
  std::vector<Gap> gaps = {};        // in order; only for a whole file

  uint64_t mapped_size() const;
};

// A private, writable mapping: a write changes a copy of the page and never the file.
StorageRef map_range(const FileRange& range);

// A mapping that can be neither read nor written.
StorageRef reserve_addresses(size_t nbytes);

// Puts zeros in place of all but the last 8 bytes of such a mapping, which a library with appended weights checks.
void detach_from_file(const Storage& mapping);

// Makes these bytes of such a mapping the process's own, so that they outlast what happens to the file.
void take_from_file(std::byte* data, size_t nbytes);

// Tells whether a part of a file was written in place, which changes or removes what a mapping of it shows. While it
// lives, reading a part that was removed gives zeros, and not SIGBUS. It is thread-safe, and survives a daemon's
// closing of all descriptors.
class FileWatch : public std::enable_shared_from_this<FileWatch> {
 public:
  FileWatch(const FileRange& range, StorageRef mapping);
  ~FileWatch();
  FileWatch(const FileWatch&) = delete;
  FileWatch& operator=(const FileWatch&) = delete;

  // The one whose mapping has this address, or null.
  static std::shared_ptr<FileWatch> covering(const void* address);
  const StorageRef& mapping() const { return mapping_; }
  bool changed() const;

 private:
  bool is_the_file(const struct stat& status) const;
  void open_again(const std::string& path) const;

  StorageRef mapping_;
  FaultRange removed_;
  std::string path_;
  mutable Mutex mutex_;
  mutable FileRange range_;
  mutable struct stat seen_{};
  mutable bool changed_ = false;
};

}  // namespace slim::runner
