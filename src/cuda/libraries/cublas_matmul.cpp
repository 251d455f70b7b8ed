#include "cuda/libraries/cublas_matmul.h"

#include <cublasLt.h>

#include <limits>

// cuBLASLt is column-major, and a row-major matrix read that way is its transpose. So it is asked for
// output' = right' x left', which also puts the bias along its rows, where it wants it.
namespace outpace::cuda {
namespace {

constexpr const char* kLibraryName = "libcublasLt.so.13";
constexpr int64_t kCublasAlignment = 256;

struct Cublas {
  SharedLibrary library{kLibraryName,
                        "install CUDA 13's cuBLAS, as with `pip install 'nvidia-cublas==13.*'`"};

  OUTPACE_IMPORT(cublasLtGetVersion);
  OUTPACE_IMPORT(cublasLtGetStatusName);
  OUTPACE_IMPORT(cublasLtCreate);
  OUTPACE_IMPORT(cublasLtDestroy);
  OUTPACE_IMPORT(cublasLtMatrixLayoutCreate);
  OUTPACE_IMPORT(cublasLtMatrixLayoutDestroy);
  OUTPACE_IMPORT(cublasLtMatrixLayoutSetAttribute);
  OUTPACE_IMPORT(cublasLtMatmulDescCreate);
  OUTPACE_IMPORT(cublasLtMatmulDescDestroy);
  OUTPACE_IMPORT(cublasLtMatmulDescSetAttribute);
  OUTPACE_IMPORT(cublasLtMatmulPreferenceCreate);
  OUTPACE_IMPORT(cublasLtMatmulPreferenceDestroy);
  OUTPACE_IMPORT(cublasLtMatmulPreferenceSetAttribute);
  OUTPACE_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  OUTPACE_IMPORT(cublasLtMatmul);
};

const Cublas& cublas() {
  static const Cublas api;
  return api;
}

void require(cublasStatus_t status, std::string_view action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  if (status == CUBLAS_STATUS_ALLOC_FAILED) throw OutOfMemory(fmt::format("cuBLASLt cannot {}", action));
  throw Refusal(fmt::format("cuBLASLt cannot {}: {}", action, cublas().cublasLtGetStatusName(status)));
}

// The type of `value` must be the one that the attribute is documented with.
template <typename Setter, typename Object, typename Attribute, typename Value>
void set(Setter setter, const std::shared_ptr<Object>& object, Attribute attribute, Value value) {
  require(setter(object.get(), attribute, &value, sizeof value), "set an attribute");
}

cudaDataType cublas_type(DType dtype) {
  switch (dtype) {
    case DType::f32: return CUDA_R_32F;
    case DType::f16: return CUDA_R_16F;
    case DType::bf16: return CUDA_R_16BF;
    default: throw Refusal(fmt::format("cuBLASLt is not used for {}", name_of(dtype)));
  }
}

struct Matrix {
  void* data;
  std::shared_ptr<cublasLtMatrixLayoutOpaque_t> layout;
  int32_t operation;   // a cublasOperation_t
  uint32_t alignment;  // bytes, of every column of every batch
};

Matrix describe_matrix(const Strided& tensor, const Locator& locate, bool may_transpose) {
  const Shape &shape = tensor.shape, &strides = tensor.strides;
  ensure(shape.size() == 3 && strides.size() == 3, "a product's operands have three axes");
  const bool transposed = may_transpose && (shape[2] > 1 ? strides[2] != 1 : shape[1] > 1 && strides[1] == 1);
  const int inner = transposed ? 1 : 2, outer = 3 - inner;
  // A lone column may claim any spacing, and an aligned one admits the fast kernels.
  const int64_t leading = shape[outer] > 1 ? strides[outer] : round_up(shape[inner], 8);
  const int64_t batch_stride = shape[0] > 1 ? strides[0] : 0;
  if ((shape[inner] > 1 && strides[inner] != 1) || leading < shape[inner] || batch_stride < 0 ||
      std::ranges::min(shape) == 0 || std::ranges::max(shape) > std::numeric_limits<int32_t>::max()) {
    throw Refusal(
        fmt::format("cuBLASLt cannot address {} with strides {}", to_string(shape), to_string(strides)));
  }

  const Cublas& api = cublas();
  cublasLtMatrixLayout_t created = nullptr;
  require(api.cublasLtMatrixLayoutCreate(&created, cublas_type(tensor.dtype), shape[inner], shape[outer],
                                         leading),
          "describe a matrix");
  const std::shared_ptr<cublasLtMatrixLayoutOpaque_t> layout(created, api.cublasLtMatrixLayoutDestroy);
  set(api.cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
      static_cast<int32_t>(shape[0]));
  set(api.cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
      batch_stride);
  const int64_t offsets = tensor.address.byte_offset | (leading | batch_stride) * size_of(tensor.dtype);
  return {locate(tensor.address), layout, transposed ? CUBLAS_OP_T : CUBLAS_OP_N,
          static_cast<uint32_t>(alignment_of(offsets, kCublasAlignment))};
}

// d = epilogue(a x b + beta * c), in cuBLASLt's terms.
class ProductCall {
 public:
  ProductCall(std::shared_ptr<cublasLtContext> handle, const CublasMatmul& product, const Locator& locate)
      : handle_(std::move(handle)),
        a_(describe_matrix(product.right, locate, true)),
        b_(describe_matrix(product.left, locate, true)),
        c_(describe_matrix(product.residual.value_or(product.output), locate, false)),
        d_(describe_matrix(product.output, locate, false)),
        beta_(product.residual ? 1 : 0),
        workspace_(product.workspace_bytes > 0 ? locate(product.workspace) : nullptr),
        workspace_bytes_(product.workspace_bytes) {
    describe_operation(product, locate);
    choose_algorithm(product.choice);
  }

  void enqueue(CUstream stream) const {
    const float alpha = 1;
    require(cublas().cublasLtMatmul(handle_.get(), operation_.get(), &alpha, a_.data, a_.layout.get(),
                                    b_.data, b_.layout.get(), &beta_, c_.data, c_.layout.get(), d_.data,
                                    d_.layout.get(), &algorithm_, workspace_, workspace_bytes_, stream),
            "run this product");
  }

 private:
  void describe_operation(const CublasMatmul& product, const Locator& locate) {
    const Cublas& api = cublas();
    const bool tf32 = product.tf32 && product.left.dtype == DType::f32;
    cublasLtMatmulDesc_t created = nullptr;
    require(api.cublasLtMatmulDescCreate(&created, tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
                                         CUDA_R_32F),
            "describe a product");
    operation_.reset(created, api.cublasLtMatmulDescDestroy);
    const auto setter = api.cublasLtMatmulDescSetAttribute;
    set(setter, operation_, CUBLASLT_MATMUL_DESC_TRANSA, a_.operation);
    set(setter, operation_, CUBLASLT_MATMUL_DESC_TRANSB, b_.operation);
    uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
    if (const auto& bias = product.bias) {
      if (bias->dtype != product.output.dtype || (bias->shape.back() > 1 && bias->strides.back() != 1)) {
        throw Refusal("cuBLASLt needs a dense bias of the output's type");
      }
      epilogue = CUBLASLT_EPILOGUE_BIAS;
      set(setter, operation_, CUBLASLT_MATMUL_DESC_BIAS_POINTER, locate(bias->address));
    }
    set(setter, operation_, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
  }

  void choose_algorithm(int choice) {
    const Cublas& api = cublas();
    cublasLtMatmulPreference_t created = nullptr;
    require(api.cublasLtMatmulPreferenceCreate(&created), "describe a search");
    const std::shared_ptr<cublasLtMatmulPreferenceOpaque_t> preference(created,
                                                                       api.cublasLtMatmulPreferenceDestroy);
    const auto setter = api.cublasLtMatmulPreferenceSetAttribute;
    set(setter, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes_);
    // The other schemes add up partial sums in the output's type.
    set(setter, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
        uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    set(setter, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, a_.alignment);
    set(setter, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, b_.alignment);
    set(setter, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, c_.alignment);
    set(setter, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, d_.alignment);

    constexpr int kFewestAsked = 8;  // the same question for every choice gets the same ranking
    std::vector<cublasLtMatmulHeuristicResult_t> results(std::max(kFewestAsked, choice + 1));
    int count = 0;
    require(api.cublasLtMatmulAlgoGetHeuristic(
                handle_.get(), operation_.get(), a_.layout.get(), b_.layout.get(), c_.layout.get(),
                d_.layout.get(), preference.get(), static_cast<int>(results.size()), results.data(), &count),
            "find an algorithm");
    results.resize(count);
    std::erase_if(results, [&](const cublasLtMatmulHeuristicResult_t& result) {
      return result.state != CUBLAS_STATUS_SUCCESS || result.workspaceSize > workspace_bytes_;
    });
    if (choice >= results.size())
      throw Refusal(fmt::format("cuBLASLt has {} suitable algorithms", results.size()));
    algorithm_ = results[choice].algo;
  }

  std::shared_ptr<cublasLtContext> handle_;
  Matrix a_, b_, c_, d_;
  float beta_;
  void* workspace_;
  uint64_t workspace_bytes_;
  std::shared_ptr<cublasLtMatmulDescOpaque_t> operation_;
  cublasLtMatmulAlgo_t algorithm_ = {};
};

}  // namespace

bool cublas_installed() { return SharedLibrary::is_installed(kLibraryName); }

Component cublas_component() {
  return inspect_component("cuBLASLt", [](Component& component) {
    const size_t version = cublas().cublasLtGetVersion();
    component.version = fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
    component.location = cublas().library.path();
  });
}

Command CublasProducts::command_for(const CublasMatmul& product, const Locator& locate) {
  if (!handle_) {
    cublasLtHandle_t handle = nullptr;
    if (const cublasStatus_t status = cublas().cublasLtCreate(&handle); status != CUBLAS_STATUS_SUCCESS) {
      if (status == CUBLAS_STATUS_ALLOC_FAILED) throw OutOfMemory("cuBLASLt cannot start");
      fail(ErrorKind::device, "cuBLASLt cannot start ({}); see `outpace env`",
           cublas().cublasLtGetStatusName(status));
    }
    handle_ = own(handle, cublas().cublasLtDestroy);
  }
  const auto call = std::make_shared<const ProductCall>(handle_, product, locate);
  return {[call](CUstream stream) { call->enqueue(stream); }};
}

}  // namespace outpace::cuda
