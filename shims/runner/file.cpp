#include "runner/file.h"

#include <fcntl.h>

#include <cerrno>
#include <system_error>

#include "core/error.h"
#include "core/pages.h"

namespace slim::runner {
namespace {

struct stat status_of(int fd) {
  struct stat status{};
  if (fstat(fd, &status) != 0) {
    fail_system("cannot read the model's file");
  }
  return status;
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

StorageRef map_range(const FileRange& range) {
  const auto available = static_cast<uint64_t>(status_of(range.fd).st_size);
  if (range.offset > available || range.size > available - range.offset) {
    fail(ErrorKind::Format, "the file is truncated: it has ", available, " bytes, but ", range.size,
         " are expected at offset ", range.offset);
  }
  const size_t skip = range.offset % page_size();
  auto mapping = std::make_unique<Mapping>();
  mapping->size = std::max<size_t>(skip + range.size, 1);
  mapping->address = mmap(nullptr, mapping->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, range.fd,
                          static_cast<off_t>(range.offset - skip));
  if (mapping->address == MAP_FAILED) {
    fail_system("cannot map the model's file");
  }
  StorageRef storage = Storage::wrap(static_cast<std::byte*>(mapping->address) + skip, range.size, kCpu);
  storage->set_release([](void* kept) { delete static_cast<Mapping*>(kept); }, mapping.release());
  return storage;
}

FileWatch::FileWatch(int fd) : file_(fcntl(fd, F_DUPFD_CLOEXEC, 0)) {
  if (file_.get() < 0) {
    fail_system("cannot keep the model's file open");
  }
  before_ = status_of(fd);
}

bool FileWatch::changed() const {
  const struct stat now = status_of(file_.get());
  return now.st_size != before_.st_size || now.st_mtim.tv_sec != before_.st_mtim.tv_sec ||
         now.st_mtim.tv_nsec != before_.st_mtim.tv_nsec;
}

}  // namespace slim::runner
