#include "cpu/onednn.h"

#include <dlfcn.h>

#include <cmath>
#include <dnnl.hpp>
#include <set>

#include "base/error.h"

namespace outpace::cpu::onednn {

using Description = dnnl::memory::desc;

struct Argument {
  int role;
  Description description;
};

namespace {

using Algorithm = dnnl::algorithm;
using ConvChoice = dnnl::convolution_forward::primitive_desc;

constexpr size_t kMostPostOps = 16;
constexpr int64_t kManyGroups = 8;

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

// Turns oneDNN's exceptions into ours.
template <typename Work>
auto checked(const Work& work) {
  try {
    return work();
  } catch (const dnnl::error& error) {
    if (error.status == dnnl_out_of_memory)
      fail(ErrorKind::device, "oneDNN ran out of memory; use smaller shapes");
    fail(ErrorKind::device, "oneDNN {} failed: {}", version(), error.what());
  }
}

bool has_instructions(unsigned wanted) {
  return (static_cast<unsigned>(dnnl_get_effective_cpu_isa()) & wanted) == wanted;
}

dnnl::memory::data_type type_of(DType type) {
  return type == DType::bf16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32;
}

Description channels_last_memory(const Shape& shape, DType type) {
  using Tag = dnnl::memory::format_tag;
  constexpr Tag kByRank[] = {Tag::nwc, Tag::nhwc, Tag::ndhwc};
  return {shape, type_of(type), kByRank[shape.size() - 3]};
}

struct Pointwise {
  Algorithm algorithm;
  float alpha = 0, beta = 0;
};

struct ConvArguments {
  Description input, weights, bias, output;
  Shape strides, gaps, pads_before, pads_after;
};

#if DNNL_VERSION_MAJOR >= 3
void append(dnnl::post_ops& chain, Pointwise op) { chain.append_eltwise(op.algorithm, op.alpha, op.beta); }

ConvChoice choose(const ConvArguments& of, const dnnl::primitive_attr& attributes) {
  return {engine(),
          dnnl::prop_kind::forward_inference,
          Algorithm::convolution_direct,
          of.input,
          of.weights,
          of.bias,
          of.output,
          of.strides,
          of.gaps,
          of.pads_before,
          of.pads_after,
          attributes,
          /*allow_empty=*/true};
}

Shape extents_of(const Description& description) { return description.get_dims(); }

std::vector<Shape> layout_of(const Description& description) {
  return {description.get_strides(), description.get_inner_blks(), description.get_inner_idxs()};
}
#else
void append(dnnl::post_ops& chain, Pointwise op) { chain.append_eltwise(1, op.algorithm, op.alpha, op.beta); }

ConvChoice choose(const ConvArguments& of, const dnnl::primitive_attr& attributes) {
  const dnnl::convolution_forward::desc operation(
      dnnl::prop_kind::forward_inference, Algorithm::convolution_direct, of.input, of.weights, of.bias,
      of.output, of.strides, of.gaps, of.pads_before, of.pads_after);
  return {operation, attributes, engine(), /*allow_empty=*/true};
}

Shape extents_of(const Description& description) { return description.dims(); }

std::vector<Shape> layout_of(const Description& description) {
  const dnnl_blocking_desc_t& blocking = description.data.format_desc.blocking;
  return {Shape(blocking.strides, blocking.strides + description.data.ndims),
          Shape(blocking.inner_blks, blocking.inner_blks + blocking.inner_nblks),
          Shape(blocking.inner_idxs, blocking.inner_idxs + blocking.inner_nblks)};
}
#endif

std::optional<Pointwise> with_number(Op op, float number) {
  if (!std::isfinite(number)) return std::nullopt;
  switch (op) {
    case Op::add: return Pointwise{Algorithm::eltwise_linear, 1, number};
    case Op::sub: return Pointwise{Algorithm::eltwise_linear, 1, -number};
    case Op::mul: return Pointwise{Algorithm::eltwise_linear, number, 0};
    case Op::div: return std::isnormal(1 / number) ? with_number(Op::mul, 1 / number) : std::nullopt;
    // oneDNN's ReLU and clip turn NaN into a bound. An ELU without its curve does not.
    case Op::max: return number == 0 ? std::optional(Pointwise{Algorithm::eltwise_elu}) : std::nullopt;
    default: return std::nullopt;
  }
}

std::optional<Pointwise> pointwise_of(const EpilogueChain::Link& link) {
  if (link.number) return with_number(link.op, static_cast<float>(*link.number));
  switch (link.op) {
    case Op::neg: return with_number(Op::mul, -1);
    case Op::abs: return Pointwise{Algorithm::eltwise_abs};
    case Op::tanh: return Pointwise{Algorithm::eltwise_tanh};
    case Op::sigmoid: return Pointwise{Algorithm::eltwise_logistic};
    case Op::gelu: return Pointwise{Algorithm::eltwise_gelu_erf};
    case Op::gelu_tanh: return Pointwise{Algorithm::eltwise_gelu_tanh};
    default: return std::nullopt;
  }
}

std::optional<Algorithm> binary_of(Op op) {
  switch (op) {
    case Op::add: return Algorithm::binary_add;
    case Op::sub: return Algorithm::binary_sub;
    case Op::mul: return Algorithm::binary_mul;
    default: return std::nullopt;
  }
}

// One function for a scale and then a shift.
std::optional<Pointwise> merged(Pointwise first, std::optional<Pointwise> second) {
  const bool are_linear =
      first.algorithm == Algorithm::eltwise_linear && second && second->algorithm == first.algorithm;
  if (!are_linear || first.beta != 0 || second->alpha != 1) return std::nullopt;
  return Pointwise{first.algorithm, first.alpha, second->beta};
}

// Adding zero turns the -0 that an ELU gives for negative numbers into a ReLU's 0.
std::vector<PostOp> with_positive_zeros(const std::vector<PostOp>& post_ops) {
  std::vector<PostOp> all;
  for (const PostOp& post_op : post_ops) {
    all.push_back(post_op);
    if (post_op.link.op == Op::max) all.push_back({{Op::add, 0.0}});
  }
  return all;
}

// Also lists the tensors that the chain reads.
std::optional<dnnl::post_ops> chain_of(const ConvProblem& problem, std::vector<Argument>& tensors) {
  const std::vector<PostOp> post_ops = with_positive_zeros(problem.post_ops);
  if (post_ops.size() > kMostPostOps) return std::nullopt;
  dnnl::post_ops chain;
  if (problem.adds_to_output) chain.append_sum();
  std::set<Algorithm> used;
  for (size_t i = 0; i < post_ops.size(); ++i) {
    const EpilogueChain::Link& link = post_ops[i].link;
    if (link.tensor) {
      const std::optional<Algorithm> algorithm = binary_of(link.op);
      // With a single pixel, oneDNN 2.6 mistakes how the tensor is broadcast and reads the wrong channels.
      if (!algorithm || element_count(problem.output) == problem.output[1]) return std::nullopt;
      tensors.push_back({DNNL_ARG_ATTR_MULTIPLE_POST_OP(chain.len()) | DNNL_ARG_SRC_1,
                         channels_last_memory(link.tensor->shape, post_ops[i].tensor_type)});
      chain.append_binary(*algorithm, tensors.back().description);
      continue;
    }
    std::optional<Pointwise> pointwise = pointwise_of(link);
    if (!pointwise) return std::nullopt;
    if (i + 1 < post_ops.size()) {
      if (const auto both = merged(*pointwise, pointwise_of(post_ops[i + 1].link))) {
        pointwise = both;
        ++i;
      }
    }
    // oneDNN 2.6 gives every use of an algorithm in a chain the parameters of the first.
    if (!used.insert(pointwise->algorithm).second) return std::nullopt;
    append(chain, *pointwise);
  }
  return chain;
}

bool is_fast(const std::string& implementation, const ConvProblem& problem) {
  const auto is = [&](const char* family) { return implementation.find(family) != std::string::npos; };
  if (implementation.starts_with("ref")) return false;
  // Kernels for dense convolutions take the groups of a depthwise one singly, in one lane of a vector.
  const bool is_depthwise = problem.conv.groups >= kManyGroups && problem.weights[1] == 1 &&
                            problem.weights[0] == problem.conv.groups;
  if (is_depthwise) return is("_dw");
  // Behind a general matrix product, post-ops are a scalar loop.
  return !is("gemm") || is("brgemm") || problem.post_ops.empty();
}

ConvArguments arguments_of(const ConvProblem& problem) {
  const Conv& conv = problem.conv;
  Shape weights = problem.weights;
  if (conv.groups > 1) {
    weights[0] /= conv.groups;
    weights.insert(weights.begin(), conv.groups);
  }
  Shape gaps = conv.dilations;
  for (int64_t& gap : gaps) --gap;
  const Description bias({problem.output[1]}, type_of(DType::f32), dnnl::memory::format_tag::a);
  return {channels_last_memory(problem.input, problem.operand_type),
          {weights, type_of(problem.operand_type), dnnl::memory::format_tag::any},
          problem.has_bias ? bias : Description(),
          channels_last_memory(problem.output, problem.output_type),
          conv.strides,
          gaps,
          conv.pads_before,
          conv.pads_after};
}

}  // namespace

struct Primitive::Code {
  dnnl::primitive primitive;
  std::vector<Argument> arguments;
  std::string implementation;

  const Description& weights() const { return arguments[1].description; }
  const Description& scratch() const { return arguments[3].description; }
};

struct Primitive::Session {
  dnnl::stream stream{engine()};
  std::vector<dnnl::memory> memories;
  std::vector<dnnl_exec_arg_t> arguments;
};

std::string version() {
  const dnnl_version_t* loaded = dnnl_version();
  return fmt::format("{}.{}.{}", loaded->major, loaded->minor, loaded->patch);
}

std::string library_path() {
  Dl_info info{};
  return dladdr(dnnl_version(), &info) != 0 ? info.dli_fname : "";
}

bool has_avx512() { return has_instructions(dnnl_cpu_isa_avx512_core); }
bool has_bf16() { return has_instructions(dnnl_cpu_isa_avx512_core_bf16); }
bool has_matrix_units() { return has_instructions(dnnl_cpu_isa_avx512_core_amx); }

// oneDNN 2.6 crashes on a sum and an activation in the code that it keeps for padded borders.
bool can_add_to_output(const Conv& conv) {
  const Shape none(conv.pads_before.size(), 0);
  return conv.pads_before == none && conv.pads_after == none;
}

bool multiply(int64_t rows, int64_t columns, int64_t depth, float scale, Matrix left, Matrix right,
              float* result, int64_t result_leading) {
  return dnnl_sgemm(left.transposed ? 'T' : 'N', right.transposed ? 'T' : 'N', rows, columns, depth, scale,
                    left.data, left.leading, right.data, right.leading, 0, result,
                    result_leading) == dnnl_success;
}

Primitive::Primitive(std::shared_ptr<const Code> code) : code_(std::move(code)) {}
Primitive::Primitive(const Primitive& other) : code_(other.code_) {}
Primitive::~Primitive() = default;

std::optional<Primitive> Primitive::convolution(const ConvProblem& problem) {
  return checked([&]() -> std::optional<Primitive> {
    std::vector<Argument> tensors;
    const std::optional<dnnl::post_ops> chain = chain_of(problem, tensors);
    if (!chain) return std::nullopt;
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    attributes.set_post_ops(*chain);
    const ConvArguments wanted = arguments_of(problem);
    const ConvChoice choice = choose(wanted, attributes);
    if (!choice) return std::nullopt;
    const std::string name = choice.impl_info_str();
    if (!is_fast(name, problem)) return std::nullopt;

    std::vector<Argument> arguments = {{DNNL_ARG_SRC, wanted.input},
                                       {DNNL_ARG_WEIGHTS, choice.weights_desc()},
                                       {DNNL_ARG_DST, wanted.output},
                                       {DNNL_ARG_SCRATCHPAD, choice.scratchpad_desc()}};
    if (problem.has_bias) arguments.push_back({DNNL_ARG_BIAS, wanted.bias});
    arguments.insert(arguments.end(), tensors.begin(), tensors.end());
    return Primitive(std::make_shared<const Code>(Code{dnnl::convolution_forward(choice), arguments, name}));
  });
}

Primitive Primitive::weight_packer(DType type, const Shape& strides) const {
  return checked([&] {
    const Shape extents = extents_of(code_->weights());
    Shape grouped = strides;
    if (extents.size() > strides.size()) grouped.insert(grouped.begin(), strides[0] * extents[1]);
    const Description source(extents, type_of(type), grouped);
    const dnnl::reorder::primitive_desc choice(engine(), source, engine(), code_->weights());
    return Primitive(std::make_shared<const Code>(
        Code{dnnl::reorder(choice), {{DNNL_ARG_FROM, source}, {DNNL_ARG_TO, code_->weights()}}, "reorder"}));
  });
}

int64_t Primitive::packed_bytes() const { return static_cast<int64_t>(code_->weights().get_size()); }
int64_t Primitive::scratch_bytes() const { return static_cast<int64_t>(code_->scratch().get_size()); }
std::string Primitive::implementation() const { return code_->implementation; }

std::string Primitive::packed_layout() const {
  std::string text = std::to_string(packed_bytes());
  for (const Shape& part : layout_of(code_->weights())) text += " " + to_string(part);
  return text;
}

void Primitive::set_argument(size_t position, void* address) {
  checked([&] {
    if (!session_) {
      auto session = std::make_unique<Session>();
      for (const Argument& argument : code_->arguments) {
        session->memories.emplace_back(argument.description, engine(), nullptr);
        session->arguments.push_back({argument.role, session->memories.back().get()});
      }
      session_ = std::move(session);
    }
    const dnnl::memory& memory = session_->memories[position];
    if (memory.get_data_handle() != address) memory.set_data_handle(address);
  });
}

void Primitive::run() {
  checked([&] {
    dnnl::error::wrap_c_api(
        dnnl_primitive_execute(code_->primitive.get(), session_->stream.get(),
                               static_cast<int>(session_->arguments.size()), session_->arguments.data()),
        "could not run a primitive");
  });
}

}  // namespace outpace::cpu::onednn
