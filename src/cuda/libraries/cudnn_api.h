#pragma once

#include <cudnn_graph.h>

#include <memory>
#include <vector>

#include "cuda/driver/driver.h"

namespace outpace::cuda {

constexpr const char* kCudnnLibraryName = "libcudnn.so.9";
constexpr const char* kCudnnRemedy = "install cuDNN 9 for CUDA 13, as with `pip install nvidia-cudnn-cu13`";

struct Cudnn {
  Cudnn();

  SharedLibrary library{kCudnnLibraryName, kCudnnRemedy};

  OUTPACE_IMPORT(cudnnGetVersion);
  OUTPACE_IMPORT(cudnnGetCudartVersion);
  OUTPACE_IMPORT(cudnnGetErrorString);
  OUTPACE_IMPORT(cudnnGetLastErrorString);
  OUTPACE_IMPORT(cudnnCreate);
  OUTPACE_IMPORT(cudnnDestroy);
  OUTPACE_IMPORT(cudnnSetStream);
  OUTPACE_IMPORT(cudnnBackendCreateDescriptor);
  OUTPACE_IMPORT(cudnnBackendDestroyDescriptor);
  OUTPACE_IMPORT(cudnnBackendSetAttribute);
  OUTPACE_IMPORT(cudnnBackendGetAttribute);
  OUTPACE_IMPORT(cudnnBackendFinalize);
  OUTPACE_IMPORT(cudnnBackendExecute);
};

const Cudnn& cudnn();

// Throws a Refusal with cuDNN's own explanation. `action` completes "cuDNN cannot ...".
void require(cudnnStatus_t status, std::string_view action);

// A descriptor of cuDNN's backend API. It keeps alive the descriptors that it refers to or came from.
// Copies share it.
class Descriptor {
 public:
  using Attribute = cudnnBackendAttributeName_t;
  using Type = cudnnBackendAttributeType_t;

  explicit Descriptor(cudnnBackendDescriptorType_t type);

  template <typename Value>
  Descriptor& set(Attribute attribute, Type type, const Value& value) {
    return set_array(attribute, type, 1, &value);
  }
  template <typename Value>
  Descriptor& set(Attribute attribute, Type type, const std::vector<Value>& values) {
    return set_array(attribute, type, std::ssize(values), values.data());
  }
  Descriptor& refer(Attribute attribute, const std::vector<Descriptor>& others);
  Descriptor& finalize(std::string_view action);

  template <typename Value>
  Value value(Attribute attribute, Type type) const {
    Value result = {};
    read(attribute, type, 1, &result);
    return result;
  }
  // Up to `most` values.
  template <typename Value>
  std::vector<Value> values(Attribute attribute, Type type, int64_t most) const {
    std::vector<Value> result(most);
    result.resize(std::min(most, read(attribute, type, most, result.data())));
    return result;
  }
  Descriptor child(Attribute attribute, cudnnBackendDescriptorType_t type) const;
  std::vector<Descriptor> children(Attribute attribute, cudnnBackendDescriptorType_t type) const;

  cudnnBackendDescriptor_t get() const { return state_->handle.get(); }

 private:
  struct State {
    std::vector<std::shared_ptr<State>> needed;
    std::shared_ptr<void> handle;  // destroyed before what it needs
  };

  // cuDNN answers by filling in descriptors that the caller has created.
  Descriptor blank_child(cudnnBackendDescriptorType_t type) const;
  Descriptor& set_array(Attribute attribute, Type type, int64_t count, const void* values);
  int64_t read(Attribute attribute, Type type, int64_t most, void* values) const;

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace outpace::cuda
