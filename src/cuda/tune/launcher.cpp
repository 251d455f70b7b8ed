#include "cuda/tune/launcher.h"

#include <array>
#include <limits>

#include "cuda/lower/addresses.h"
#include "ir/custom_call.h"

namespace outpace::cuda {
namespace {

constexpr size_t kMostMapAxes = 5;

CUtensorMapDataType map_type(DType dtype) {
  if (dtype == DType::f32) return CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  if (dtype == DType::f16) return CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
  if (dtype == DType::bf16) return CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
  switch (size_of(dtype)) {
    case 1: return CU_TENSOR_MAP_DATA_TYPE_UINT8;
    case 2: return CU_TENSOR_MAP_DATA_TYPE_UINT16;
    case 4: return CU_TENSOR_MAP_DATA_TYPE_UINT32;
    default: return CU_TENSOR_MAP_DATA_TYPE_UINT64;
  }
}

CUtensorMapSwizzle map_swizzle(int bytes) {
  switch (bytes) {
    case 32: return CU_TENSOR_MAP_SWIZZLE_32B;
    case 64: return CU_TENSOR_MAP_SWIZZLE_64B;
    case 128: return CU_TENSOR_MAP_SWIZZLE_128B;
    default: ensure(bytes == 0, "a swizzle spans 0, 32, 64 or 128 bytes"); return CU_TENSOR_MAP_SWIZZLE_NONE;
  }
}

// Axes that `values` leaves out get one.
template <typename Integer>
std::array<Integer, kMostMapAxes> per_axis(const Shape& values) {
  ensure(values.size() <= kMostMapAxes, "a tensor map has at most five axes");
  std::array<Integer, kMostMapAxes> result = {1, 1, 1, 1, 1};
  std::copy(values.begin(), values.end(), result.begin());
  return result;
}

CUtensorMap encode(const TensorMap& map, const Locator& locate) {
  const auto rank = static_cast<cuuint32_t>(map.extents.size());
  ensure(map.byte_strides.size() + 1 == rank, "a tensor map has a stride for every axis but the first");
  const auto extents = per_axis<cuuint64_t>(map.extents), strides = per_axis<cuuint64_t>(map.byte_strides);
  const auto box = per_axis<cuuint32_t>(map.box), steps = per_axis<cuuint32_t>(map.steps);
  CUtensorMap encoded = {};
  CUresult result = CUDA_SUCCESS;
  if (const auto& patch = map.im2col) {
    ensure(patch->lower.size() + 2 == rank && patch->upper.size() + 2 == rank,
           "corners cover the spatial axes");
    result = driver().cuTensorMapEncodeIm2col(
        &encoded, map_type(map.dtype), rank, locate(map.address), extents.data(), strides.data(),
        patch->lower.data(), patch->upper.data(), patch->channels, patch->pixels, steps.data(),
        CU_TENSOR_MAP_INTERLEAVE_NONE, map_swizzle(map.swizzle_bytes), CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  } else {
    result = driver().cuTensorMapEncodeTiled(
        &encoded, map_type(map.dtype), rank, locate(map.address), extents.data(), strides.data(), box.data(),
        steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, map_swizzle(map.swizzle_bytes),
        CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  }
  if (result != CUDA_SUCCESS) {
    check_or_refuse(result,
                    fmt::format("encode {} tensor map (extents {}, byte strides {}, box {}, offset {})",
                                map.im2col ? "an im2col" : "a tiled", to_string(map.extents),
                                to_string(map.byte_strides), to_string(map.box), map.address.byte_offset));
  }
  return encoded;
}

// It points into itself, so it stays where it was made.
class KernelCall {
 public:
  KernelCall(const KernelLaunch& launch, CUfunction function, const Locator& locate)
      : function_(function), values_(launch.arguments.size()) {
    for (size_t index = 0; index < values_.size(); ++index) {
      if (const auto* map = std::get_if<TensorMap>(&launch.arguments[index])) {
        values_[index].map = encode(*map, locate);
      } else if (const auto* number = std::get_if<Number>(&launch.arguments[index])) {
        values_[index].words = number->words;
      } else {
        values_[index].pointer = locate(std::get<Address>(launch.arguments[index]));
      }
      arguments_.push_back(&values_[index]);
    }
    configure(launch);
  }
  KernelCall(const KernelCall&) = delete;
  KernelCall& operator=(const KernelCall&) = delete;

  void enqueue(CUstream stream) {
    config_.hStream = stream;
    check_or_refuse(driver().cuLaunchKernelEx(&config_, function_, arguments_.data(), nullptr),
                    "launch a kernel");
  }

 private:
  union alignas(128) Value {
    CUtensorMap map;
    void* pointer;
    std::array<uint64_t, 2> words;
  };

  void configure(const KernelLaunch& launch) {
    const auto [x, y, z] = launch.grid;
    if (x > std::numeric_limits<int32_t>::max() || std::max(y, z) > std::numeric_limits<uint16_t>::max()) {
      throw Refusal(fmt::format("a grid of {}x{}x{} blocks is too large", x, y, z));
    }
    config_.gridDimX = x;
    config_.gridDimY = y;
    config_.gridDimZ = z;
    config_.blockDimX = launch.threads;
    config_.blockDimY = config_.blockDimZ = 1;
    config_.sharedMemBytes = launch.shared_bytes;
    config_.attrs = attributes_.data();
    if (launch.is_cooperative) add_attribute(CU_LAUNCH_ATTRIBUTE_COOPERATIVE).cooperative = 1;
    if (launch.cluster == 1) return;
    add_attribute(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim = {static_cast<unsigned>(launch.cluster),
                                                                       1, 1};
    int resident = 0;
    check_or_refuse(driver().cuOccupancyMaxActiveClusters(&resident, function_, &config_), "form clusters");
    if (resident == 0)
      throw Refusal(fmt::format("a cluster of {} such blocks does not fit the GPU", launch.cluster));
  }

  CUlaunchAttributeValue& add_attribute(CUlaunchAttributeID id) {
    CUlaunchAttribute& attribute = attributes_.at(config_.numAttrs++);
    attribute.id = id;
    return attribute.value;
  }

  CUfunction function_;
  std::vector<Value> values_;
  std::vector<void*> arguments_;
  std::array<CUlaunchAttribute, 2> attributes_ = {};
  CUlaunchConfig config_ = {};
};

Command custom_command(const CustomLaunch& launch, const Locator& locate) {
  std::vector<const void*> inputs(launch.inputs.size());
  std::vector<void*> results(launch.results.size());
  std::ranges::transform(launch.inputs, inputs.begin(), locate);
  std::ranges::transform(launch.results, results.begin(), locate);
  return {.enqueue =
              [call = launch.call, inputs, results](CUstream stream) {
                call->on_cuda({inputs, results}, stream);
              },
          .is_recordable = launch.call->capturable};
}

}  // namespace

Commands Launcher::commands_for(const Tactic& tactic, const Kernels& kernels, const Locator& locate) {
  Commands commands;
  for (const Launch& launch : tactic.launches) {
    if (const auto* conv = std::get_if<CudnnConv>(&launch)) {
      commands.push_back(cudnn_.command_for(*conv, locate));
    } else if (const auto* product = std::get_if<CublasMatmul>(&launch)) {
      commands.push_back(cublas_.command_for(*product, locate));
    } else if (const auto* custom = std::get_if<CustomLaunch>(&launch)) {
      commands.push_back(custom_command(*custom, locate));
    } else if (const auto& kernel = std::get<KernelLaunch>(launch); std::ranges::min(kernel.grid) > 0) {
      const auto call = std::make_shared<KernelCall>(kernel, kernels.function(kernel), locate);
      commands.push_back({[call](CUstream stream) { call->enqueue(stream); }, true});
    }
  }
  return commands;
}

std::vector<Address> addresses_of(const Tactic& tactic) {
  std::vector<Address> addresses;
  for_each_address(tactic, [&](const Address& address) { addresses.push_back(address); });
  return addresses;
}

}  // namespace outpace::cuda
