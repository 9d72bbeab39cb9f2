// An unpacked folder as the source of a model. docs/c.md gives the format.
#pragma once

#include "runner/manifest/description.h"
#include "runner/source.h"

namespace slim::runner {

class Folder {
 public:
  // Reads the manifest. Throws a Format error if that is missing or damaged.
  explicit Folder(const std::string& path);

  // A folder of one model does not name it here, so that name is empty.
  std::vector<std::string> names() const;
  // Each model's manifest, and what the folder's own lines say of it.
  Json description() const;
  // Opens the files of the model that `source` names, and sets them and the manifest there. If it has a manifest
  // already, its lines take the place of the folder's lines about operators. No name will do if there is no doubt.
  void describe(ModelSource& source);
  // Sets copies of its separate weights in `source`, each on its device, or shares those that it has already.
  void read_weights(ModelSource& source);

 private:
  struct Stored {
    std::string name;
    int64_t offset;            // in bytes, as are the next
    int64_t start = -1, size;  // of the memory that it views, if that is not just its own span
    DType dtype;
    DeviceType device;
    Dims sizes, strides;
  };
  struct Entry {
    std::string name;
    std::string manifest;  // without the folder's own lines
    std::vector<std::string> files;
    std::vector<std::string> in_libraries;  // the operators that the folder's kernel libraries have
    std::vector<Stored> stored;
    StoredCompact compact;
  };

  template <class Action>
  auto opening(const Action& action) const;
  const Entry& entry(std::string_view name) const;
  FileRange open_file(std::string_view name);
  void read_manifest();
  bool read_line(std::string_view line);
  FileRange open_listed(std::string_view& line);
  SlimTensor read_weight(const Stored& stored, ModelSource& source);

  std::string path_;
  Descriptor folder_;
  std::vector<Descriptor> open_;
  std::vector<Entry> entries_;
  std::string tensors_file_;  // the rest of its line
  StorageRef tensors_;
};

}  // namespace slim::runner
