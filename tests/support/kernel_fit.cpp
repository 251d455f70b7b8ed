#include "support/kernel_fit.h"

#include <elf.h>

#include <cstring>
#include <map>

#include "base/error.h"
#include "cuda/driver/compiler.h"

namespace outpace::testing {
namespace {

constexpr uint8_t kFrameSize = 0x11, kRegisterCount = 0x2f;

template <typename Value>
Value read_at(const std::string& cubin, size_t offset) {
  Value value;
  ensure(offset + sizeof value <= cubin.size(), "a cubin is whole");
  std::memcpy(&value, cubin.data() + offset, sizeof value);
  return value;
}

std::map<std::string, Elf64_Shdr> sections_of(const std::string& cubin) {
  const auto file = read_at<Elf64_Ehdr>(cubin, 0);
  const auto section = [&](size_t index) {
    return read_at<Elf64_Shdr>(cubin, file.e_shoff + index * file.e_shentsize);
  };
  std::map<std::string, Elf64_Shdr> sections;
  for (size_t index = 0; index < file.e_shnum; ++index)
    sections[&cubin.at(section(file.e_shstrndx).sh_offset + section(index).sh_name)] = section(index);
  return sections;
}

// `.nv.info` is a list of attributes, of which those of format 4 are followed by as many bytes as they say.
int64_t largest_attribute(const std::string& cubin, const Elf64_Shdr& info, uint8_t kind) {
  struct Attribute {
    uint8_t format, kind;
    uint16_t size;
  };
  constexpr uint8_t kSized = 4;
  int64_t most = -1;
  for (size_t offset = info.sh_offset; offset < info.sh_offset + info.sh_size;) {
    const auto attribute = read_at<Attribute>(cubin, offset);
    if (attribute.kind == kind) most = std::max<int64_t>(most, read_at<uint32_t>(cubin, offset + 8));
    offset += sizeof attribute + (attribute.format == kSized ? attribute.size : 0);
  }
  ensure(most >= 0, "a cubin states its registers and its stack");
  return most;
}

}  // namespace

int64_t spilled_bytes(const cuda::KernelLaunch& kernel, const cuda::DeviceSpec& device) {
  const std::string cubin = cuda::compile_kernel(kernel.source, device);
  return largest_attribute(cubin, sections_of(cubin).at(".nv.info"), kFrameSize);
}

std::string misfit(const cuda::KernelLaunch& kernel, const cuda::DeviceSpec& device) {
  constexpr int64_t kRegistersPerBlock = 65536, kMostThreads = 1024, kReservedSharedBytes = 1024;
  std::string cubin;
  try {
    cubin = cuda::compile_kernel(kernel.source, device);
  } catch (const Error& error) {
    return fmt::format("{}\n{}", error.what(), kernel.source);
  }
  auto sections = sections_of(cubin);
  const int64_t registers = round_up(largest_attribute(cubin, sections.at(".nv.info"), kRegisterCount), 8) *
                            round_up(kernel.threads, 32);
  // From Hopper on, the section includes what the system reserves beyond a block's limit.
  auto fixed_bytes = static_cast<int64_t>(sections[".nv.shared." + kernel.name].sh_size);
  if (device.capability >= 90) fixed_bytes = std::max<int64_t>(fixed_bytes - kReservedSharedBytes, 0);
  const int64_t shared_bytes = fixed_bytes + kernel.shared_bytes;
  if (kernel.threads <= kMostThreads && registers <= kRegistersPerBlock &&
      shared_bytes <= device.shared_bytes && (kernel.cluster == 1 || device.capability >= 90))
    return "";
  return fmt::format(
      "{} does not fit {}: {} threads, {} registers, {} bytes of shared memory, a cluster of {}", kernel.name,
      device.name, kernel.threads, registers, shared_bytes, kernel.cluster);
}

}  // namespace outpace::testing
