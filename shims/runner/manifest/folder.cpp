#include "runner/manifest/folder.h"

#include <fcntl.h>

#include <cerrno>
#include <system_error>

#include "core/copy.h"
#include "core/pages.h"
#include "runner/crc32.h"
#include "runner/model.h"

namespace slim::runner {
namespace {

constexpr const char* kManifest = "manifest.txt";
constexpr uint64_t kMostManifestBytes = uint64_t{64} << 20;

std::string last_cause() { return std::generic_category().message(errno); }

}  // namespace

template <class Action>
auto Folder::opening(const Action& action) const {
  try {
    return action();
  } catch (const Error& error) {
    fail(error.kind() == ErrorKind::Input ? ErrorKind::Format : error.kind(), "cannot open ", path_, ": ",
         error.what());
  }
}

Folder::Folder(const std::string& path) : path_(path), folder_(open(path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)) {
  if (folder_.get() < 0) {
    const char* advice = errno == ENOTDIR ? "; make a folder from it with `slimtensor unpack`" : "";
    fail(ErrorKind::Input, "cannot open ", path, ": ", last_cause(), advice);
  }
  opening([&] { read_manifest(); });
}

std::vector<std::string> Folder::names() const {
  std::vector<std::string> names(entries_.size());
  std::ranges::transform(entries_, names.begin(), &Entry::name);
  return names;
}

const Folder::Entry& Folder::entry(std::string_view name) const {
  if (entries_.size() == 1 && (name.empty() || entries_[0].name.empty())) {
    return entries_[0];
  }
  const auto found = std::ranges::find(entries_, name.empty() ? "model" : name, &Entry::name);
  require(found != entries_.end(), "name one of the models of ", path_, ": ", some_of(names()));
  return *found;
}

FileRange Folder::open_file(std::string_view name) {
  if (name.empty() || name.find('/') != std::string_view::npos) {
    fail(ErrorKind::Format, "'", name, "' is not the name of a file in the folder");
  }
  Descriptor file(openat(folder_.get(), std::string(name).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (file.get() < 0 || fstat(file.get(), &status) != 0) {
    fail(ErrorKind::Format, name, ": ", last_cause(), "; make the folder with `slimtensor unpack`");
  }
  if (!S_ISREG(status.st_mode)) {
    fail(ErrorKind::Format, name, " is not a regular file");
  }
  return {open_.emplace_back(std::move(file)).get(), 0, static_cast<uint64_t>(status.st_size)};
}

void Folder::read_manifest() {
  const FileRange range = open_file(kManifest);
  if (range.size > kMostManifestBytes) {
    fail(ErrorKind::Format, kManifest, " is larger than ", kMostManifestBytes, " bytes");
  }
  const StorageRef mapping = map_range(range);
  std::string lines(reinterpret_cast<const char*>(mapping->data()), mapping->nbytes());
  std::erase(lines, '\r');
  std::string_view text = lines;
  text.remove_prefix(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
  const std::string version = concat(text.substr(0, text.find('\n')), "\n");
  const Manifest understood(version);  // a newer one may have other lines
  constexpr std::string_view kEnd = "\nend\n";
  if (!text.ends_with(kEnd)) {
    fail(ErrorKind::Format, kManifest, " is truncated: its last line is not 'end'");
  }
  text = text.substr(version.size(), text.size() - version.size() - (kEnd.size() - 1));
  while (!text.empty()) {
    std::string_view line = take_field(text, '\n');
    if (line.starts_with("model ") || entries_.empty()) {
      entries_.emplace_back().manifest = version;
    }
    if (!read_line(line)) {
      entries_.back().manifest.append(line).push_back('\n');
    }
  }
  require(!entries_.empty(), kManifest, " lists no file for the library");
}

// Whether the line is one of a folder's own.
bool Folder::read_line(std::string_view line) {
  Entry& entry = entries_.back();
  const std::string_view key = take_field(line, ' ');
  if (key == "model") {
    entry.name = line;
  } else if (key == "file") {
    entry.files.emplace_back(line);
    tensors_file_ = take_field(line, ' ') == "tensors" ? line : tensors_file_;
  } else if (key == "library-operator") {
    entry.in_libraries.emplace_back(line);
  } else if (key == "tensor") {
    Stored& stored = entry.stored.emplace_back();
    stored.offset = parse_integer(take_field(line, ' '));
    stored.dtype = dtype_from_name(take_field(line, ' '));
    stored.device = take_device(line);
    stored.sizes = take_list(line);
    stored.strides = take_list(line);
    stored.name = line;
  } else if (key == "within" && !entry.stored.empty()) {
    entry.stored.back().start = parse_integer(take_field(line, ' '));
    entry.stored.back().size = parse_integer(line);
  } else {
    return key == "python-operator" || entry.compact.read_line(key, line);  // the first is of versions 1 and 2
  }
  return true;
}

// Takes a size and a CRC from the line, which leaves the file's name.
FileRange Folder::open_listed(std::string_view& line) {
  const int64_t size = parse_integer(take_field(line, ' '));
  const int64_t crc = parse_integer(take_field(line, ' '));
  FileRange range = open_file(line);
  if (std::cmp_not_equal(range.size, size)) {
    fail(ErrorKind::Format, line, " has ", range.size, " bytes, and should have ", size);
  }
  range.crc = crc32_of(range);
  if (range.crc != crc) {
    fail(ErrorKind::Format, line, " is damaged: it does not have the CRC-32 that ", kManifest, " gives");
  }
  return range;
}

void Folder::describe(ModelSource& source) {
  const Entry& chosen = entry(source.name);
  std::string revised;
  for (std::string_view rest = chosen.manifest; !rest.empty();) {
    const std::string_view line = take_field(rest, '\n');
    if (source.manifest.empty() || !(line.starts_with("call ") || line.starts_with("gives "))) {
      revised.append(line).push_back('\n');
    }
  }
  source.manifest = revised + source.manifest;
  source.library = source.blob = {};
  source.cubins.clear();
  source.compact = chosen.compact;
  naming("cannot load ", path_, [&] { chosen.compact.require_allowed(source.options.precision); });
  require(source.options.keep_float.empty() || chosen.compact.items.empty(), path_,
          " was unpacked with a precision, so keep_float cannot apply; give --keep-float to unpack");
  source.libraries.clear();
  opening([&] {
    for (std::string_view line : chosen.files) {
      const std::string_view role = take_field(line, ' ');
      const FileRange range = role != "tensors" ? open_listed(line) : FileRange();
      if (role == "library") {
        source.library = range;
      } else if (role == "blob") {
        source.blob = range;
      } else if (role == "compact") {
        source.compact.file = range;
      } else if (role == "kernel") {
        source.cubins.emplace_back(line, range);
      } else if (role == "operators") {
        source.libraries.push_back(concat(path_, "/", line));
      } else if (role != "python" && role != "dependency" && role != "tensors") {
        fail(ErrorKind::Format, kManifest, " gives ", line, " the unknown role '", role, "'");
      }
    }
    require(source.library.fd >= 0 && (!tensors_file_.empty() || chosen.stored.empty()), kManifest,
            " lists no file for the ", source.library.fd < 0 ? "library" : "tensors");
    require(source.compact.file.fd >= 0 || source.compact.items.empty(), kManifest,
            " lists no file of compact weights");
    (source.blob.fd >= 0 ? source.blob : source.library).gaps = source.compact.gaps;
  });
}

Json Folder::description() const {
  const auto file_name = [](std::string_view line) {
    for (int field = 0; field < 3; ++field) {
      take_field(line, ' ');
    }
    return line;
  };
  return opening([&] {
    return Json::list(entries_, [&](const Entry& each) {
      return Json::object({{"manifest", Manifest(each.manifest)},
                           {"files", Json::list(each.files, file_name)},
                           {"in_libraries", each.in_libraries},
                           {"rounded", each.compact.precision != Precision::Exported},
                           {"name", each.name}});
    });
  });
}

SlimTensor Folder::read_weight(const Stored& stored, ModelSource& source) {
  if (stored.offset < 0) {  // only its rounded copy is stored, so this memory is never touched
    StorageRef& memory = source.folder_copies[{stored.offset, 0, DeviceType::CPU}];
    memory = memory ? memory : empty_strided(stored.sizes, stored.strides, stored.dtype, kCpu).storage();
    return {memory, stored.dtype, stored.sizes, stored.strides, 0};
  }
  if (!tensors_) {
    std::string_view line = tensors_file_;
    tensors_ = map_range(open_listed(line));
  }
  const int64_t item = item_size(stored.dtype);
  require(stored.offset % item == 0, "its offset is not a multiple of its element size");
  const SlimTensor view(tensors_, stored.dtype, stored.sizes, stored.strides, stored.offset / item);
  const int64_t start = stored.start < 0 ? stored.offset : stored.start;
  const int64_t size = stored.start < 0 ? static_cast<int64_t>(view.span_bytes()) : stored.size;
  require(start % item == 0, "its memory does not start at a multiple of its element size");
  StorageRef& memory = source.folder_copies[{start, size, stored.device}];
  if (!memory) {
    const SlimTensor bytes(tensors_, DType::UInt8, Dims{size}, Dims{1}, start);
    const Device device = device_from_codes(static_cast<int32_t>(stored.device), source.options.device_index);
    memory = copy_as(bytes, Dims{1}, DType::UInt8, device).storage();
    drop_pages(bytes.bytes(), bytes.span_bytes());
  }
  return {memory, stored.dtype, stored.sizes, stored.strides, (stored.offset - start) / item};
}

void Folder::read_weights(ModelSource& source) {
  source.weights.clear();
  for (const Stored& stored : entry(source.name).stored) {
    opening([&] {
      naming("the weight '", stored.name + "'",
             [&] { source.weights.push_back({stored.name, read_weight(stored, source)}); });
    });
  }
}

}  // namespace slim::runner
