#include "plan/row_norm.h"

#include <algorithm>

namespace outpace {
namespace {

// Reads a Region backwards from its store, in the form in which plan/step_writer.cpp writes a norm.
class NormReader {
 public:
  NormReader(const Plan& plan, const Region& region)
      : plan_(plan), region_(region), at_(static_cast<int>(region.code.size()) - 1) {
    move_to(current().operands[0]);
  }

  const Instruction& current() const { return region_.code[at_]; }

  // Each of these steps back over one operation, if that is what made the current value.
  std::optional<Tensor> pass_constants(Op op) {
    if (!applies(current(), op)) return std::nullopt;
    for (const int side : {0, 1}) {
      if (auto constants = constants_by_column(plan_, region_, beneath_casts(current().operands[side]))) {
        move_to(current().operands[1 - side]);
        return constants;
      }
    }
    return std::nullopt;
  }

  // x / sqrt(mean(x * x) + epsilon), of which it returns the epsilon.
  std::optional<double> pass_division() {
    const int x = operand(at_, Op::mul, 0), reciprocal = operand(at_, Op::mul, 1);
    const int variance = operand(operand(reciprocal, Op::div, 1), Op::sqrt, 0);
    const int square = terms_of_mean(operand(variance, Op::add, 0));
    if (x < 0 || operand(square, Op::mul, 0) != x || operand(square, Op::mul, 1) != x ||
        number(operand(reciprocal, Op::div, 0)) != 1)
      return std::nullopt;
    move_to(x);
    return number(operand(variance, Op::add, 1));
  }

  // x - mean(x)
  bool pass_centering() {
    const int x = operand(at_, Op::sub, 0);
    if (x < 0 || terms_of_mean(operand(at_, Op::sub, 1)) != x) return false;
    move_to(x);
    return true;
  }

 private:
  int beneath_casts(int id) const {
    while (applies(region_.code[id], Op::cast) && is_float(region_.code[id].dtype))
      id = region_.code[id].operands[0];
    return id;
  }

  void move_to(int id) { at_ = beneath_casts(id); }

  // These give -1 for an instruction of another form, and take -1 as such.
  int operand(int id, Op op, int side) const {
    return id >= 0 && applies(region_.code[id], op) ? region_.code[id].operands[side] : -1;
  }

  int terms_of_mean(int id) const {
    if (number(operand(id, Op::div, 1)) != static_cast<double>(region_.reduced_size())) return -1;
    const Instruction& sum = region_.code[operand(id, Op::div, 0)];
    return sum.code == Code::reduce && sum.op == Op::add ? sum.operands[0] : -1;
  }

  std::optional<double> number(int id) const {
    if (id < 0 || region_.code[id].code != Code::constant) return std::nullopt;
    return region_.code[id].scalar.real;
  }

  const Plan& plan_;
  const Region& region_;
  int at_;
};

}  // namespace

std::optional<Tensor> constants_by_column(const Plan& plan, const Region& region, int instruction) {
  const Instruction& load = region.code[instruction];
  if (load.code != Code::load || !is_float(load.dtype) || !load.guard.empty() ||
      plan.buffers[load.buffer].space != Space::constant)
    return std::nullopt;
  const Index start = load.offset - loop_variables(region.extents).back();
  if (!start.is_constant()) return std::nullopt;
  return constant_elements(plan, {load.buffer, start.constant(), {region.extents.back()}, {1}})
      .converted(DType::f32);
}

std::optional<RowNorm> as_row_norm(const Plan& plan, const Step& step) {
  const Region& region = step.region;
  if (step.kind != StepKind::reduce || region.reduced != 1 ||
      std::ranges::count(region.code, Code::store, &Instruction::code) != 1)
    return std::nullopt;
  NormReader reader(plan, region);
  std::optional<Tensor> shift = reader.pass_constants(Op::add), scale = reader.pass_constants(Op::mul);
  const std::optional<double> epsilon = reader.pass_division();
  const bool centered = reader.pass_centering();
  const Instruction &load = reader.current(), &store = region.code.back();
  if (!epsilon || load.code != Code::load) return std::nullopt;

  const std::vector<Index> loops = loop_variables(region.extents);
  const int64_t rows = region.parallel_size(), columns = region.reduced_size();
  const auto covers_buffer = [&](const Instruction& access) {
    const Buffer& buffer = plan.buffers[access.buffer];
    return is_float(access.dtype) && access.guard.empty() && buffer.space == Space::arena &&
           buffer.elements == rows * columns;
  };
  if (!covers_buffer(load) || !covers_buffer(store) ||
      load.offset != dot(loops, row_major_strides(region.extents)) || store.offset % columns != loops.back())
    return std::nullopt;
  return RowNorm{load.buffer,      store.buffer,    rows, columns, store.offset / columns, centered, *epsilon,
                 std::move(scale), std::move(shift)};
}

}  // namespace outpace
