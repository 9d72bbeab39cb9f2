// What a model is loaded from, and how.
#pragma once

#include "runner/file.h"
#include "runner/loader/imports.h"
#include "runner/manifest/manifest.h"
#include "runner/precision.h"
#include "runner/weights.h"

namespace slim::runner {

// The caller's choices, which a clone keeps.
struct Options {
  int instances = 1;
  int device_index = -1;
  Precision precision = Precision::Exported;
  bool cuda_graphs = false;
  std::vector<std::string> keep_float = {};  // patterns of the names of weights, as for fnmatch()
};

// The copies that were made of a folder's file of tensors, by their start and size in it.
using FolderCopies = std::map<std::tuple<int64_t, int64_t, DeviceType>, StorageRef>;

class Folder;

// As SlimModelSource.
struct ModelSource {
  std::shared_ptr<Folder> folder;  // which keeps its files open
  std::string name;
  FileRange library;
  std::string manifest;
  std::vector<std::pair<std::string, FileRange>> cubins;
  FileRange blob;
  StoredCompact compact;
  std::vector<NamedTensor> weights;
  std::vector<Weight> namesakes;  // of other models, to be shared where they are the same
  FolderCopies folder_copies;
  Resolver resolve;
  std::vector<std::string> libraries;  // of kernels, which whoever loads the model loads before it
  std::vector<Bound> bounds;
  bool own_state = false;
  Options options;
};

}  // namespace slim::runner
