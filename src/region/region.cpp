#include "region/region.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "region/writer.h"

namespace outpace {
namespace {

void substitute_in(Instruction& instruction, const std::function<Index(const Atom&)>& leaf) {
  if (instruction.offset.is_constant() && instruction.guard.empty()) return;
  instruction.offset = instruction.offset.substitute(leaf);
  Guard guard;
  for (const Index& condition : instruction.guard) require_non_negative(guard, condition.substitute(leaf));
  instruction.guard = std::move(guard);
}

void for_each_leaf_of(const Instruction& instruction, const std::function<void(const Atom&)>& visit) {
  instruction.offset.for_each_leaf(visit);
  for (const Index& condition : instruction.guard) condition.for_each_leaf(visit);
}

bool is_indirect(const Instruction& instruction) {
  bool indirect = false;
  for_each_leaf_of(instruction, [&](const Atom& atom) { indirect |= atom.kind == Atom::Kind::value; });
  return indirect;
}

// The stores that sum runs of columns become reductions over a loop of their own.
Region reducing_runs(const Region& region) {
  const Shape extents = {region.extents[0], region.extents[1] / kColumnsOfARun, kColumnsOfARun};
  const std::vector<Index> loops = loop_variables(extents);
  RegionWriter writer(extents, 1);
  writer.append(reindexed(region, extents, 1, {loops[0], loops[1] * kColumnsOfARun + loops[2]}),
                [&](int /*id*/, const Instruction& each) -> std::optional<int> {
                  if (!sums_runs(each)) return std::nullopt;
                  writer.store(writer.reduce(Op::add, each.operands[0]), each.buffer, each.offset, {});
                  return each.operands[0];
                });
  return writer.finish();
}

}  // namespace

int64_t Region::parallel_size() const { return element_count({extents.begin(), extents.end() - reduced}); }
int64_t Region::reduced_size() const { return element_count({extents.end() - reduced, extents.end()}); }

std::vector<Index> loop_variables(const Shape& extents) {
  std::vector<Index> variables;
  variables.reserve(extents.size());
  for (const int64_t extent : extents)
    variables.push_back(Index::variable(static_cast<int>(variables.size()), extent));
  return variables;
}

std::vector<Index> unflatten(const Index& flat, const Shape& shape) {
  std::vector<Index> coordinates(shape.size());
  int64_t stride = 1;
  const auto outermost =
      std::find_if(shape.begin(), shape.end(), [](int64_t extent) { return extent > 1; }) - shape.begin();
  for (auto axis = std::ssize(shape) - 1; axis >= outermost; --axis) {
    coordinates[axis] = axis == outermost ? flat / stride : flat / stride % shape[axis];
    stride *= shape[axis];
  }
  return coordinates;
}

Index dot(const std::vector<Index>& coordinates, const Shape& strides) {
  Index sum;
  for (auto axis = std::ssize(strides) - 1; axis >= 0; --axis) {
    if (strides[axis] != 0) sum = sum + coordinates[axis] * strides[axis];
  }
  return sum;
}

Region reindexed(const Region& region, Shape extents, int reduced, const std::vector<Index>& coordinates) {
  Region result{std::move(extents), reduced, region.code, region.limits};
  for (Limit& limit : result.limits)
    limit.coordinate = limit.coordinate.substitute([&](const Atom& atom) { return coordinates[atom.id]; });
  for (Instruction& instruction : result.code) {
    substitute_in(instruction, [&](const Atom& atom) {
      return atom.kind == Atom::Kind::variable ? coordinates[atom.id] : Index::value(atom.id, atom.max + 1);
    });
  }
  return result;
}

int64_t reach_of(const Region& region, const Instruction& access) {
  const bool indirect = is_indirect(access);
  int64_t reach = 1;
  for (int loop = 0; loop < region.rank(); ++loop) {
    if (indirect || access.offset.uses_variable(loop)) reach *= region.extents[loop];
  }
  return reach;
}

Shape first_strides(const Index& offset, int loops) {
  Shape strides(loops);
  const int64_t origin = offset.evaluate([](const Atom&) { return 0; });
  for (int loop = 0; loop < loops; ++loop) {
    const auto one_step = [&](const Atom& atom) {
      return atom.kind == Atom::Kind::variable && atom.id == loop ? 1 : 0;
    };
    strides[loop] = std::abs(offset.evaluate(one_step) - origin);
  }
  return strides;
}

Code dominant_access(const Region& region) {
  constexpr int kSamples = 4;
  const auto reads_run = [&](const Instruction& each) {
    return each.code == Code::load && is_indirect(each) &&
           std::ranges::any_of(each.offset.terms(), [](const Index::Term& term) {
             return term.atom->kind == Atom::Kind::variable && term.coefficient == 1;
           });
  };
  return region.reduced > 0 || std::ranges::count_if(region.code, reads_run) >= kSamples ? Code::load
                                                                                         : Code::store;
}

Shape dominant_strides(const Region& region) {
  const Code wanted = dominant_access(region);
  Shape best(region.rank(), 0);
  int64_t best_reach = 0;
  for (const Instruction& instruction : region.code) {
    if (instruction.code != wanted) continue;
    const int64_t reach = reach_of(region, instruction);
    if (reach > best_reach) {
      best = first_strides(instruction.offset, region.rank());
      best_reach = reach;
    }
  }
  return best;
}

std::vector<int> dependencies_of(const Instruction& instruction) {
  std::vector<int> dependencies = instruction.operands;
  for_each_leaf_of(instruction, [&](const Atom& atom) {
    if (atom.kind == Atom::Kind::value) dependencies.push_back(atom.id);
  });
  return dependencies;
}

Instruction renumbered(Instruction instruction, const std::vector<int>& numbers) {
  for (int& operand : instruction.operands) operand = numbers[operand];
  if (!is_indirect(instruction)) return instruction;
  substitute_in(instruction, [&](const Atom& atom) {
    return atom.kind == Atom::Kind::value ? Index::value(numbers[atom.id], atom.max + 1)
                                          : Index::variable(atom.id, atom.max + 1);
  });
  return instruction;
}

Region without_dead_code(const Region& region) {
  std::vector<bool> live(region.code.size());
  for (auto i = std::ssize(region.code) - 1; i >= 0; --i) {
    if (region.code[i].code == Code::store) live[i] = true;
    if (!live[i]) continue;
    for (const int dependency : dependencies_of(region.code[i])) live[dependency] = true;
  }
  Region result{region.extents, region.reduced, {}, region.limits};
  result.code.reserve(region.code.size());
  std::vector<int> numbers(region.code.size(), -1);
  for (size_t i = 0; i < region.code.size(); ++i) {
    if (!live[i]) continue;
    numbers[i] = static_cast<int>(result.code.size());
    result.code.push_back(renumbered(region.code[i], numbers));
  }
  return result;
}

std::vector<bool> varies_along(const Region& region, int first, int last) {
  std::vector<bool> varies(region.code.size());
  const bool parallel = first < std::min(last, region.parallel_rank());
  for (size_t i = 0; i < region.code.size(); ++i) {
    const Instruction& instruction = region.code[i];
    if (instruction.code == Code::reduce && !parallel) continue;
    bool changes = instruction.code == Code::result && parallel;
    for (const int dependency : dependencies_of(instruction)) changes |= varies[dependency];
    for_each_leaf_of(instruction, [&](const Atom& atom) {
      changes |= atom.kind == Atom::Kind::variable && atom.id >= first && atom.id < last;
    });
    varies[i] = changes;
  }
  return varies;
}

std::vector<int> reduction_depths(const Region& region) {
  std::vector<int> depths;
  depths.reserve(region.code.size());
  for (const Instruction& instruction : region.code) {
    int depth = 0;
    for (const int dependency : dependencies_of(instruction)) depth = std::max(depth, depths[dependency]);
    depths.push_back(depth + (instruction.code == Code::reduce ? 1 : 0));
  }
  return depths;
}

Index first_of_pair(const Index& pair, int64_t distance) {
  return pair / distance * (2 * distance) + pair % distance;
}

Index partner_of(const Index& column, int64_t distance) {
  return column + distance - column / distance % 2 * (2 * distance);
}

int64_t distance_of_pairs(const Region& epilogue) {
  for (const Instruction& each : epilogue.code) {
    if (each.code == Code::result && each.extent > 0) return each.extent;
  }
  return 0;
}

Region in_pairs(const Region& epilogue) {
  const int64_t distance = distance_of_pairs(epilogue);
  if (distance == 0) return epilogue;
  Shape extents = epilogue.extents;
  extents[kPairedAxis] /= 2;
  RegionWriter writer(extents);
  const DType dtype = std::ranges::find(epilogue.code, Code::result, &Instruction::code)->dtype;
  const std::array results = {writer.result(dtype), writer.result(dtype, distance)};
  for (const int half : {0, 1}) {
    std::vector<Index> coordinates = loop_variables(extents);
    coordinates[kPairedAxis] = first_of_pair(coordinates[kPairedAxis], distance) + half * distance;
    writer.append(reindexed(epilogue, extents, 0, coordinates), results[half], results[1 - half]);
  }
  return writer.finish();
}

Region reading_result_from(const Region& epilogue, BufferId buffer, const Index& offset) {
  const int64_t distance = distance_of_pairs(epilogue);
  Region region = in_pairs(epilogue);
  std::vector<Index> coordinates = loop_variables(region.extents);
  const Index first = distance > 0 ? first_of_pair(coordinates[kPairedAxis], distance) : Index();
  for (Instruction& instruction : region.code) {
    if (instruction.code != Code::result) continue;
    if (distance > 0) coordinates[kPairedAxis] = first + instruction.extent;
    instruction = {.code = Code::load,
                   .dtype = instruction.dtype,
                   .buffer = buffer,
                   .offset = offset.substitute([&](const Atom& atom) { return coordinates[atom.id]; })};
  }
  return std::ranges::any_of(region.code, sums_runs) ? reducing_runs(region) : region;
}

bool is_zero_point(const Instruction& each) {
  const double number = each.scalar.real;
  return each.code == Code::constant && number == std::floor(number) && std::abs(number) <= UINT8_MAX;
}

std::optional<Quantizing> as_quantizing(const Region& region, const Instruction& cast) {
  if (!applies(cast, Op::cast) || !is_byte(cast.dtype)) return std::nullopt;
  const Instruction* rounded = &region.code[cast.operands[0]];
  std::optional<int> zero_point;
  if (applies(*rounded, Op::add)) {
    if (!is_zero_point(region.code[*(zero_point = rounded->operands[1])])) return std::nullopt;
    rounded = &region.code[rounded->operands[0]];
  }
  if (!applies(*rounded, Op::round) || rounded->dtype != DType::f32) return std::nullopt;
  return Quantizing{rounded->operands[0], zero_point};
}

std::string to_text(const Region& region) {
  constexpr std::string_view kNames[] = {"constant", "result", "load",   "test",
                                         "clamp",    "apply",  "reduce", "store"};
  std::string text = fmt::format("loops {}", to_string(region.extents));
  text += region.reduced > 0 ? fmt::format(", the last {} reduced\n", region.reduced) : "\n";
  for (size_t i = 0; i < region.code.size(); ++i) {
    const Instruction& instruction = region.code[i];
    const Code code = instruction.code;
    text += fmt::format("  v{}: {} =", i, name_of(instruction.dtype));
    if (code != Code::apply) text += fmt::format(" {}", kNames[static_cast<int>(code)]);
    if (code == Code::apply || code == Code::reduce) text += fmt::format(" {}", name_of(instruction.op));
    for (const int operand : instruction.operands) text += fmt::format(" v{}", operand);
    if (code == Code::constant) {
      text += is_float(instruction.dtype) ? fmt::format(" {}", instruction.scalar.real)
                                          : fmt::format(" {}", instruction.scalar.integer);
    }
    if (code == Code::result && instruction.extent > 0)
      text += fmt::format(" of the partner {} away", instruction.extent);
    if (sums_runs(instruction)) text += fmt::format(" summed over {} columns", instruction.extent);
    if (code == Code::clamp) text += fmt::format(" into {}", instruction.extent);
    if (instruction.buffer >= 0)
      text += fmt::format(" b{}[{}]", instruction.buffer, to_string(instruction.offset));
    for (const Index& condition : instruction.guard) text += fmt::format(" if {} >= 0", to_string(condition));
    text += '\n';
  }
  return text;
}

}  // namespace outpace
