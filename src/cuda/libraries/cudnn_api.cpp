#include "cuda/libraries/cudnn_api.h"

#include <array>

#include "base/ranges.h"

namespace outpace::cuda {

// cuDNN opens its parts and cuBLASLt by name as it needs them, and aborts the process if one is missing.
Cudnn::Cudnn() {
  constexpr size_t kFirstWith64BitIndices = 90300;
  if (const char* part = "libcudnn_graph.so.9"; !library.has_part(part))
    fail(ErrorKind::device, "{} lacks its part {}; {}", library.path(), part, kCudnnRemedy);
  if (cudnnGetVersion() < kFirstWith64BitIndices)
    fail(ErrorKind::device, "{} is older than 9.3; {}", library.path(), kCudnnRemedy);
  // The builds for CUDA 12 and 13 have one name, and another framework may have loaded either.
  const size_t cuda = cudnnGetCudartVersion() / 1000;
  const std::string products = fmt::format("libcublasLt.so.{}", cuda);
  const SharedLibrary opened(products, fmt::format("{} is for CUDA {} and needs that cuBLASLt; {}",
                                                   library.path(), cuda, kCudnnRemedy));
}

const Cudnn& cudnn() {
  static const Cudnn api;
  return api;
}

void require(cudnnStatus_t status, std::string_view action) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  if (status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED)
    throw OutOfMemory(fmt::format("cuDNN cannot {}", action));
  std::array<char, 256> detail = {};
  cudnn().cudnnGetLastErrorString(detail.data(), detail.size() - 1);
  const std::string_view text = detail.data();
  throw Refusal(fmt::format("cuDNN cannot {}: {} {}", action, cudnn().cudnnGetErrorString(status),
                            text.substr(0, text.find('\n'))));
}

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) {
  cudnnBackendDescriptor_t handle = nullptr;
  require(cudnn().cudnnBackendCreateDescriptor(type, &handle), "create a descriptor");
  state_->handle = own(handle, cudnn().cudnnBackendDestroyDescriptor);
}

Descriptor& Descriptor::set_array(Attribute attribute, Type type, int64_t count, const void* values) {
  const cudnnStatus_t status = cudnn().cudnnBackendSetAttribute(get(), attribute, type, count, values);
  if (status != CUDNN_STATUS_SUCCESS)
    require(status, fmt::format("set attribute {}", static_cast<int>(attribute)));
  return *this;
}

Descriptor& Descriptor::refer(Attribute attribute, const std::vector<Descriptor>& others) {
  for (const Descriptor& other : others) state_->needed.push_back(other.state_);
  return set(attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, transformed(others, &Descriptor::get));
}

Descriptor& Descriptor::finalize(std::string_view action) {
  require(cudnn().cudnnBackendFinalize(get()), action);
  return *this;
}

int64_t Descriptor::read(Attribute attribute, Type type, int64_t most, void* values) const {
  int64_t count = 0;
  const cudnnStatus_t status = cudnn().cudnnBackendGetAttribute(get(), attribute, type, most, &count, values);
  if (status != CUDNN_STATUS_SUCCESS)
    require(status, fmt::format("read attribute {}", static_cast<int>(attribute)));
  return count;
}

Descriptor Descriptor::blank_child(cudnnBackendDescriptorType_t type) const {
  Descriptor blank(type);
  blank.state_->needed.push_back(state_);
  return blank;
}

Descriptor Descriptor::child(Attribute attribute, cudnnBackendDescriptorType_t type) const {
  Descriptor result = blank_child(type);
  cudnnBackendDescriptor_t handle = result.get();
  read(attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &handle);
  return result;
}

std::vector<Descriptor> Descriptor::children(Attribute attribute, cudnnBackendDescriptorType_t type) const {
  const int64_t most = read(attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr);
  std::vector<Descriptor> result;
  if (most == 0) return result;
  for (int64_t index = 0; index < most; ++index) result.push_back(blank_child(type));
  const int64_t count =
      read(attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, transformed(result, &Descriptor::get).data());
  result.erase(result.begin() + std::min(count, most), result.end());
  return result;
}

}  // namespace outpace::cuda
