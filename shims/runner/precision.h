// Which weights a precision reaches, and those that a folder stores at one.
#pragma once

#include "runner/file.h"
#include "runner/manifest/manifest.h"
#include "runner/weights.h"

namespace slim::runner {

struct StoredCompact {
  struct Item {
    std::string name;
    int64_t offset;
    bool transposed;  // products use it so
    bool alone;       // its float values are in a gap
    bool in_blocks;   // if it is int8, it has a scale for each block
  };
  Precision precision = Precision::Exported;
  std::vector<std::string> keep_float;
  std::vector<Item> items;
  std::vector<Gap> gaps;  // of the blob, or else of the library
  FileRange file;

  // Takes the rest of a folder's line, if its key is one of those that say this.
  bool read_line(std::string_view key, std::string_view line);
  // Throws unless a caller may ask for this one.
  void require_allowed(Precision asked) const;
  // Gives the weights their copies, which lie in the mapped file. Returns that mapping, if there are any.
  StorageRef supply(std::span<const Weight> weights) const;
};

// The names of the operands that the precision changes, and that no pattern keeps.
std::set<std::string> reached(const Manifest& manifest, std::span<const Operand> operands, Precision precision,
                              std::span<const std::string> keep_float);
// For a model whose manifest does not list them: each weight that is not state, as whatever its shape allows.
std::vector<Operand> possible_operands(std::span<const Weight> weights);

// Attention has no weight, so keep_float knows it by this very word.
inline constexpr std::string_view kAttention = "attention";

// Whether one of the patterns matches one of the weight's names.
bool is_kept_float(const Manifest& manifest, const std::string& weight, std::span<const std::string> patterns);

// Whether it is a matrix or a convolution's filters that its precision makes smaller.
bool is_held(const Weight& weight);
// As kernels use it: [depth, columns], or as_filters(). It fails unless it is_held().
SlimTensor as_operand(const Weight& weight, bool transposed);

// A copy of its values, or if only the compact ones are stored, of those.
SlimTensor values_of(const Weight& weight);

}  // namespace slim::runner
