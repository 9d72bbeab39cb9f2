#include "image.h"

#include <dlfcn.h>
#include <elf.h>

#include <algorithm>
#include <cstring>

#include "fault.h"

namespace cudasim {
namespace {

struct FatbinHeader {
  static constexpr char kMagic[] = "\x50\xed\x55\xba";
  uint32_t magic;
  uint16_t version, header_size;
  uint64_t size;
};

struct FatbinEntry {
  static constexpr uint16_t kPtx = 1, kCubin = 2;
  static constexpr uint64_t kLz4 = 0x2000, kZstd = 0x8000;
  uint16_t kind, version;
  uint32_t header_size;
  uint64_t size;
  uint32_t compressed_size, options_offset, code_version, sm, name_offset, name_size;
  uint64_t flags, reserved, uncompressed_size;
};

template <typename T>
T read(const char* at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

bool runs_machine_code(int device, int code) { return device / 10 == code / 10 && device >= code; }

[[noreturn]] void no_binary(int sm) {
  fail(CUDA_ERROR_NO_BINARY_FOR_GPU, "the image has no code that sm_%d can run", sm);
}

std::string checked_ptx(std::string text, int sm) {
  const size_t target = text.find(".target");
  const size_t name = text.find("sm_", target);
  require(name != text.npos, "the image is not a cubin, a fatbin or PTX", CUDA_ERROR_INVALID_IMAGE);
  char* suffix = nullptr;
  const long needed = std::strtol(text.c_str() + name + 3, &suffix, 10);
  if (needed > sm || (*suffix == 'a' && needed != sm) || (*suffix == 'f' && !runs_machine_code(sm, needed))) {
    no_binary(sm);
  }
  return text;
}

// Empty if there is none.
std::string ptx_in_cubin(const char* cubin) {
  const auto header = read<Elf64_Ehdr>(cubin);
  const auto section = [&](size_t i) { return read<Elf64_Shdr>(cubin + header.e_shoff + i * header.e_shentsize); };
  for (size_t i = 0; i < header.e_shnum; ++i) {
    if (std::strcmp(cubin + section(header.e_shstrndx).sh_offset + section(i).sh_name, ".nv_debug_ptx_txt") == 0) {
      std::string text(cubin + section(i).sh_offset, section(i).sh_size);
      std::ranges::replace(text, '\0', '\n');
      return text;
    }
  }
  return {};
}

std::string payload(const char* at) {
  const auto entry = read<FatbinEntry>(at);
  require((entry.flags & FatbinEntry::kLz4) == 0, "LZ4 fatbins are not simulated", CUDA_ERROR_NOT_SUPPORTED);
  if ((entry.flags & FatbinEntry::kZstd) == 0) {
    return {at + entry.header_size, entry.size};
  }
  static void* const zstd = dlopen("libzstd.so.1", RTLD_NOW);
  require(zstd != nullptr, "a compressed fatbin needs libzstd.so.1", CUDA_ERROR_NOT_SUPPORTED);
  const auto decompress =
      reinterpret_cast<size_t (*)(void*, size_t, const void*, size_t)>(dlsym(zstd, "ZSTD_decompress"));
  std::string bytes(entry.uncompressed_size, '\0');
  require(decompress(bytes.data(), bytes.size(), at + entry.header_size, entry.compressed_size) == bytes.size(),
          "a fatbin's entry does not decompress", CUDA_ERROR_INVALID_IMAGE);
  return bytes;
}

std::string ptx_in_fatbin(const char* fatbin, int sm) {
  const auto header = read<FatbinHeader>(fatbin);
  const char *cubin = nullptr, *ptx = nullptr, *any_ptx = nullptr;
  const auto sm_of = [](const char* at) { return at == nullptr ? 0 : static_cast<int>(read<FatbinEntry>(at).sm); };
  for (const char *at = fatbin + header.header_size, *end = at + header.size; at < end;) {
    const auto entry = read<FatbinEntry>(at);
    require(entry.header_size >= sizeof entry, "the fatbin is damaged", CUDA_ERROR_INVALID_IMAGE);
    if (entry.kind == FatbinEntry::kCubin && runs_machine_code(sm, sm_of(at)) && sm_of(at) > sm_of(cubin)) {
      cubin = at;
    } else if (entry.kind == FatbinEntry::kPtx) {
      any_ptx = at;
      ptx = sm_of(at) <= sm && sm_of(at) > sm_of(ptx) ? at : ptx;
    }
    at += entry.header_size + entry.size;
  }
  if (cubin == nullptr) {
    return ptx != nullptr ? checked_ptx(payload(ptx), sm) : (no_binary(sm), "");
  }
  return any_ptx != nullptr ? payload(ptx != nullptr ? ptx : any_ptx) : ptx_in_cubin(payload(cubin).data());
}

}  // namespace

std::string ptx_for_device(const char* image, int sm) {
  std::string text;
  if (std::strncmp(image, ELFMAG, SELFMAG) == 0) {
    const auto header = read<Elf64_Ehdr>(image);
    require(header.e_machine == EM_CUDA, "the ELF file is not a cubin", CUDA_ERROR_INVALID_IMAGE);
    if (!runs_machine_code(sm, header.e_flags >> (header.e_ident[EI_ABIVERSION] >= 8 ? 8 : 0) & 0xff)) {
      no_binary(sm);
    }
    text = ptx_in_cubin(image);
  } else if (std::strncmp(image, FatbinHeader::kMagic, 4) == 0) {
    text = ptx_in_fatbin(image, sm);
  } else {
    text = checked_ptx(image, sm);
  }
  require(!text.empty(), "the image has machine code but no PTX to interpret", CUDA_ERROR_NOT_SUPPORTED);
  return text;
}

}  // namespace cudasim
