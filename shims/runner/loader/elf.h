// Reads a shared library and edits a private copy of it before the system's loader sees it.
#pragma once

#include <elf.h>

#include <functional>
#include <span>
#include <string_view>
#include <vector>

namespace slim::runner {

// Every offset is checked: a malformed library gives a Format error.
class ElfImage {
 public:
  // A symbol that the library's code refers to through a relocation.
  struct Symbol {
    std::string_view name;
    size_t entry;  // the offset of its Elf64_Sym
    uint64_t address, size;
    bool defined, weak;
    std::string_view library, version;  // of an import that asks for a version; each text ends with a null
  };

  explicit ElfImage(std::span<std::byte> bytes);

  bool is_for_this_machine() const;
  const std::vector<Symbol>& symbols() const { return symbols_; }
  // The texts of the dynamic section's entries that have a tag, such as DT_NEEDED.
  std::vector<std::string_view> dynamic_texts(int64_t tag) const;
  // The bytes that the loader maps. The rest, such as debug information, can be left out of a copy.
  std::vector<std::span<std::byte>> segments() const;
  // The address and size of the segment of machine code.
  std::pair<uint64_t, uint64_t> code() const;
  // The bytes from a symbol's address to the end of its segment.
  std::span<std::byte> bytes_from(const Symbol& symbol) const;

  // Makes every use of the symbol refer to `address`, with no look-up in any library.
  void bind(const Symbol& symbol, const void* address);
  // Makes the library use its own definition, which then neither clashes with another's nor keeps it mapped.
  void keep_own(const Symbol& symbol, bool still_exported);
  // Whatever it imports from those has to be bound.
  void drop_dependencies(const std::function<bool(std::string_view)>& unwanted);
  // The loader then accepts a system that lacks those versions, as long as no symbol of theirs is looked up.
  void weaken_versions(const std::function<bool(std::string_view)>& optional);
  void drop_own_name();
  void clear_executable_stack();

 private:
  template <class T>
  T load(size_t offset) const;
  template <class T>
  void store(size_t offset, const T& value);
  std::span<std::byte> at_address(uint64_t address) const;
  size_t offset_of(uint64_t address) const;
  uint64_t dynamic_value(int64_t tag) const;
  std::string_view string_at(uint64_t index) const;
  void each_version(const std::function<void(std::string_view library, size_t entry)>& visit) const;
  void read_symbols();
  void drop_versions(const std::function<bool(std::string_view)>& unwanted);
  void store_dynamic();

  std::span<std::byte> bytes_;
  Elf64_Ehdr header_;
  std::vector<Elf64_Phdr> program_;
  size_t dynamic_offset_ = 0;
  std::vector<Elf64_Dyn> dynamic_;
  std::string_view strings_;
  std::vector<Symbol> symbols_;
};

}  // namespace slim::runner
