#include "runner/file.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstring>
#include <system_error>

#include "core/error.h"
#include "core/pages.h"
#include "runner/crc32.h"

namespace slim::runner {
namespace {

struct stat status_of(int fd) {
  struct stat status{};
  if (fstat(fd, &status) != 0) {
    fail_system("cannot read the model's file");
  }
  return status;
}

// The position of a watch's descriptor, by which it is told from a later one of the same number and file.
constexpr off_t kMark = 0x51173;

constinit Mutex watches_mutex;

std::vector<FileWatch*>& watches() {
  static auto* const all = new std::vector<FileWatch*>;  // a model can outlive static destructors
  return *all;
}

struct Mapping {
  void* address = MAP_FAILED;
  size_t size = 0;
  ~Mapping() {
    if (address != MAP_FAILED) {
      munmap(address, size);
    }
  }
};

// Of `nbytes` after the first `skip`. With no file it is anonymous.
StorageRef map(size_t skip, size_t nbytes, int protection, int fd, off_t offset) {
  auto mapping = std::make_unique<Mapping>();
  mapping->size = std::max<size_t>(skip + nbytes, 1);
  mapping->address =
      mmap(nullptr, mapping->size, protection, MAP_PRIVATE | MAP_NORESERVE | (fd < 0 ? MAP_ANONYMOUS : 0), fd, offset);
  if (mapping->address == MAP_FAILED) {
    fail_system(fd < 0 ? "cannot reserve addresses" : "cannot map the model's file");
  }
  StorageRef storage = Storage::wrap(static_cast<std::byte*>(mapping->address) + skip, nbytes, kCpu);
  storage->set_release([](void* kept) { delete static_cast<Mapping*>(kept); }, mapping.release());
  return storage;
}

// Maps zeros at each gap, and after it the rest of the file.
void open_gaps(const FileRange& range, std::byte* start) {
  constexpr int kFlags = MAP_FIXED | MAP_PRIVATE | MAP_NORESERVE;
  const uint64_t whole = range.mapped_size();
  uint64_t end = 0;
  uint64_t left_out = 0;
  for (const Gap& gap : range.gaps) {
    if (gap.offset < end || gap.offset > whole || gap.size > whole - gap.offset) {
      fail(ErrorKind::Format, "a gap in the model's file is out of order, or beyond its end");
    }
    if ((gap.offset | gap.size) % page_size() != 0) {
      fail(ErrorKind::Unsupported, "it was unpacked where pages are smaller; unpack it again here");
    }
    end = gap.offset + gap.size;
    left_out += gap.size;
    if (mmap(start + gap.offset, gap.size, PROT_READ | PROT_WRITE, kFlags | MAP_ANONYMOUS, -1, 0) == MAP_FAILED ||
        (end < whole && mmap(start + end, whole - end, PROT_READ | PROT_WRITE, kFlags, range.fd,
                             static_cast<off_t>(end - left_out)) == MAP_FAILED)) {
      fail_system("cannot map the model's file");
    }
  }
}

}  // namespace

void fail_system(std::string_view what) {
  const int code = errno;
  fail(code == ENOMEM ? ErrorKind::OutOfMemory : ErrorKind::Run, what, ": ", std::generic_category().message(code));
}

Descriptor::~Descriptor() {
  if (fd_ >= 0) {
    close(fd_);
  }
}

uint64_t FileRange::mapped_size() const {
  uint64_t total = size;
  for (const Gap& gap : gaps) {
    if (__builtin_add_overflow(total, gap.size, &total)) {
      fail(ErrorKind::Format, "the gaps in the model's file are too large");
    }
  }
  return total;
}

StorageRef map_range(const FileRange& range) {
  const auto available = static_cast<uint64_t>(status_of(range.fd).st_size);
  if (range.offset > available || range.size > available - range.offset) {
    fail(ErrorKind::Format, "the file is truncated: it has ", available, " bytes, but ", range.size,
         " are expected at offset ", range.offset);
  }
  const size_t skip = range.offset % page_size();
  StorageRef storage =
      map(skip, range.mapped_size(), PROT_READ | PROT_WRITE, range.fd, static_cast<off_t>(range.offset - skip));
  open_gaps(range, storage->data() - skip);
  return storage;
}

StorageRef reserve_addresses(size_t nbytes) { return map(0, nbytes, PROT_NONE, -1, 0); }

void detach_from_file(const Storage& mapping) {
  std::array<std::byte, 8> tail{};
  const size_t count = std::min(tail.size(), mapping.nbytes());
  std::byte* end = mapping.data() + mapping.nbytes();
  memcpy(tail.data(), end - count, count);
  std::byte* start = mapping.data() - reinterpret_cast<uintptr_t>(mapping.data()) % page_size();
  if (mmap(start, end - start, PROT_READ | PROT_WRITE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1,
           0) == MAP_FAILED) {
    fail_system("cannot let go of the model's file");
  }
  memcpy(end - count, tail.data(), count);
}

void take_from_file(std::byte* data, size_t nbytes) {
  std::byte* start = data - reinterpret_cast<uintptr_t>(data) % page_size();
  Mapping own;
  own.size = round_up<size_t>(data + nbytes - start, page_size());
  own.address = mmap(nullptr, own.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (own.address == MAP_FAILED || mremap(memcpy(own.address, start, own.size), own.size, own.size,
                                          MREMAP_MAYMOVE | MREMAP_FIXED, start) == MAP_FAILED) {
    fail_system("cannot copy a weight out of the model's file");
  }
  own.address = MAP_FAILED;
}

FileWatch::FileWatch(const FileRange& range, StorageRef mapping)
    : mapping_(std::move(mapping)),
      removed_(SIGBUS, {mapping_->data(), mapping_->nbytes()}),
      path_(PATH_MAX, 0),
      range_(range),
      seen_(status_of(range.fd)) {
  const std::string link = concat("/proc/self/fd/", range.fd);
  path_.resize(std::max<ssize_t>(readlink(link.c_str(), path_.data(), path_.size()), 0));
  range_.crc = range.crc ? *range.crc : crc32_of(range);
  const std::scoped_lock lock(watches_mutex);
  watches().reserve(watches().size() + 1);
  open_again(link);
  if (range_.fd < 0) {
    fail_system("cannot keep the model's file open");
  }
  watches().push_back(this);
}

std::shared_ptr<FileWatch> FileWatch::covering(const void* address) {
  const std::scoped_lock lock(watches_mutex);
  const auto found = std::ranges::find_if(watches(), [&](const FileWatch* each) {
    return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(each->mapping_->data()) <
           each->mapping_->nbytes();
  });
  return found != watches().end() ? (*found)->weak_from_this().lock() : nullptr;
}

FileWatch::~FileWatch() {
  {
    const std::scoped_lock lock(watches_mutex);
    std::erase(watches(), this);
  }
  if (struct stat now{}; fstat(range_.fd, &now) == 0 && is_the_file(now) && lseek(range_.fd, 0, SEEK_CUR) == kMark) {
    close(range_.fd);
  }
}

bool FileWatch::is_the_file(const struct stat& status) const {
  return status.st_dev == seen_.st_dev && status.st_ino == seen_.st_ino;
}

void FileWatch::open_again(const std::string& path) const {
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat now{};
  const bool found = fstat(file.get(), &now) == 0 && is_the_file(now) && lseek(file.get(), kMark, SEEK_SET) == kMark;
  range_.fd = found ? file.release() : -1;
}

bool FileWatch::changed() const {
  const std::scoped_lock lock(mutex_);
  struct stat now{};
  if (range_.fd >= 0 && (fstat(range_.fd, &now) != 0 || !is_the_file(now))) [[unlikely]] {
    open_again(path_);
    fstat(range_.fd, &now);
  }
  const bool touched = now.st_size != seen_.st_size || now.st_mtim.tv_sec != seen_.st_mtim.tv_sec ||
                       now.st_mtim.tv_nsec != seen_.st_mtim.tv_nsec;
  if (range_.fd >= 0 && touched && !changed_) [[unlikely]] {
    changed_ = now.st_size != seen_.st_size || crc32_of(range_) != range_.crc;
    seen_ = now;
  }
  return changed_ || removed_.was_hit();
}

}  // namespace slim::runner
