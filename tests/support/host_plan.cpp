#include "support/host_plan.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "plan/arena.h"
#include "plan/epilogue.h"
#include "plan/strides.h"
#include "reference/evaluator.h"

namespace outpace::testing {
namespace {

Tensor poisoned(DType dtype, const Shape& shape) {
  Tensor tensor(dtype, shape);
  std::fill_n(tensor.bytes(), tensor.byte_size(), std::byte{0xFF});
  return tensor;
}

// Evaluates each instruction at every point of the reduced loops, for one point of the parallel ones.
class RegionRun {
 public:
  RegionRun(const Region& region, std::vector<Tensor>& memory, const Tensor& result)
      : region_(region),
        memory_(memory),
        result_(result),
        strides_(row_major_strides(region.extents)),
        length_(region.reduced_size()),
        values_(region.code.size() * length_) {}

  void run() {
    const int64_t size = element_count(region_.extents);
    for (first_ = 0; first_ < size; first_ += length_) {
      for (int i = 0; i < std::ssize(region_.code); ++i) {
        for (at_ = 0; at_ < length_; ++at_) value(i) = compute(i);
      }
    }
  }

 private:
  Scalar& value(int instruction) { return values_[instruction * length_ + at_]; }

  int64_t evaluate(const Index& index) {
    return index.evaluate([&](const Atom& atom) {
      return atom.kind == Atom::Kind::value ? value(atom.id).integer
                                            : (first_ + at_) / strides_[atom.id] % region_.extents[atom.id];
    });
  }

  bool holds(const Guard& guard) {
    return std::all_of(guard.begin(), guard.end(),
                       [&](const Index& condition) { return evaluate(condition) >= 0; });
  }

  int64_t offset_of(const Instruction& access) {
    const int64_t offset = evaluate(access.offset);
    ensure(offset >= 0 && offset < memory_[access.buffer].size(), "an access stays inside its buffer");
    return offset;
  }

  Scalar reduced(const Instruction& instruction) {
    const DType dtype = is_float(instruction.dtype) ? DType::f64 : instruction.dtype;
    Scalar pair[2] = {identity_of(instruction.op, dtype)};
    for (int64_t term = 0; term < length_; ++term) {
      pair[1] = values_[instruction.operands[0] * length_ + term];
      pair[0] = evaluate_scalar(instruction.op, dtype, dtype, pair);
    }
    return pair[0];
  }

  Scalar applied(const Instruction& instruction) {
    Scalar operands[3];
    for (size_t i = 0; i < instruction.operands.size(); ++i) operands[i] = value(instruction.operands[i]);
    const DType from = region_.code[instruction.operands.back()].dtype;
    if (instruction.op == Op::bit_cast)
      return evaluate_scalar(Op::bit_cast, from, instruction.dtype, operands);
    return evaluate_scalar(instruction.op, computed_as(from),
                           instruction.op == Op::cast ? instruction.dtype : computed_as(instruction.dtype),
                           operands);
  }

  Tensor memory_of(const Instruction& access) const {
    const Tensor& memory = memory_[access.buffer];
    const std::shared_ptr<std::byte> borrowed(std::shared_ptr<void>(), memory.bytes());
    return {accessed_type(access, memory.dtype()), {memory.size()}, borrowed};
  }

  void store(const Instruction& instruction) {
    Tensor memory = memory_of(instruction);
    Scalar stored = value(instruction.operands[0]);
    if (sums_runs(instruction) && first_ % instruction.extent > 0)
      stored.real += memory.real_at(offset_of(instruction));
    memory.set(offset_of(instruction), stored);
  }

  Scalar compute(int id) {
    const Instruction& instruction = region_.code[id];
    switch (instruction.code) {
      case Code::constant: return instruction.scalar;
      case Code::result: {
        if (instruction.extent == 0) return result_.get(first_);
        const int64_t apart = instruction.extent * strides_[kPairedAxis];
        return result_.get(first_ / apart % 2 == 0 ? first_ + apart : first_ - apart);
      }
      case Code::load:
        return holds(instruction.guard) ? memory_of(instruction).get(offset_of(instruction)) : Scalar{};
      case Code::test: return {0, holds(instruction.guard) ? 1 : 0};
      case Code::clamp: {
        const int64_t index = value(instruction.operands[0]).integer;
        return {0, std::clamp<int64_t>(index < 0 ? index + instruction.extent : index, 0,
                                       instruction.extent - 1)};
      }
      case Code::apply: return applied(instruction);
      case Code::reduce: return at_ == 0 ? reduced(instruction) : values_[id * length_];
      case Code::store:
        if (holds(instruction.guard)) store(instruction);
    }
    return {};
  }

  const Region& region_;
  std::vector<Tensor>& memory_;
  const Tensor& result_;
  Shape strides_;
  int64_t length_, first_ = 0, at_ = 0;
  std::vector<Scalar> values_;
};

// The elements of a routine's operand or result, where they lie.
Tensor dense_elements(const View& view, const std::vector<Tensor>& memory) {
  const Tensor& buffer = memory[view.buffer];
  const int64_t count = element_count(view.shape);
  ensure(count == 0 || fitted(view, Need::dense, 1), "a routine's tensors are dense");
  ensure(view.offset >= 0 && view.offset + count <= buffer.size(), "a routine stays inside its buffers");
  std::byte* first = buffer.bytes() + view.offset * size_of(buffer.dtype());
  return {buffer.dtype(), view.shape, std::shared_ptr<std::byte>(std::shared_ptr<void>(), first)};
}

Node routine_node(const Step& step, int result) {
  switch (step.kind) {
    case StepKind::scan: return {.kind = Kind::scan, .attributes = std::get<Scan>(step.attributes)};
    case StepKind::sort: return {.kind = Kind::sort, .attributes = std::get<Sort>(step.attributes)};
    case StepKind::scatter: return {.kind = Kind::scatter, .attributes = std::get<Scatter>(step.attributes)};
    case StepKind::suppress: return {.kind = Kind::suppress};
    case StepKind::fourier: return {.kind = Kind::fourier};
    case StepKind::recurrence:
      return {.kind = Kind::recurrence, .attributes = std::get<Recurrence>(step.attributes)};
    default:
      return {.kind = Kind::custom, .attributes = Custom{std::get<Custom>(step.attributes).call, result}};
  }
}

// Results are poisoned first, which shows if one shares memory with an operand.
void run_routine(const Step& step, const std::vector<Tensor>& memory) {
  std::vector<Tensor> operands;
  operands.reserve(step.operands.size());
  for (const View& view : step.operands) operands.push_back(dense_elements(view, memory));
  for (int index = 0; index < std::ssize(step.results); ++index) {
    const Tensor target = dense_elements(step.results[index], memory);
    std::fill_n(target.bytes(), target.byte_size(), std::byte{0xFF});
    Node node = routine_node(step, index);
    node.dtype = target.dtype();
    node.shape = target.shape();
    node.inputs.resize(operands.size());
    const Tensor result = evaluate_node(node, operands);
    ensure(result.dtype() == target.dtype(), "a routine's result has its node's type");
    std::copy_n(result.bytes(), result.byte_size(), target.bytes());
  }
}

Tensor anchor_result(const Step& step, const std::vector<Tensor>& memory) {
  std::vector<Tensor> operands;
  for (const View& view : step.operands) {
    const Index offset = view.offset_at(loop_variables(view.shape));
    ensure(offset.min() >= 0 && offset.max() < memory[view.buffer].size(),
           "an operand stays inside its buffer");
    const Tensor elements = memory[view.buffer].gathered(view.shape, view.strides, view.offset);
    operands.push_back(elements.converted(computed_as(elements.dtype())));
  }
  Node node{Kind::matmul,
            step.input_bytes ? DType::i32 : (step.multiplies_float8 ? DType::f32 : operands[0].dtype()),
            step.region.extents, std::vector<NodeId>(operands.size())};
  if (const auto* conv = std::get_if<Conv>(&step.attributes)) {
    node.kind = Kind::conv;
    node.attributes = *conv;
  } else if (const auto* attention = std::get_if<Attention>(&step.attributes)) {
    node.kind = Kind::attention;
    node.attributes = *attention;
  } else if (const auto* packing = std::get_if<PackedWeights>(&step.attributes)) {
    node.attributes = *packing;
  }
  return evaluate_node(node, operands);
}

// Always the last step that is ready.
std::vector<int> adverse_order(const Plan& plan) {
  const auto dependencies = step_dependencies(plan);
  std::vector<bool> done(plan.steps.size());
  std::vector<int> order;
  while (order.size() < done.size()) {
    int step = static_cast<int>(done.size()) - 1;
    while (done[step] || std::any_of(dependencies[step].begin(), dependencies[step].end(),
                                     [&](int other) { return !done[other]; }))
      --step;
    done[step] = true;
    order.push_back(step);
  }
  return order;
}

}  // namespace

std::vector<Tensor> run_on_host(Plan plan, const std::vector<Tensor>& inputs) {
  const Tensor arena = poisoned(DType::u8, {assign_arena(plan, true).bytes + 1});
  std::vector<Tensor> outputs, memory;
  outputs.reserve(plan.outputs.size());
  for (const TensorInfo& output : plan.outputs) outputs.push_back(poisoned(output.dtype, output.shape));
  for (const Buffer& buffer : plan.buffers) {
    switch (buffer.space) {
      case Space::input: memory.push_back(inputs[buffer.port]); break;
      case Space::output: memory.push_back(outputs[buffer.port]); break;
      case Space::constant: memory.push_back(buffer.data.converted(buffer.dtype)); break;
      case Space::faults: memory.push_back(Tensor::zeros(buffer.dtype, {buffer.elements})); break;
      case Space::arena:
        memory.emplace_back(
            buffer.dtype, Shape{buffer.elements},
            std::shared_ptr<std::byte>(std::shared_ptr<void>(), arena.bytes() + buffer.offset));
    }
  }
  for (const int index : adverse_order(plan)) {
    const Step& step = plan.steps[index];
    if (step.is_routine()) {
      run_routine(step, memory);
      continue;
    }
    if (step.has_prologue() && step.kind == StepKind::attention) {
      Tensor& bias = memory[step.operand_of_prologue().buffer];
      bias = poisoned(bias.dtype(), bias.shape());  // it has no place in the arena
      RegionRun(step.prologue, memory, Tensor()).run();
    } else if (step.has_prologue()) {
      const Region whole = as_region(step);
      RegionRun(whole, memory, Tensor()).run();
      continue;
    }
    if (step.has_row_prologue()) RegionRun(step.row_prologue, memory, Tensor()).run();
    const Tensor result = step.is_anchor() ? anchor_result(step, memory) : Tensor();
    RegionRun(step.region, memory, result).run();
    if (step.has_pooling()) RegionRun(step.pooling, memory, Tensor()).run();
  }
  return outputs;
}

}  // namespace outpace::testing
