#include "runner/loader/elf.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "core/error.h"

namespace slim::runner {
namespace {

void expect(bool ok, const char* problem) {
  if (!ok) {
    fail(ErrorKind::Format, "the compiled library is damaged: ", problem);
  }
}

}  // namespace

template <class T>
T ElfImage::load(size_t offset) const {
  expect(offset <= bytes_.size() && sizeof(T) <= bytes_.size() - offset, "a table lies outside it");
  T value;
  memcpy(&value, bytes_.data() + offset, sizeof(T));
  return value;
}

template <class T>
void ElfImage::store(size_t offset, const T& value) {
  memcpy(bytes_.data() + offset, &value, sizeof(T));
}

ElfImage::ElfImage(std::span<std::byte> bytes) : bytes_(bytes), header_(load<Elf64_Ehdr>(0)) {
  expect(memcmp(header_.e_ident, ELFMAG, SELFMAG) == 0, "it is not an ELF file");
  expect(header_.e_ident[EI_CLASS] == ELFCLASS64 && header_.e_ident[EI_DATA] == ELFDATA2LSB &&
             header_.e_type == ET_DYN && header_.e_phentsize == sizeof(Elf64_Phdr),
         "it is not a 64-bit little-endian shared library");
  for (size_t i = 0; i < header_.e_phnum; ++i) {
    const auto& segment = program_.emplace_back(load<Elf64_Phdr>(header_.e_phoff + i * sizeof(Elf64_Phdr)));
    expect(segment.p_offset <= bytes.size() && segment.p_filesz <= bytes.size() - segment.p_offset,
           "a segment lies outside it");
    if (segment.p_type == PT_DYNAMIC) {
      dynamic_offset_ = segment.p_offset;
    }
  }
  expect(dynamic_offset_ != 0, "it has no dynamic section");
  while (dynamic_.empty() || dynamic_.back().d_tag != DT_NULL) {
    dynamic_.push_back(load<Elf64_Dyn>(dynamic_offset_ + dynamic_.size() * sizeof(Elf64_Dyn)));
  }
  const std::span<std::byte> strings = at_address(dynamic_value(DT_STRTAB));
  strings_ = {reinterpret_cast<const char*>(strings.data()), std::min(strings.size(), dynamic_value(DT_STRSZ))};
  read_symbols();
}

// `entry` is the offset of an Elf64_Vernaux. Libraries, and the versions that are needed of each, link to the next.
void ElfImage::each_version(const std::function<void(std::string_view library, size_t entry)>& visit) const {
  constexpr int kMostVersions = 0x7fff;  // a symbol has 15 bits to name one
  int count = 0;
  for (uint64_t address = dynamic_value(DT_VERNEED); address != 0;) {
    const auto need = load<Elf64_Verneed>(offset_of(address));
    size_t entry = offset_of(address);
    for (size_t step = need.vn_aux; step != 0; step = load<Elf64_Vernaux>(entry).vna_next) {
      expect(++count <= kMostVersions, "it needs too many versions");
      visit(string_at(need.vn_file), entry += step);
    }
    address = need.vn_next != 0 ? address + need.vn_next : 0;
  }
}

void ElfImage::weaken_versions(const std::function<bool(std::string_view)>& optional) {
  each_version([&](std::string_view /*library*/, size_t entry) {
    auto version = load<Elf64_Vernaux>(entry);
    version.vna_flags |= optional(string_at(version.vna_name)) ? VER_FLG_WEAK : 0;
    store(entry, version);
  });
}

void ElfImage::read_symbols() {
  std::map<Elf64_Half, std::pair<std::string_view, std::string_view>> versions;
  each_version([&](std::string_view library, size_t entry) {
    const auto version = load<Elf64_Vernaux>(entry);
    versions[version.vna_other] = {library, string_at(version.vna_name)};
  });
  const size_t numbers = versions.empty() ? 0 : offset_of(dynamic_value(DT_VERSYM));
  std::vector<uint32_t> used;
  for (const auto& [table, size] : {std::pair{DT_RELA, DT_RELASZ}, std::pair{DT_JMPREL, DT_PLTRELSZ}}) {
    const size_t count = dynamic_value(size) / sizeof(Elf64_Rela);
    const size_t start = count > 0 ? offset_of(dynamic_value(table)) : 0;
    for (size_t i = 0; i < count; ++i) {
      used.push_back(ELF64_R_SYM(load<Elf64_Rela>(start + i * sizeof(Elf64_Rela)).r_info));
    }
  }
  std::ranges::sort(used);
  used.erase(std::unique(used.begin(), used.end()), used.end());
  const size_t table = offset_of(dynamic_value(DT_SYMTAB));
  for (const uint32_t index : used) {
    const size_t entry = table + index * sizeof(Elf64_Sym);
    const auto symbol = load<Elf64_Sym>(entry);
    if (ELF64_ST_BIND(symbol.st_info) != STB_LOCAL) {
      const auto [library, version] = versions[numbers != 0 ? load<Elf64_Half>(numbers + size_t{2} * index) : 0];
      symbols_.push_back({string_at(symbol.st_name), entry, symbol.st_value, symbol.st_size,
                          symbol.st_shndx != SHN_UNDEF, ELF64_ST_BIND(symbol.st_info) == STB_WEAK, library, version});
    }
  }
}

bool ElfImage::is_for_this_machine() const {
#ifdef __aarch64__
  return header_.e_machine == EM_AARCH64;
#else
  return header_.e_machine == EM_X86_64;
#endif
}

std::span<std::byte> ElfImage::at_address(uint64_t address) const {
  for (const Elf64_Phdr& segment : program_) {
    if (segment.p_type == PT_LOAD && address >= segment.p_vaddr && address - segment.p_vaddr <= segment.p_filesz) {
      return bytes_.subspan(segment.p_offset, segment.p_filesz).subspan(address - segment.p_vaddr);
    }
  }
  fail(ErrorKind::Format, "the compiled library is damaged: address ", address, " is in none of its segments");
}

size_t ElfImage::offset_of(uint64_t address) const { return at_address(address).data() - bytes_.data(); }

uint64_t ElfImage::dynamic_value(int64_t tag) const {
  const auto found = std::ranges::find(dynamic_, tag, &Elf64_Dyn::d_tag);
  return found != dynamic_.end() ? found->d_un.d_val : 0;
}

std::string_view ElfImage::string_at(uint64_t index) const {
  const size_t end = strings_.find('\0', index);
  expect(end != std::string_view::npos, "a name lies outside its table");
  return strings_.substr(index, end - index);
}

std::vector<std::span<std::byte>> ElfImage::segments() const {
  std::vector<std::span<std::byte>> result;
  for (const Elf64_Phdr& segment : program_) {
    if (segment.p_type == PT_LOAD) {
      result.push_back(bytes_.subspan(segment.p_offset, segment.p_filesz));
    }
  }
  return result;
}

std::pair<uint64_t, uint64_t> ElfImage::code() const {
  const auto found = std::ranges::find_if(
      program_, [](const Elf64_Phdr& each) { return each.p_type == PT_LOAD && (each.p_flags & PF_X) != 0; });
  return found != program_.end() ? std::pair(found->p_vaddr, found->p_memsz) : std::pair<uint64_t, uint64_t>();
}

std::span<std::byte> ElfImage::bytes_from(const Symbol& symbol) const { return at_address(symbol.address); }

// The loader looks up no local symbol, and adds no base address to an absolute one (glibc 2.28 and later).
void ElfImage::bind(const Symbol& symbol, const void* address) {
  auto entry = load<Elf64_Sym>(symbol.entry);
  entry.st_info = ELF64_ST_INFO(STB_LOCAL, STT_NOTYPE);
  entry.st_shndx = SHN_ABS;
  entry.st_value = reinterpret_cast<uintptr_t>(address);
  store(symbol.entry, entry);
}

void ElfImage::keep_own(const Symbol& symbol, bool still_exported) {
  auto entry = load<Elf64_Sym>(symbol.entry);
  if (still_exported) {
    entry.st_other = STV_PROTECTED;
  } else {
    entry.st_info = ELF64_ST_INFO(STB_LOCAL, ELF64_ST_TYPE(entry.st_info));
  }
  store(symbol.entry, entry);
}

std::vector<std::string_view> ElfImage::dynamic_texts(int64_t tag) const {
  std::vector<std::string_view> texts;
  for (const Elf64_Dyn& entry : dynamic_) {
    if (entry.d_tag == tag) {
      texts.push_back(string_at(entry.d_un.d_val));
    }
  }
  return texts;
}

void ElfImage::drop_dependencies(const std::function<bool(std::string_view)>& unwanted) {
  drop_versions(unwanted);
  std::erase_if(dynamic_, [&](const Elf64_Dyn& entry) {
    return entry.d_tag == DT_NEEDED && unwanted(string_at(entry.d_un.d_val));
  });
  store_dynamic();
}

// The loader ends the process if a library wants a version of one that is not loaded. Each links to the next.
void ElfImage::drop_versions(const std::function<bool(std::string_view)>& unwanted) {
  const auto first = std::ranges::find(dynamic_, DT_VERNEED, &Elf64_Dyn::d_tag);
  if (first == dynamic_.end()) {
    return;
  }
  std::vector<uint64_t> kept;
  for (uint64_t address = first->d_un.d_ptr; address != 0;) {
    const auto need = load<Elf64_Verneed>(offset_of(address));
    if (!unwanted(string_at(need.vn_file))) {
      kept.push_back(address);
    }
    address = need.vn_next != 0 ? address + need.vn_next : 0;
  }
  for (size_t i = 0; i < kept.size(); ++i) {
    const auto next = static_cast<Elf64_Word>(i + 1 < kept.size() ? kept[i + 1] - kept[i] : 0);
    store(offset_of(kept[i]) + offsetof(Elf64_Verneed, vn_next), next);
  }
  if (kept.empty()) {
    std::erase_if(dynamic_,
                  [](const Elf64_Dyn& entry) { return entry.d_tag == DT_VERNEED || entry.d_tag == DT_VERSYM; });
  } else {
    first->d_un.d_ptr = kept.front();
  }
}

void ElfImage::drop_own_name() {
  std::erase_if(dynamic_, [](const Elf64_Dyn& entry) { return entry.d_tag == DT_SONAME; });
  store_dynamic();
}

void ElfImage::store_dynamic() {
  for (size_t i = 0; i < dynamic_.size(); ++i) {
    store(dynamic_offset_ + i * sizeof(Elf64_Dyn), dynamic_[i]);
  }
}

void ElfImage::clear_executable_stack() {
  for (size_t i = 0; i < program_.size(); ++i) {
    if (program_[i].p_type == PT_GNU_STACK) {
      program_[i].p_flags &= ~PF_X;
      store(header_.e_phoff + i * sizeof(Elf64_Phdr), program_[i]);
    }
  }
}

}  // namespace slim::runner
