#include "cuda/lower/emitter.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <utility>

#include "base/error.h"

namespace outpace::cuda {

namespace {

// The largest magnitude that evaluating an index passes through.
int64_t largest_part(const Index& index) {
  int64_t largest = std::max({index.max(), -index.min(), std::abs(index.constant())});
  for (const auto& term : index.terms()) largest = std::max(largest, largest_part(term.atom->operand));
  return largest;
}

Index as_index(const Atom& atom) {
  if (atom.kind == Atom::Kind::variable) return Index::variable(atom.id, atom.max + 1);
  if (atom.kind == Atom::Kind::value) return Index::value(atom.id, atom.max + 1);
  return atom.kind == Atom::Kind::quotient ? atom.operand / atom.divisor : atom.operand % atom.divisor;
}

// Any other constant may have been computed from a shape. These let the compiler drop instructions.
bool is_always_literal(const Instruction& constant) {
  const double value =
      is_float(constant.dtype) ? constant.scalar.real : static_cast<double>(constant.scalar.integer);
  return value == 0 || value == 1 || !std::isfinite(value);
}

}  // namespace

Region with_lanes(const Region& region, int loop, int lanes) {
  Shape extents = region.extents;
  const int64_t extent = loop < 0 ? 1 : extents[loop];
  if (loop >= 0) extents[loop] = ceil_div(extent, lanes);
  extents.push_back(lanes);
  std::vector<Index> coordinates = loop_variables(extents);
  if (loop < 0) return reindexed(region, extents, 0, coordinates);
  coordinates[loop] = coordinates[loop] * lanes + coordinates.back();
  Region result = reindexed(region, extents, 0, coordinates);
  const std::vector<bool> varies = varies_along(region, loop, loop + 1);
  for (size_t i = 0; i < result.code.size(); ++i) {
    if (result.code[i].buffer >= 0 && varies[i])
      require_within(result.code[i].guard, coordinates[loop], extent);
  }
  return result;
}

Emitter::Emitter(Region region, KernelWriter& kernel)
    : region_(std::move(region)),
      kernel_(kernel),
      lane_(region_.rank() - 1),
      lanes_(static_cast<int>(region_.extents.back())),
      holders_(region_.code.size()),
      constants_(region_.code.size()) {
  for (const Instruction& instruction : region_.code) {
    const auto& operands = instruction.operands;
    // A reduction keeps its lanes only if they run along a parallel loop, which the skeleton records.
    const bool inherits = instruction.code != Code::reduce || region_.reduced == 0;
    has_lanes_.push_back(instruction.code == Code::result || has_lanes(instruction.offset) ||
                         std::any_of(instruction.guard.begin(), instruction.guard.end(),
                                     [&](const Index& index) { return has_lanes(index); }) ||
                         (inherits && std::any_of(operands.begin(), operands.end(),
                                                  [&](int operand) { return has_lanes(operand); })));
    is_settled_.push_back(
        instruction.code != Code::result && instruction.code != Code::reduce &&
        (instruction.buffer < 0 || kernel.tactic().memory(instruction.buffer).is_settled) &&
        std::ranges::all_of(dependencies_of(instruction), [&](int each) { return is_settled(each); }));
  }
}

bool Emitter::has_lanes(const Index& index) const {
  bool found = false;
  index.for_each_leaf([&](const Atom& atom) {
    found |= atom.kind == Atom::Kind::variable ? atom.id == lane_ : has_lanes(atom.id);
  });
  return found;
}

// Guards must be affine in the lane, so that they hold for all lanes if they hold for the outer two.
bool Emitter::is_vector_access(int instruction) const {
  const Instruction& access = region_.code[instruction];
  const Index lane = Index::variable(lane_, lanes_), first = access.offset - lane;
  // Were less enough for wide types, each power of two that divides a dynamic extent would be another kernel.
  // An epilogue's lanes run along channels, which are not dynamic.
  const bool strict = kernel_.tactic().is_dynamic() && instructions_of(Code::result).empty();
  const int alignment =
      strict ? lanes_ : std::min(lanes_, 16 / size_of(kernel_.tactic().memory(access.buffer).dtype));
  return lanes_ > 1 && !has_lanes(first) && first.is_multiple_of(alignment) &&
         std::none_of(access.guard.begin(), access.guard.end(), [&](const Index& condition) {
           return has_lanes(condition - lane * condition.coefficient(lane_));
         });
}

std::string Emitter::index_type() const {
  int64_t largest = element_count(region_.extents);
  for (const Instruction& instruction : region_.code) {
    largest = std::max(largest, largest_part(instruction.offset));
    for (const Index& condition : instruction.guard) largest = std::max(largest, largest_part(condition));
  }
  const bool wide = largest > std::numeric_limits<int>::max() / 2;
  return wide ? "using Index = i64;\nusing Count = u64;\n" : "using Index = i32;\nusing Count = u32;\n";
}

std::vector<int> Emitter::instructions_of(Code code) const {
  std::vector<int> found;
  for (int i = 0; i < std::ssize(region_.code); ++i) {
    if (region_.code[i].code == code) found.push_back(i);
  }
  return found;
}

std::vector<int> Emitter::fetchable(const Selection& selected) const {
  std::vector<int> loads = instructions_of(Code::load);
  std::erase_if(loads, [&](int load) {
    return !(dependencies_of(region_.code[load]).empty() || is_settled(load)) || !selected(load);
  });
  return loads;
}

std::string Emitter::number(Use use) {
  if (!kernel_.tactic().is_dynamic() || kernel_.tactic().is_fixed_weight(use.buffer))
    return std::to_string(use.value);
  const bool divides = use.role == Use::Role::divisor;
  const auto [entry, added] = numbers_.try_emplace(std::move(use));
  if (added)
    entry->second = divides ? kernel_.divisor(entry->first.value) : kernel_.size(entry->first.value, "Index");
  return entry->second;
}

std::string Emitter::text(const Atom& atom, BufferId buffer) {
  if (atom.kind == Atom::Kind::variable) return atom.id == lane_ ? "Index(l)" : fmt::format("i{}", atom.id);
  if (atom.kind == Atom::Kind::value) return value(atom.id);
  const std::string operand = text(atom.operand, buffer);
  return fmt::format("Index(Count({}) {} {})", operand, atom.kind == Atom::Kind::quotient ? '/' : '%',
                     number({buffer, Use::Role::divisor, atom.divisor, atom.operand}));
}

std::string Emitter::text(const Index::Term& term, BufferId buffer) {
  const auto& [atom, coefficient] = term;
  std::string factor = text(*atom, buffer);
  if (coefficient == 1) return factor;
  // The step from one vector to the next stays a literal, so that a thread's vectors share one address.
  const bool steps_by_vectors =
      atom->kind == Atom::Kind::variable && atom->id == lane_ - 1 && std::abs(coefficient) == lanes_;
  if (coefficient == -1 || steps_by_vectors) return fmt::format("{} * {}", factor, coefficient);
  return factor + " * " + number({buffer, Use::Role::factor, coefficient, as_index(*atom)});
}

std::string Emitter::text(const Index& index, BufferId buffer) {
  std::string sum;
  for (const Index::Term& term : index.terms()) sum += text(term, buffer) + " + ";
  return sum + number({buffer, Use::Role::addend, index.constant(), index});
}

std::string Emitter::text(const Guard& guard, BufferId buffer) {
  std::string all;
  for (const Index& condition : guard)
    all += fmt::format("{}({} >= 0)", all.empty() ? "" : " & ", text(condition, buffer));
  return all.empty() ? "true" : all;
}

Index Emitter::in_lane(const Index& index, int lane) const {
  return index + (Index(lane) - Index::variable(lane_, lanes_)) * index.coefficient(lane_);
}

std::string Emitter::for_lanes() const { return fmt::format("UNROLL for (int l = 0; l < {}; ++l)", lanes_); }

// The repeated layers of a quantized model differ only in their scales and zero points. A divisor stays a
// literal, so that the compiler finds its reciprocal.
std::string Emitter::constant(int instruction) {
  const Instruction& source = region_.code[instruction];
  if (is_always_literal(source)) return literal(source.dtype, source.scalar);
  const Step& step = kernel_.tactic().step();
  const auto handles_bytes = [](const Instruction& each) { return is_byte(each.dtype); };
  const auto is_specialized = [&](const Instruction& each) {
    return (applies(each, Op::div) || applies(each, Op::pow)) && each.operands[1] == instruction;
  };
  const bool is_quantized =
      step.input_bytes || step.multiplies_float8 || std::ranges::any_of(region_.code, handles_bytes);
  return is_quantized && source.dtype == DType::f32 && std::ranges::none_of(region_.code, is_specialized)
             ? kernel_.varying_constant(source.dtype, source.scalar)
             : kernel_.constant(source.dtype, source.scalar);
}

std::string Emitter::value(int instruction) {
  const Instruction& source = region_.code[instruction];
  if (source.code == Code::constant) {
    std::string& known = constants_[instruction];
    if (known.empty()) known = constant(instruction);
    return known;
  }
  if (source.code == Code::result)
    return source.extent > 0 ? fmt::format("result[{} + l]", lanes_) : "result[l]";
  if (source.code == Code::load)
    return fmt::format("{}v{}[{}]", holders_[instruction], instruction, has_lanes(instruction) ? "l" : "0");
  return fmt::format("v{}{}", instruction, has_lanes(instruction) ? "[l]" : "");
}

DType Emitter::type_in_memory(int instruction) const {
  const Instruction& access = region_.code[instruction];
  return accessed_type(access, kernel_.tactic().memory(access.buffer).dtype);
}

std::string Emitter::pointer_of(int instruction) {
  const BufferId buffer = region_.code[instruction].buffer;
  if (type_in_memory(instruction) == kernel_.tactic().memory(buffer).dtype) return kernel_.pointer(buffer);
  return fmt::format("reinterpret_cast<u16*>({})", kernel_.pointer(buffer));
}

std::string Emitter::holder_type(int instruction) const {
  return fmt::format("{}<{}, {}>", is_vector_access(instruction) ? "Pack" : "Loose",
                     storage_type(type_in_memory(instruction)), has_lanes(instruction) ? lanes_ : 1);
}

// A guarded access: `whole` where a vector fits, and `by_lane` otherwise.
std::string Emitter::access(int instruction, const std::string& whole, const std::string& by_lane) {
  const Guard& guard = region_.code[instruction].guard;
  const BufferId buffer = region_.code[instruction].buffer;
  std::string lane_by_lane = fmt::format("{} {{ if ({}) {}; }}\n",
                                         has_lanes(instruction) ? for_lanes() : "if (const int l = 0; true)",
                                         text(guard, buffer), by_lane);
  if (!is_vector_access(instruction)) return lane_by_lane;
  Guard all_lanes;
  for (const Index& condition : guard) {
    require_non_negative(all_lanes, in_lane(condition, condition.coefficient(lane_) > 0 ? 0 : lanes_ - 1));
  }
  const bool ragged =
      std::any_of(guard.begin(), guard.end(), [&](const Index& condition) { return has_lanes(condition); });
  return fmt::format("if ({}) {{ {}; }}{}", text(all_lanes, buffer), whole,
                     ragged ? " else " + lane_by_lane : "\n");
}

std::string Emitter::load(int instruction, const std::string& destination) {
  const Instruction& source = region_.code[instruction];
  const std::string pointer = pointer_of(instruction);
  return fmt::format("{} = {{}};\n", destination) +
         access(instruction,
                fmt::format("{} = load_pack<{}>({} + ({}))", destination, lanes_, pointer,
                            text(in_lane(source.offset, 0), source.buffer)),
                fmt::format("{}.set(l, {})", destination, element_of(instruction)));
}

std::string Emitter::vector_store(const Instruction& target, const std::string& address) {
  const auto lanes_of = [&](int instruction) {
    return fmt::format("{} lanes[{}]; {} lanes[l] = {}; ", value_type(region_.code[instruction].dtype),
                       lanes_, for_lanes(), value(instruction));
  };
  const Instruction& stored = region_.code[target.operands[0]];
  if (applies(stored, Op::to_float8))
    return lanes_of(stored.operands[0]) + fmt::format("store_float8<{}>({}, lanes)", lanes_, address);
  const std::optional<Quantizing> parts = as_quantizing(region_, stored);
  if (!parts) return lanes_of(target.operands[0]) + fmt::format("store_pack<{}>({}, lanes)", lanes_, address);
  // Saturating does a ReLU's work.
  const Instruction& steps = region_.code[parts->steps];
  const auto is_zero = [](const Instruction& each) {
    return each.code == Code::constant && each.scalar.real == 0;
  };
  const bool skips = !parts->zero_point && stored.dtype == DType::u8 && applies(steps, Op::max) &&
                     is_zero(region_.code[steps.operands[1]]);
  const std::string lanes = lanes_of(skips ? steps.operands[0] : parts->steps);
  return lanes + fmt::format("store_quantized<{}>({}, lanes, {}, {})", lanes_, address,
                             parts->zero_point ? value(*parts->zero_point) : "0",
                             parts->zero_point.has_value());
}

// Whether it divides by a scale that the lanes share, only to be rounded, shifted and cast to a byte.
bool Emitter::counts_steps(int instruction) const {
  const Instruction& source = region_.code[instruction];
  if (!applies(source, Op::div) || source.dtype != DType::f32 || has_lanes(source.operands[1])) return false;
  const auto only_reader = [&](int read) {
    const auto reads = [&](const Instruction& each) { return std::ranges::count(each.operands, read) > 0; };
    return std::ranges::count_if(region_.code, reads) == 1
               ? static_cast<int>(std::ranges::find_if(region_.code, reads) - region_.code.begin())
               : read;
  };
  int last = only_reader(instruction);
  if (!applies(region_.code[last], Op::round)) return false;
  last = only_reader(last);
  if (applies(region_.code[last], Op::add)) last = only_reader(last);
  return applies(region_.code[last], Op::cast) && is_byte(region_.code[last].dtype);
}

// Whether a product may be merged into the addition after it. After a product of bytes or a folded norm, that
// is one rounding less.
bool Emitter::may_contract(int product) const {
  const Step& step = kernel_.tactic().step();
  int readers = 0;
  bool is_added = false;
  for (const Instruction& reader : region_.code) {
    if (std::ranges::count(reader.operands, product) == 0) continue;
    if (reader.code == Code::reduce || sums_runs(reader)) return true;
    ++readers;
    is_added = applies(reader, Op::add);
  }
  return readers == 1 && is_added && (step.input_bytes || step.multiplies_float8 || step.completes_norm);
}

std::string Emitter::store(int instruction) {
  const Instruction& target = region_.code[instruction];
  const std::string pointer = pointer_of(instruction), operand = value(target.operands[0]);
  return access(
      instruction,
      vector_store(target, fmt::format("{} + ({})", pointer, text(in_lane(target.offset, 0), target.buffer))),
      fmt::format("{} = narrow<{}>({})", element_of(instruction), storage_type(type_in_memory(instruction)),
                  operand));
}

std::string Emitter::element_of(int instruction) {
  const Instruction& access = region_.code[instruction];
  return fmt::format("{}[{}]", pointer_of(instruction), text(access.offset, access.buffer));
}

// A packed weight's code less its zero point, which is a whole number.
std::optional<std::string> Emitter::unpacking(const Instruction& difference) {
  if (!kernel_.tactic().step().has_packed_weights() || !applies(difference, Op::sub)) return std::nullopt;
  const Instruction& code = region_.code[difference.operands[0]];
  if (!applies(code, Op::cast) || has_lanes(difference.operands[1])) return std::nullopt;
  const Instruction& masked = region_.code[code.operands[0]];
  const bool has_mask = applies(masked, Op::bit_and) && !has_lanes(masked.operands[1]);
  const int byte = has_mask ? masked.operands[0] : code.operands[0];
  const Instruction& load = region_.code[byte];
  if (load.code != Code::load || load.buffer != kernel_.tactic().step().operands[1].buffer ||
      !is_vector_access(byte) || lanes_ % 4 != 0)
    return std::nullopt;
  return fmt::format("{}v{}.code_less(l, {}, {})", holders_[byte], byte,
                     has_mask ? value(masked.operands[1]) : "0xFF", value(difference.operands[1]));
}

// Integers and weights give no NaN when they are only scaled and shifted.
bool Emitter::may_be_nan(int instruction) const {
  std::vector<bool> may;
  for (const Instruction& each : std::span(region_.code).first(instruction + 1)) {
    const bool is_linear = applies(each, Op::cast) || applies(each, Op::add) || applies(each, Op::mul);
    const bool is_number =
        (each.code == Code::constant && std::isfinite(each.scalar.real)) ||
        (each.code == Code::load && kernel_.tactic().memory(each.buffer).is_settled) ||
        (is_linear && std::ranges::none_of(each.operands, [&](int id) -> bool { return may[id]; }));
    may.push_back(is_float(each.dtype) && !is_number);
  }
  return may.back();
}

// A value that is quantized and at once read back, as between a convolution and a batch norm of a Q/DQ file.
std::optional<std::string> Emitter::round_trip(const Instruction& source) {
  const bool shifts = applies(source, Op::add) && is_zero_point(region_.code[source.operands[1]]);
  const Instruction& widening = shifts ? region_.code[source.operands[0]] : source;
  if (!applies(widening, Op::cast) || widening.dtype != DType::f32) return std::nullopt;
  const Instruction& byte = region_.code[widening.operands[0]];
  const std::optional<Quantizing> parts = as_quantizing(region_, byte);
  if (!parts) return std::nullopt;
  return fmt::format("op_quantized_plus<{}, {}>({}, {}, {})", storage_type(byte.dtype),
                     may_be_nan(parts->steps), value(parts->steps),
                     parts->zero_point ? value(*parts->zero_point) : "0",
                     shifts ? value(source.operands[1]) : "0");
}

std::string Emitter::expression(int instruction) {
  const Instruction& source = region_.code[instruction];
  if (source.code == Code::test) return text(source.guard, source.buffer);
  if (source.code == Code::clamp)
    return fmt::format("clamp_index<Index>({}, {})", value(source.operands[0]),
                       kernel_.size(source.extent, "Index"));
  if (const std::optional<Quantizing> parts = as_quantizing(region_, source)) {
    return fmt::format("op_quantize<{}>({}, {})", storage_type(source.dtype), value(parts->steps),
                       parts->zero_point ? value(*parts->zero_point) : "0");
  }
  if (applies(source, Op::cast) && (source.dtype == DType::f32 || source.dtype == DType::i32)) {
    const int byte = source.operands[0];
    if (region_.code[byte].code == Code::load && is_byte(region_.code[byte].dtype))
      return fmt::format("{}v{}.byte_as_{}({})", holders_[byte], byte,
                         is_float(source.dtype) ? "float" : "integer", has_lanes(byte) ? "l" : "0");
  }
  if (std::optional<std::string> code = unpacking(source)) return *code;
  if (std::optional<std::string> code = round_trip(source)) return *code;
  std::string operands;
  for (const int operand : source.operands) operands += (operands.empty() ? "" : ", ") + value(operand);
  if (source.op == Op::mul && may_contract(instruction)) return fmt::format("op_term({})", operands);
  if (counts_steps(instruction)) return fmt::format("op_steps({})", operands);
  if (source.op == Op::bit_cast) {
    return fmt::format("op_bit_cast<{}, {}>({})", storage_type(source.dtype),
                       storage_type(region_.code[source.operands[0]].dtype), operands);
  }
  return fmt::format("op_{}{}({})", name_of(source.op),
                     source.op == Op::cast ? "<" + storage_type(source.dtype) + ">" : "", operands);
}

std::string Emitter::members(const Selection& selected) const {
  std::string code;
  for (const int load : fetchable(selected)) code += fmt::format("{} v{}; ", holder_type(load), load);
  return code;
}

std::string Emitter::fetch(const Selection& selected, const std::string& holder) {
  std::string code;
  for (const int instruction : fetchable(selected)) {
    const std::vector<int> indices = dependencies_of(region_.code[instruction]);
    const std::string destination = fmt::format("{}.v{}", holder, instruction);
    if (indices.empty()) {
      code += load(instruction, destination);
    } else {
      // The indices are read anew, since their holders may be out of reach here.
      std::vector<std::string> holders = std::exchange(holders_, std::vector<std::string>(holders_.size()));
      code += "{\n" + compute(indices, always);
      code += load(instruction, destination) + "}\n";
      holders_ = std::move(holders);
    }
    holders_[instruction] = holder + ".";
  }
  return code;
}

std::string Emitter::forward(int load, const std::string& holder, const std::string& value) {
  holders_[load] = holder + ".";
  return fmt::format("{}.v{}.set(0, {});\n", holder, load, value);
}

int Emitter::registers(const Selection& selected) const {
  int count = 0;
  for (const int load : fetchable(selected)) {
    const int bytes = size_of(kernel_.tactic().memory(region_.code[load].buffer).dtype);
    count += static_cast<int>(is_vector_access(load) ? ceil_div(int64_t{bytes} * lanes_, 4)
                                                     : ceil_div(bytes, 4) * (has_lanes(load) ? lanes_ : 1));
  }
  return count;
}

std::string Emitter::compute(const std::vector<int>& targets, const Selection& selected) {
  std::vector<bool> needed(region_.code.size());
  for (const int target : targets) needed[target] = true;
  for (auto i = std::ssize(needed) - 1; i >= 0; --i) {
    if (!needed[i] || region_.code[i].code == Code::reduce || !holders_[i].empty()) continue;
    for (const int dependency : dependencies_of(region_.code[i])) needed[dependency] = true;
  }
  std::string code, stores;
  for (int i = 0; i < std::ssize(needed); ++i) {
    const Instruction& instruction = region_.code[i];
    if (!needed[i] || !selected(i) || !holders_[i].empty()) continue;
    const std::string type = instruction.code == Code::clamp ? "Index" : value_type(instruction.dtype);
    switch (instruction.code) {
      case Code::constant:
      case Code::result:
      case Code::reduce: break;
      case Code::load:
        code += fmt::format("{} v{};\n", holder_type(i), i) + load(i, fmt::format("v{}", i));
        break;
      case Code::store: stores += store(i); break;
      default:
        code += has_lanes(i) ? fmt::format("{} v{}[{}]; {} v{}[l] = {};\n", type, i, lanes_, for_lanes(), i,
                                           expression(i))
                             : fmt::format("const {} v{} = {};\n", type, i, expression(i));
    }
  }
  return code + stores;
}

}  // namespace outpace::cuda
