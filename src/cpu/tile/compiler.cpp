#include <algorithm>
#include <map>
#include <utility>

#include "base/error.h"
#include "cpu/simd/loops.h"
#include "cpu/tile/addressing.h"
#include "cpu/tile/arithmetic.h"
#include "cpu/tile/program.h"
#include "cpu/tile/reductions.h"
#include "cpu/tile/taps.h"

namespace outpace::cpu {
namespace {

// How often a register is computed: once for each thread, for each block, or for each tile of a sweep.
enum class Frequency : uint8_t { prologue, block, sweep };

// Emits operations on demand, each as seldom as it can and at the narrowest level that it allows.
class Compiler {
 public:
  Compiler(Tiling tiling, const std::vector<Buffer>& buffers)
      : program_{std::move(tiling)},
        buffers_(buffers),
        taps_(find_taps(program_.tiling, buffers)),
        values_(code().size(), -1) {
    const Tiling& tiles = program_.tiling;
    const bool sweeps_columns = tiles.reduces_columns() && tiles.column_tiles() > 1;
    ensure(!sweeps_columns || tiles.rows == 1, "a tile that sweeps its columns has one row");
    // A sweep of one tile is straight-line code, whose values later stages can use again.
    sweep_scope_ =
        sweeps_columns || tiles.region.extents[Tiling::kTurn] > 1 ? Frequency::sweep : Frequency::block;
    if (tiles.column_tiles() > 1) column_scope_ = sweeps_columns ? Frequency::sweep : Frequency::block;
  }

  TileProgram compile() {
    const std::vector<int> depths = reduction_depths(program_.tiling.region);
    for (int depth = 0; depth <= std::ranges::max(depths); ++depth) {
      std::vector<std::pair<int, Register>> accumulators;
      for (int i = 0; i < static_cast<int>(code().size()); ++i) {
        if (code()[i].code == Code::store && depths[i] == depth) emit_store(code()[i]);
        if (code()[i].code == Code::reduce && depths[i] == depth + 1) {
          accumulators.emplace_back(i, emit_accumulation(code()[i]));
        }
      }
      close_stages();
      for (const auto& [i, accumulator] : accumulators) {
        const DType type = code()[i].dtype;
        values_[i] = converted(accumulator, accumulator_type(code()[i].op, type), type);
      }
    }
    std::vector<int64_t> bytes;
    bytes.reserve(registers_.size());
    for (const RegisterInfo& info : registers_) bytes.push_back(info.bytes);
    assign_homes(program_, bytes);
    return std::move(program_);
  }

 private:
  struct RegisterInfo {
    Level level;
    Frequency frequency;
    DType type;
    int64_t bytes;
  };

  // Names a shared result: what it is, then the registers and numbers that it is made of.
  enum Tag : int64_t { kCounter, kExpanded, kSum, kQuotient, kRemainder, kSpans };
  using Key = std::vector<int64_t>;

  const std::vector<Instruction>& code() const { return program_.tiling.region.code; }

  Frequency frequency_of(const std::vector<Register>& operands, Frequency least) const {
    for (const Register operand : operands) least = std::max(least, registers_[operand].frequency);
    return least;
  }

  Level level_of(const std::vector<Register>& operands) const {
    Level level = Level::row;
    for (const Register operand : operands) level = std::max(level, registers_[operand].level);
    return level;
  }

  void append(Frequency frequency, Operation operation) {
    if (frequency == Frequency::prologue) {
      program_.prologue.push_back(std::move(operation));
    } else {
      (frequency == Frequency::block ? before_sweep_ : sweep_).push_back(std::move(operation));
    }
  }

  Register emit(Action action, DType type, Level level, std::vector<Register> operands,
                Frequency least = Frequency::prologue) {
    const int64_t count = int64_t{program_.tiling.rows} * (level == Level::row ? 1 : program_.tiling.columns);
    const Frequency frequency = frequency_of(operands, least);
    const auto result = static_cast<Register>(registers_.size());
    registers_.push_back({level, frequency, type, (count + kMaxLanes) * size_of(held_as(type))});
    append(frequency, {std::move(action), level, result, std::move(operands)});
    return result;
  }

  template <typename Emit>
  Register shared(const Key& key, Emit emit_once) {
    const auto found = shared_.find(key);
    return found != shared_.end() ? found->second : shared_[key] = emit_once();
  }

  // Ends the current sweep, whose registers hold nothing useful after it.
  void close_stages() {
    if (!before_sweep_.empty()) program_.stages.push_back({false, std::exchange(before_sweep_, {})});
    if (!sweep_.empty()) program_.stages.push_back({true, std::exchange(sweep_, {})});
    const auto is_stale = [&](Register id) {
      return id >= 0 && registers_[id].frequency == Frequency::sweep;
    };
    std::erase_if(shared_, [&](const auto& entry) { return is_stale(entry.second); });
    std::ranges::replace_if(values_, is_stale, -1);
  }

  Register at_level(Register source, Level level) {
    const RegisterInfo info = registers_[source];
    if (info.level >= level) return source;
    return shared({kExpanded, source}, [&] { return emit(expand(info.type), info.type, level, {source}); });
  }

  // Rounding to a narrow float is left to the store that needs it.
  Register converted(Register source, DType from, DType to) {
    to = computed_as(to);
    if (is_free_cast(from, to)) return source;
    return emit(apply(Op::cast, from, to), to, registers_[source].level, {source});
  }

  Register counter(int variable) {
    return shared({kCounter, variable}, [&] {
      if (variable == Tiling::kRow) return emit(count_rows(), DType::i64, Level::row, {}, Frequency::block);
      if (variable == Tiling::kTurn) return emit(count_turns(), DType::i64, Level::row, {}, sweep_scope_);
      return emit(count_columns(), DType::i64, Level::element, {}, column_scope_);
    });
  }

  Register atom(const Atom& atom) {
    if (atom.kind == Atom::Kind::variable) return counter(atom.id);
    if (atom.kind == Atom::Kind::value) return value(atom.id);
    const bool remainder = atom.kind == Atom::Kind::remainder;
    const Register operand = sum(atom.operand.terms(), atom.operand.constant());
    return shared({remainder ? kRemainder : kQuotient, operand, atom.divisor}, [&] {
      return emit(divide(atom.divisor, atom.operand.max(), remainder), DType::i64, level_of({operand}),
                  {operand});
    });
  }

  Register sum_of_registers(const std::vector<Register>& operands, const Shape& coefficients,
                            int64_t constant) {
    if (coefficients == Shape{1} && constant == 0) return operands[0];
    Key key = {kSum, constant};
    key.insert(key.end(), operands.begin(), operands.end());
    key.insert(key.end(), coefficients.begin(), coefficients.end());
    return shared(key, [&] {
      return emit(weighted_sum(coefficients, constant), DType::i64, level_of(operands), operands);
    });
  }

  // Terms of the row level are added up before they are expanded.
  Register sum(const std::vector<Index::Term>& terms, int64_t constant) {
    std::map<Level, std::pair<std::vector<Register>, Shape>> by_level;
    for (const Index::Term& term : terms) {
      const Register operand = atom(*term.atom);
      auto& [operands, coefficients] = by_level[registers_[operand].level];
      operands.push_back(operand);
      coefficients.push_back(term.coefficient);
    }
    const Register of_rows =
        sum_of_registers(by_level[Level::row].first, by_level[Level::row].second, constant);
    auto& [operands, coefficients] = by_level[Level::element];
    if (operands.empty()) return of_rows;
    operands.push_back(at_level(of_rows, Level::element));
    coefficients.push_back(1);
    return sum_of_registers(operands, coefficients, 0);
  }

  static bool is_column(const Index::Term& term) {
    return term.atom->kind == Atom::Kind::variable && term.atom->id == Tiling::kColumn;
  }

  // Whether an index changes along the columns other than by a fixed stride.
  bool is_scattered(const Index& index) {
    return std::ranges::any_of(index.terms(), [&](const Index::Term& term) {
      return !is_column(term) && registers_[atom(*term.atom)].level == Level::element;
    });
  }

  // Where an instruction reaches memory.
  struct Reach {
    std::vector<Register> operands;  // the offsets if it has any, then the spans if it has a guard
    Line line;
    Level level = Level::row;
    bool whole_rows = false;
    Frequency frequency = Frequency::prologue;
  };

  Reach reach_of(const Instruction& instruction, Level least) {
    Guard indices = instruction.guard;
    indices.push_back(instruction.offset);
    const bool scattered =
        std::ranges::any_of(indices, [&](const Index& index) { return is_scattered(index); });
    const bool strided = std::ranges::any_of(
        indices, [](const Index& index) { return index.coefficient(Tiling::kColumn) != 0; });
    Reach reach;
    reach.level = scattered || strided ? Level::element : least;
    reach.whole_rows = reach.level == Level::element && !scattered;
    if (reach.level == Level::element) reach.frequency = column_scope_;
    if (instruction.code != Code::test) {
      reach.line = line_of(instruction.offset, reach);
      reach.operands.push_back(start_of(instruction.offset, reach));
    }
    if (instruction.code == Code::test || !instruction.guard.empty()) {
      reach.operands.push_back(spans_of(instruction.guard, reach));
    }
    return reach;
  }

  static Line line_of(const Index& index, const Reach& reach) {
    return {index.constant(), reach.whole_rows ? index.coefficient(Tiling::kColumn) : 0};
  }

  // The part of an index that its Line leaves out. Neighbouring taps of a window share it.
  Register start_of(const Index& index, const Reach& reach) {
    std::vector<Index::Term> terms = index.terms();
    if (reach.whole_rows) std::erase_if(terms, is_column);
    return at_level(sum(terms, 0), reach.whole_rows ? Level::row : reach.level);
  }

  Register spans_of(const Guard& guard, const Reach& reach) {
    const Level level = reach.whole_rows ? Level::row : reach.level;
    Key key = {kSpans, static_cast<int64_t>(reach.level), static_cast<int64_t>(level)};
    std::vector<Register> starts;
    std::vector<Line> lines;
    for (const Index& condition : guard) {
      starts.push_back(start_of(condition, reach));
      lines.push_back(line_of(condition, reach));
      key.insert(key.end(), {starts.back(), lines.back().constant, lines.back().stride});
    }
    static_assert(sizeof(Span) == sizeof(int64_t));
    return shared(key, [&] {
      return emit(find_spans(lines, reach.whole_rows), DType::i64, level, starts, reach.frequency);
    });
  }

  DType type_in_memory(const Instruction& access) const {
    return accessed_type(access, buffers_[access.buffer].dtype);
  }

  Access access_of(const Instruction& instruction, const Reach& reach) const {
    return {instruction.buffer, type_in_memory(instruction), reach.line, reach.whole_rows};
  }

  // The part of the offset that changes along the columns is often the same for every tile.
  Register emit_gather(const Instruction& instruction) {
    std::vector<Index::Term> of_rows, of_elements;
    for (const Index::Term& term : instruction.offset.terms()) {
      const Register operand = atom(*term.atom);
      (registers_[operand].level == Level::row ? of_rows : of_elements).push_back(term);
    }
    const Register gathered = emit(gather(instruction.buffer, instruction.offset.constant()), DType::f32,
                                   Level::element, {sum(of_rows, 0), sum(of_elements, 0)}, column_scope_);
    return converted(gathered, DType::f32, instruction.dtype);
  }

  Register emit_load(const Instruction& instruction) {
    if (type_in_memory(instruction) == DType::f32 && instruction.guard.empty() &&
        program_.tiling.columns >= kMaxLanes && is_scattered(instruction.offset))
      return emit_gather(instruction);
    const Reach reach = reach_of(instruction, Level::row);
    const Access access = access_of(instruction, reach);
    const Register loaded = emit(load(access), access.stored, reach.level, reach.operands, reach.frequency);
    return converted(loaded, access.stored, instruction.dtype);
  }

  void emit_store(const Instruction& instruction) {
    const int operand = instruction.operands[0];
    Register source = converted(value(operand), code()[operand].dtype, type_in_memory(instruction));
    const Reach reach = reach_of(instruction, registers_[source].level);
    source = at_level(source, reach.level);
    const Frequency frequency =
        frequency_of(reach.operands, frequency_of({source}, std::max(reach.frequency, Frequency::block)));
    append(frequency, {store(access_of(instruction, reach)), reach.level, source, reach.operands});
  }

  Register emit_apply(const Instruction& instruction) {
    std::vector<Register> operands;
    operands.reserve(instruction.operands.size());
    for (const int operand : instruction.operands) operands.push_back(value(operand));
    const DType operand_type = code()[instruction.operands.back()].dtype;
    if (instruction.op == Op::cast && is_free_cast(operand_type, instruction.dtype)) return operands[0];
    const Level level = level_of(operands);
    for (Register& operand : operands) operand = at_level(operand, level);
    return emit(apply(instruction.op, operand_type, instruction.dtype), instruction.dtype, level, operands);
  }

  Register emit_taps(const Instruction& last, const std::vector<Tap>& taps) {
    std::vector<Register> operands;
    for (const Tap& tap : taps) {
      const Reach reach = reach_of(code()[tap.load], Level::element);
      operands.insert(operands.end(), reach.operands.begin(), reach.operands.end());
      if (tap.weight) operands.push_back(value(*tap.weight));
      if (tap.condition) operands.push_back(value(*tap.condition));
    }
    // What comes from a reduction is held for each element, even if it is the same along a row.
    if (level_of(operands) != Level::row) return emit_apply(last);
    return emit(combine_taps(last.op, program_.tiling, taps, buffers_), DType::f32, Level::element, operands,
                column_scope_);
  }

  // Returns the accumulator, which is complete once the current sweep has ended.
  Register emit_accumulation(const Instruction& reduction) {
    const DType type = accumulator_type(reduction.op, reduction.dtype);
    const Level level = program_.tiling.reduces_columns() ? Level::row : Level::element;
    const Register identity =
        emit(fill(type, identity_of(reduction.op, type)), type, Level::row, {}, Frequency::block);
    const Register accumulator = at_level(identity, level);
    const Register operand = at_level(value(reduction.operands[0]), Level::element);
    append(sweep_scope_, {accumulate(reduction.op, reduction.dtype, level), level, accumulator, {operand}});
    return accumulator;
  }

  Register emit_value(const Instruction& instruction) {
    switch (instruction.code) {
      case Code::constant:
        return emit(fill(instruction.dtype, instruction.scalar), instruction.dtype, Level::row, {});
      case Code::load: return emit_load(instruction);
      case Code::apply: return emit_apply(instruction);
      case Code::test: {
        const Reach reach = reach_of(instruction, Level::row);
        return emit(mark_spans(reach.whole_rows), DType::boolean, reach.level, reach.operands,
                    reach.frequency);
      }
      case Code::clamp: {
        const int operand = instruction.operands[0];
        Register index = value(operand);
        if (is_byte(code()[operand].dtype))
          index = emit(apply(Op::cast, code()[operand].dtype, DType::i64), DType::i64, level_of({index}),
                       {index});
        return emit(clamp(code()[operand].dtype, instruction.extent), DType::i64, level_of({index}), {index});
      }
      default: fail(ErrorKind::internal, "internal error: a region uses a value that it does not have");
    }
  }

  Register value(int instruction) {
    if (values_[instruction] < 0) {
      const std::vector<Tap>& taps = taps_[instruction];
      values_[instruction] =
          taps.empty() ? emit_value(code()[instruction]) : emit_taps(code()[instruction], taps);
    }
    return values_[instruction];
  }

  TileProgram program_;
  const std::vector<Buffer>& buffers_;
  std::vector<std::vector<Tap>> taps_;  // by instruction
  Frequency sweep_scope_ = Frequency::block, column_scope_ = Frequency::prologue;
  std::vector<RegisterInfo> registers_;
  std::vector<Register> values_;  // by instruction; -1 until needed
  std::map<Key, Register> shared_;
  std::vector<Operation> before_sweep_, sweep_;
};

}  // namespace

TileProgram compile_region(const Region& region, const std::vector<Buffer>& buffers) {
  return Compiler(tile_region(region), buffers).compile();
}

}  // namespace outpace::cpu
