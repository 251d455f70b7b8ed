#include "cuda/lower/tactic_writer.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/error.h"
#include "plan/storage_type.h"
#include "plan/strides.h"

namespace outpace::cuda {
namespace {

// At 16 bytes each, these take half of what a launch may pass. Any further sizes are literals.
constexpr size_t kMostParameters = 1000;

uint64_t bits_of(DType dtype, Scalar value) {
  if (dtype == DType::f64) return std::bit_cast<uint64_t>(value.real);
  return is_float(dtype) ? std::bit_cast<uint32_t>(static_cast<float>(value.real))
                         : static_cast<uint64_t>(value.integer);
}

}  // namespace

BufferId TacticWriter::number(Memory memory) {
  own_.push_back(memory);
  return static_cast<BufferId>(plan_.buffers.size() + own_.size() - 1);
}

BufferId TacticWriter::scratch(DType dtype, int64_t elements) {
  tactic_.scratch_bytes.push_back(elements * size_of(dtype));
  return number({{Address::Base::scratch, static_cast<int>(tactic_.scratch_bytes.size() - 1)}, dtype, false});
}

BufferId TacticWriter::counters(int64_t count) {
  ensure(std::exchange(tactic_.counters, count) == 0, "a tactic has one set of counters");
  return number({{Address::Base::counters}, DType::u32, false});
}

BufferId TacticWriter::packed(const View& source, const std::string& form, DType dtype,
                              std::function<Tensor(const Tensor&)> arrange) {
  const std::string whole_form = fmt::format("{} {} {} {} {}", source.offset, to_string(source.shape),
                                             to_string(source.strides), form, name_of(dtype));
  const auto make_from = [&plan = plan_, source, dtype, arrange = std::move(arrange)](BufferId buffer) {
    return arrange(constant_elements(plan, {buffer, source.offset, source.shape, source.strides}))
        .converted(dtype);
  };
  tactic_.packed.push_back({source.buffer, whole_form, std::bind_front(make_from, source.buffer), make_from});
  return number({{Address::Base::packed, static_cast<int>(tactic_.packed.size() - 1)}, dtype, true});
}

View TacticWriter::packed_in_order(const View& source, const Axes& order, DType dtype) {
  View permuted{source.buffer, source.offset, {}, {}};
  for (const int axis : order) {
    permuted.shape.push_back(source.shape[axis]);
    permuted.strides.push_back(source.strides[axis]);
  }
  View view = layout_in_order(source.shape, order, 1);
  view.buffer = packed(permuted, "dense", dtype, [](const Tensor& elements) { return elements; });
  return view;
}

TacticWriter::Memory TacticWriter::memory(BufferId id) const {
  if (id >= std::ssize(plan_.buffers)) return own_[id - plan_.buffers.size()];
  return {{Address::Base::buffer, id}, plan_.buffers[id].dtype, is_settled(plan_.buffers[id])};
}

bool TacticWriter::may_round_to_halves() const {
  return has_16_bits(plan_.precision) && !keeps_float32(plan_.origins, step_.origins);
}

bool TacticWriter::fixes_weights() const {
  constexpr int64_t kFewRows = 8;
  return step_.kind == StepKind::matmul && step_.region.rank() == 2 && step_.region.extents[0] <= kFewRows &&
         is_constant(plan_, step_.operands[1]);
}

bool TacticWriter::is_fixed_weight(BufferId id) const {
  if (id < 0 || !fixes_weights()) return false;
  return memory(id).address.base == Address::Base::packed ||
         (id != step_.operands[0].buffer && std::ranges::count(step_.operands, id, &View::buffer) > 0);
}

Address TacticWriter::address_of(const View& view) const {
  Memory whole = memory(view.buffer);
  whole.address.byte_offset = view.offset * size_of(whole.dtype);
  return whole.address;
}

std::string KernelWriter::parameter(std::string_view type, Argument argument) {
  parameters_.push_back({std::string(type), "p" + std::to_string(parameters_.size())});
  launch_.arguments.push_back(std::move(argument));
  return parameters_.back().name;
}

bool KernelWriter::writes_literals() const {
  return !tactic_.is_dynamic() || parameters_.size() >= kMostParameters;
}

std::string KernelWriter::number(DType dtype, Scalar value) {
  return parameter(value_type(dtype), Number{{bits_of(dtype, value)}});
}

std::string KernelWriter::size(int64_t value, std::string_view type) {
  return writes_literals() ? std::to_string(value) : parameter(type, Number{{static_cast<uint64_t>(value)}});
}

// The layout and the arithmetic are those of Divisor in kernels/common.cuh.
std::string KernelWriter::divisor(int64_t value) {
  if (!tactic_.is_dynamic()) return std::to_string(value);
  const uint64_t whole = value, narrow = std::min(whole, uint64_t{1} << 31);
  const uint64_t shift = std::bit_width(narrow - 1),
                 multiplier = (((uint64_t{1} << shift) - narrow) << 32) / narrow + 1;
  if (writes_literals()) return fmt::format("Divisor{{{}, {}, {}}}", whole, multiplier, shift);
  return parameter("Divisor", Number{{whole, multiplier | shift << 32}});
}

std::string KernelWriter::constant(DType dtype, Scalar value) {
  return tactic_.is_dynamic() ? varying_constant(dtype, value) : literal(dtype, value);
}

std::string KernelWriter::varying_constant(DType dtype, Scalar value) {
  return parameters_.size() < kMostParameters ? number(dtype, value) : literal(dtype, value);
}

std::string KernelWriter::pointer(BufferId buffer) {
  std::string& name = pointers_[buffer];
  if (name.empty()) name = pointer(View{buffer});
  return name;
}

std::string KernelWriter::pointer(const View& view) {
  return parameter(storage_type(tactic_.memory(view.buffer).dtype) + "*", tactic_.address_of(view));
}

std::string KernelWriter::tensor_map(TensorMap map) {
  return parameter("const __grid_constant__ TensorMap", std::move(map));
}

void KernelWriter::launch(const std::string& header, const std::string& definitions, const std::string& body,
                          const Geometry& geometry) {
  const int resident = geometry.blocks_per_multiprocessor;
  std::string parameters;
  for (const auto& [type, name] : parameters_)
    parameters.append(parameters.empty() ? "" : ", ").append(type).append(" ").append(name);
  launch_.source = fmt::format(
      "{}#include \"scalar.cuh\"\n#include \"{}\"\n\n{}\nextern \"C\" __global__ void "
      "__launch_bounds__({}{}) {}({}) {{\n{}}}\n",
      tactic_.may_round_to_halves() ? "#define OUTPACE_HALF_PRECISION\n" : "", header, definitions,
      geometry.threads, resident > 0 ? fmt::format(", {}", resident) : "", launch_.name, parameters, body);
  launch_.grid[0] = geometry.blocks;
  launch_.threads = geometry.threads;
  launch_.shared_bytes = geometry.shared_bytes;
  launch_.cluster = geometry.cluster;
  launch_.is_cooperative = geometry.is_cooperative;
  tactic_.add(std::move(launch_));
}

Constants& Constants::set(std::string_view name, int64_t value) {
  text_ += fmt::format("  static constexpr {} {} = {};\n", value == static_cast<int>(value) ? "int" : "i64",
                       name, value);
  return *this;
}

Constants& Constants::size(std::string_view name, int64_t value, KernelWriter& kernel,
                           std::string_view type) {
  return kernel.tactic().is_dynamic() ? member(type, name, kernel.size(value, type)) : set(name, value);
}

Constants& Constants::divisor(std::string_view name, int64_t value, KernelWriter& kernel) {
  return kernel.tactic().is_dynamic() ? member("Divisor", name, kernel.divisor(value)) : set(name, value);
}

Constants& Constants::member(std::string_view type, std::string_view name, const std::string& parameter) {
  text_ += fmt::format("  {} {};\n", type, name);
  arguments_ += parameter + ", ";
  return *this;
}

std::string Constants::as_struct(const std::string& more_members) const {
  return "struct Config {\n" + text_ + more_members + "};\n";
}

std::string storage_type(DType dtype) {
  constexpr const char* kNames[] = {"f32", "f16", "bf16", "f64", "i8",  "i16", "i32",
                                    "i64", "u8",  "u16",  "u32", "u64", "bool"};
  return kNames[static_cast<int>(dtype)];
}

std::string value_type(DType dtype) { return storage_type(computed_as(dtype)); }

// Floats are written by their bits, which is exact and covers infinities and NaN.
std::string literal(DType dtype, Scalar value) {
  const uint64_t bits = bits_of(dtype, value);
  if (dtype == DType::f64) return fmt::format("__longlong_as_double({:#x}ULL)", bits);
  if (is_float(dtype)) return fmt::format("__uint_as_float({:#x}U)", bits);
  return fmt::format("static_cast<{}>({:#x}ULL)", value_type(dtype), bits);
}

bool is_settled(const Buffer& buffer) {
  return buffer.space == Space::constant ||
         (buffer.space == Space::input && (buffer.dtype == DType::i32 || buffer.dtype == DType::i64));
}

bool is_constant(const Plan& plan, const View& view) {
  return plan.buffers[view.buffer].space == Space::constant;
}

int64_t appended_rows(const Plan& plan, const View& view) {
  const Buffer& buffer = plan.buffers[view.buffer];
  const auto grown = std::ranges::find(plan.grown_outputs, buffer.port);
  if (buffer.space != Space::output || grown == plan.grown_outputs.end() || view.shape.size() != 4) return -1;
  const Shape &before = plan.inputs[grown - plan.grown_outputs.begin()].shape,
              &after = plan.outputs[buffer.port].shape;
  const auto axis = std::ranges::mismatch(before, after).in1 - before.begin();
  if (axis == std::ssize(before)) return -1;
  const int64_t row = row_major_strides(after)[axis], matrix = row * after[axis];
  const bool is_whole = view.offset == 0 && view.strides[2] == row && view.strides[0] % matrix == 0 &&
                        view.strides[1] % matrix == 0;
  return is_whole ? after[axis] - before[axis] : -1;
}

DType dtype_of(const Plan& plan, const View& view) { return plan.buffers[view.buffer].dtype; }

bool suits_tensor_cores(const Plan& plan, const Step& step) {
  const DType dtype = dtype_of(plan, step.operands[0]);
  return is_half(dtype) || is_byte(dtype) ||
         (dtype == DType::f32 && plan.precision != Precision::fp32 && !step.keeps_float32);
}

}  // namespace outpace::cuda
