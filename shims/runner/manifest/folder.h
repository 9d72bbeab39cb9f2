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
  // Opens a model's files, and sets them and the manifest in `source`, which must not outlive this. If that has a
  // manifest already, its lines take the place of the folder's lines about operators. No name will do if there is no
  // doubt.
  void describe(std::optional<std::string_view> name, ModelSource& source);
  // Sets copies of its separate weights in `source`, each on its device, or shares those that it has already.
  void read_weights(std::optional<std::string_view> name, ModelSource& source);
  // Throws if the model shares state with others, for one that is loaded without them.
  void require_own_state(std::optional<std::string_view> name) const;
  // Drops the bounds that only the folder's other models have a size for.
  void keep_own_bounds(std::optional<std::string_view> name, std::vector<Bound>& bounds) const;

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
    std::vector<std::string> partners;      // the models with which it shares state
    std::vector<Stored> stored;
    StoredCompact compact;
  };

  template <class Action>
  auto opening(const Action& action) const;
  const Entry& entry(std::optional<std::string_view> name) const;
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
  std::string revised_;  // a manifest with other lines about operators
};

}  // namespace slim::runner
