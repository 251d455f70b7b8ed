#include "cuda/libraries/cudnn_conv.h"

#include <deque>

#include "cuda/libraries/cudnn_api.h"

namespace outpace::cuda {
namespace {

enum TensorId : int64_t { kInput = 1, kWeights, kOutput, kBias, kResidual, kFirstVirtual };

constexpr int64_t kCudnnAlignment = 16;

cudnnDataType_t cudnn_type(DType dtype) {
  switch (dtype) {
    case DType::f32: return CUDNN_DATA_FLOAT;
    case DType::f16: return CUDNN_DATA_HALF;
    case DType::bf16: return CUDNN_DATA_BFLOAT16;
    default: throw Refusal(fmt::format("cuDNN is not used for {}", name_of(dtype)));
  }
}

// cuDNN infers the layout from every stride, so axes of extent one get those of a channels-last tensor.
// So do all axes if no strides are given.
Shape channels_last_strides(const Shape& shape, const Shape& given) {
  const int rank = static_cast<int>(shape.size());
  Axes innermost_first = {1};
  for (int axis = rank - 1; axis > 1; --axis) innermost_first.push_back(axis);
  innermost_first.push_back(0);
  Shape strides(rank);
  int64_t span = 1;
  for (const int axis : innermost_first) {
    strides[axis] = shape[axis] > 1 && !given.empty() ? given[axis] : span;
    span = strides[axis] * shape[axis];
  }
  return strides;
}

int64_t alignment_of_start(const Strided& tensor) {
  return alignment_of(tensor.address.byte_offset, kCudnnAlignment);
}

Descriptor describe_tensor(const Strided& tensor, int64_t id) {
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, cudnn_type(tensor.dtype))
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, tensor.shape)
      .set(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, channels_last_strides(tensor.shape, tensor.strides))
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, alignment_of_start(tensor))
      .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, id >= kFirstVirtual)
      .finalize("describe a tensor");
}

// cuDNN derives the number of groups from the channels of the input and the weights.
Descriptor describe_convolution(const CudnnConv& call, const Descriptor& result) {
  const Descriptor geometry =
      Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
          .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
          .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64,
               static_cast<int64_t>(call.conv.strides.size()))
          .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, call.conv.pads_before)
          .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, call.conv.pads_after)
          .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, call.conv.dilations)
          .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, call.conv.strides)
          .finalize("describe a convolution");
  return Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
      .refer(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, {describe_tensor(call.input, kInput)})
      .refer(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, {describe_tensor(call.weights, kWeights)})
      .refer(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, {result})
      .refer(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, {geometry})
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.0F)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.0F)
      .finalize("accept this convolution");
}

// Adds `scale` times `addend` to the running value.
struct Pointwise {
  Descriptor addend;
  float scale = 1;
};

Descriptor describe_pointwise(const Pointwise& link, const Descriptor& value, const Descriptor& result) {
  const Descriptor function =
      Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
          .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, CUDNN_POINTWISE_ADD)
          .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .finalize("describe an epilogue");
  return Descriptor(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
      .refer(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, {function})
      .refer(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, {value})
      .refer(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, {result})
      .set(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, CUDNN_TYPE_FLOAT, 1.0F)
      .set(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, CUDNN_TYPE_FLOAT, link.scale)
      .refer(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, {link.addend})
      .finalize("accept this epilogue");
}

// The order is that of the precompiled fused kernels: residual, then bias. They may insist on a
// residual; `idle_residual` gives them the output scaled by zero, which they do not read.
std::vector<Descriptor> describe_operations(const CudnnConv& call, bool idle_residual) {
  std::vector<Pointwise> links;
  if (call.residual) links.push_back({describe_tensor(*call.residual, kResidual)});
  if (idle_residual) links.push_back({describe_tensor(call.output, kResidual), 0});
  if (call.bias) links.push_back({describe_tensor(*call.bias, kBias)});

  std::vector<Descriptor> values;
  const Strided unstored{{}, DType::f32, call.output.shape, {}};
  for (int64_t index = 0; index < links.size(); ++index)
    values.push_back(describe_tensor(unstored, kFirstVirtual + index));
  values.push_back(describe_tensor(call.output, kOutput));

  std::vector<Descriptor> operations = {describe_convolution(call, values[0])};
  for (size_t index = 0; index < links.size(); ++index) {
    operations.push_back(describe_pointwise(links[index], values[index], values[index + 1]));
  }
  return operations;
}

// These methods spread a NaN, or the rounding error of a huge pixel, to outputs that do not read it.
bool mixes_windows(cudnnBackendNumericalNote_t note) {
  return note == CUDNN_NUMERICAL_NOTE_FFT || note == CUDNN_NUMERICAL_NOTE_WINOGRAD ||
         note == CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_4x4 || note == CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6 ||
         note == CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13;
}

// The kernels "implicit_gemm_indexed_wo_smem" for float16 store a sum of minus infinity as zero. No note
// tells of it, so they are known by their engine's index. Fused graphs number their engines apart from plain
// ones. Both numbers are the same in cuDNN 9.14 and 9.19.
bool drops_minus_infinity(const Descriptor& engine, const CudnnConv& call) {
  constexpr int64_t kPlainIndex = 47, kFusedIndex = 32;
  const auto index = engine.value<int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64);
  return call.input.dtype == DType::f16 && index == (call.bias || call.residual ? kFusedIndex : kPlainIndex);
}

// Engines that compile at run time are left out too: they would add seconds to every load of a model.
bool is_acceptable(const Descriptor& configuration, const CudnnConv& call) {
  const bool allow_tensor_cores = call.tf32 || call.input.dtype != DType::f32;
  const Descriptor engine = configuration.child(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  if (drops_minus_infinity(engine, call)) return false;
  for (const auto note : engine.values<cudnnBackendNumericalNote_t>(
           CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT)) {
    if (note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC || note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
        note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION || mixes_windows(note) ||
        (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && !allow_tensor_cores)) {
      return false;
    }
  }
  const auto behavior = engine.values<cudnnBackendBehaviorNote_t>(
      CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
  return std::ranges::count(behavior, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) == 0;
}

// Everything that decides which engines there are.
std::string problem_key(const CudnnConv& call) {
  const auto text = [](const std::optional<Strided>& tensor) {
    if (!tensor) return std::string("none");
    return fmt::format("{} {} {} {}", name_of(tensor->dtype), to_string(tensor->shape),
                       to_string(tensor->strides), alignment_of_start(*tensor));
  };
  return fmt::format("{};{};{};{};{};{};{};{};{};{};{}", text(call.input), text(call.weights),
                     text(call.output), text(call.bias), text(call.residual), to_string(call.conv.strides),
                     to_string(call.conv.dilations), to_string(call.conv.pads_before),
                     to_string(call.conv.pads_after), call.tf32, call.workspace_bytes);
}

Descriptor describe_pointers(const CudnnConv& call, bool idle_residual, const Locator& locate) {
  std::vector<int64_t> ids;
  std::vector<void*> pointers;
  const auto add = [&](TensorId id, const Strided& tensor) {
    ids.push_back(id);
    pointers.push_back(locate(tensor.address));
  };
  add(kInput, call.input);
  add(kWeights, call.weights);
  add(kOutput, call.output);
  if (call.bias) add(kBias, *call.bias);
  if (call.residual || idle_residual) add(kResidual, call.residual.value_or(call.output));
  void* const workspace = call.workspace_bytes > 0 ? locate(call.workspace) : nullptr;
  return Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
      .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, pointers)
      .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, ids)
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace)
      .finalize("take these addresses");
}

}  // namespace

// The workable execution plans of one problem, best first. They are built only as far as asked for.
class CudnnConvolutions::Engines {
 public:
  struct Engine {
    Descriptor plan;
    bool idle_residual;
  };

  Engines(std::shared_ptr<cudnnContext> handle, CudnnConv call)
      : handle_(std::move(handle)), call_(std::move(call)) {
    for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
      queries_.push_back({mode, false});
      if (call_.bias && !call_.residual) queries_.push_back({mode, true});
    }
  }

  const Engine& at(int choice) {
    while (choice >= engines_.size()) {
      if (queries_.empty() && configurations_.empty()) {
        throw Refusal(fmt::format("cuDNN has {} suitable engines{}", engines_.size(), reasons_));
      }
      try {
        configurations_.empty() ? ask_heuristics() : try_configuration();
      } catch (const Refusal& refusal) {
        constexpr size_t kEnoughReasons = 400;
        if (reasons_.size() < kEnoughReasons && reasons_.find(refusal.what()) == std::string::npos) {
          reasons_ += fmt::format("; {}", refusal.what());
        }
      }
    }
    return engines_[choice];
  }

 private:
  struct Query {
    cudnnBackendHeurMode_t mode;
    bool idle_residual;
  };

  void ask_heuristics() {
    const Query query = queries_.front();
    queries_.pop_front();
    // Once one spelling of the graph works, the other would only repeat its kernels.
    if (!engines_.empty() && engines_.front().idle_residual != query.idle_residual) return;
    idle_residual_ = query.idle_residual;
    const Descriptor graph =
        Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
            .refer(CUDNN_ATTR_OPERATIONGRAPH_OPS, describe_operations(call_, idle_residual_))
            .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle_.get())
            .finalize("accept this graph");
    const Descriptor heuristics = Descriptor(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                                      .refer(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, {graph})
                                      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, query.mode)
                                      .finalize("rank engines");
    const auto ranked =
        heuristics.children(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    configurations_.assign(ranked.begin(), ranked.end());
  }

  void try_configuration() {
    const Descriptor configuration = configurations_.front();
    configurations_.pop_front();
    if (!is_acceptable(configuration, call_)) {
      throw Refusal("some are imprecise, nondeterministic or compiled at run time");
    }
    const Descriptor plan = Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
                                .refer(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, {configuration})
                                .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle_.get())
                                .finalize("build a plan");
    const auto workspace = plan.value<int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64);
    if (workspace > call_.workspace_bytes) throw Refusal("some need more workspace");
    engines_.push_back({plan, idle_residual_});
  }

  std::shared_ptr<cudnnContext> handle_;
  CudnnConv call_;
  std::deque<Query> queries_;
  std::deque<Descriptor> configurations_;  // the last query's answers that are not tried yet
  bool idle_residual_ = false;             // of that query
  std::vector<Engine> engines_;
  std::string reasons_;  // why engines were passed over
};

bool cudnn_installed() { return SharedLibrary::is_installed(kCudnnLibraryName); }

Component cudnn_component() {
  return inspect_component("cuDNN", [](Component& component) {
    const size_t version = cudnn().cudnnGetVersion();
    component.version = fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
    component.location = cudnn().library.path();
  });
}

Command CudnnConvolutions::command_for(const CudnnConv& conv, const Locator& locate) {
  if (!handle_) {
    cudnnHandle_t handle = nullptr;
    if (const cudnnStatus_t status = cudnn().cudnnCreate(&handle); status != CUDNN_STATUS_SUCCESS) {
      if (status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED)
        throw OutOfMemory("cuDNN cannot start");
      fail(ErrorKind::device, "cuDNN cannot start ({}); see `outpace env`",
           cudnn().cudnnGetErrorString(status));
    }
    handle_ = own(handle, cudnn().cudnnDestroy);
  }
  constexpr size_t kMostProblems = 4096;  // dynamic shapes bring ever more
  if (engines_.size() > kMostProblems) engines_.clear();
  std::shared_ptr<Engines>& engines = engines_[problem_key(conv)];
  if (!engines) engines = std::make_shared<Engines>(handle_, conv);
  const Engines::Engine& engine = engines->at(conv.choice);
  const Descriptor pointers = describe_pointers(conv, engine.idle_residual, locate);
  return {[handle = handle_, plan = engine.plan, pointers](CUstream stream) {
    require(cudnn().cudnnSetStream(handle.get(), stream), "use a stream");
    require(cudnn().cudnnBackendExecute(handle.get(), plan.get(), pointers.get()), "run this convolution");
  }};
}

}  // namespace outpace::cuda
