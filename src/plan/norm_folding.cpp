#include "plan/norm_folding.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "base/ranges.h"
#include "plan/accesses.h"
#include "plan/prologues.h"
#include "plan/row_norm.h"
#include "plan/vector_products.h"
#include "region/writer.h"

namespace outpace {
namespace {

// A variance below this share of the mean square is only the rounding of a row of equal numbers.
constexpr double kFlatness = 0x1p-19;
// After a larger product, a layer norm costs no more as a step than completing it would.
constexpr int64_t kMostFlopsBeforeCentering = 4'000'000'000;

bool is_layer_of_halves(const Plan& plan, const Step& step) {
  return step.kind == StepKind::matmul && step.region.rank() == 2 && !step.has_packed_weights() &&
         is_half(plan.buffers[step.operands[0].buffer].dtype) &&
         plan.buffers[step.operands[0].buffer].space != Space::constant &&
         plan.buffers[step.operands[1].buffer].space == Space::constant;
}

// Fewer rows take the whole norm as a prologue. A row prologue adds up several whole runs.
bool has_shape_to_fold(const RowNorm& norm) {
  return norm.rows > kMostRowsWithPrologue && norm.columns > kColumnsOfARun &&
         norm.columns % kColumnsOfARun == 0;
}

// Rounding x before it is centred loses digits if the mean dwarfs the deviation, and in float16 x may
// overflow.
bool may_round_input(const Plan& plan, const RowNorm& norm) {
  const DType rounded = plan.buffers[norm.output].dtype;
  return plan.buffers[norm.input].dtype == rounded || (!norm.centered && rounded == DType::bf16);
}

bool is_access_of(const Instruction& each, Code code, BufferId buffer) {
  return each.code == code && each.buffer == buffer;
}

// Whether it stores all of the norm's input, with the norm's rows as its own.
bool can_sum_rows(const Plan& plan, const Step& step, const RowNorm& norm) {
  if (!is_layer_of_halves(plan, step) || step.region.extents != Shape{norm.rows, norm.columns} ||
      distance_of_pairs(step.region) > 0 || (norm.centered && step.flops > kMostFlopsBeforeCentering))
    return false;
  return std::ranges::any_of(step.region.code, [&](const Instruction& each) {
    return is_access_of(each, Code::store, norm.input) && is_float(each.dtype) && each.guard.empty() &&
           each.offset % norm.columns == Index::variable(1, norm.columns);
  });
}

bool multiplies_output(const Step& step, const RowNorm& norm) {
  const View& left = step.operands[0];
  return left.buffer == norm.output && left.offset == 0 && left.shape == Shape{norm.rows, norm.columns} &&
         left.strides == Shape{norm.columns, 1};
}

bool loads_output(const Step& step, const RowNorm& norm) {
  return std::ranges::count(step.region.code, norm.output, &Instruction::buffer) > 0;
}

bool can_complete(const Plan& plan, const Step& step, const RowNorm& norm) {
  return is_layer_of_halves(plan, step) &&
         (step.operands[0].buffer != norm.output || multiplies_output(step, norm)) &&
         std::ranges::all_of(step.region.code, [&](const Instruction& each) {
           return each.buffer != norm.output || (is_float(each.dtype) && each.guard.empty());
         });
}

// An addition of constants that is all that reads the anchor's result.
struct Bias {
  int addition;
  Tensor constants;
};

std::optional<Bias> bias_of(const Plan& plan, const Region& epilogue) {
  const auto& code = epilogue.code;
  const auto is_result = [&](int id) { return code[id].code == Code::result; };
  const auto reads_result = [&](const Instruction& each) {
    return std::ranges::any_of(each.operands, is_result);
  };
  const auto addition = std::ranges::find_if(code, reads_result);
  if (std::ranges::count_if(code, reads_result) != 1 || !applies(*addition, Op::add)) return std::nullopt;
  const std::optional<Tensor> constants =
      constants_by_column(plan, epilogue, addition->operands[is_result(addition->operands[0]) ? 1 : 0]);
  if (!constants) return std::nullopt;
  return Bias{static_cast<int>(addition - code.begin()), *constants};
}

// The least power of two that is above every magnitude.
float ceiling_of(const Tensor& numbers) {
  const auto [least, greatest] = std::ranges::minmax(std::span(numbers.data<float>(), numbers.size()));
  int exponent = 0;
  std::frexp(std::max(-least, greatest), &exponent);
  return std::ldexp(1.0F, exponent);
}

class NormFolder {
 public:
  NormFolder(Plan& plan, const Region& region, RowNorm norm, ConstantCache* constants)
      : plan_(plan),
        norm_(std::move(norm)),
        loops_(region.extents),
        constants_(constants),
        runs_(norm_.columns / kColumnsOfARun),
        scale_(norm_.scale.value_or(
            Tensor::of(DType::f32, {norm_.columns}, std::vector<double>(norm_.columns, 1)))),
        squares_(add_buffer(runs_ * norm_.rows)),
        sums_(norm_.centered ? add_buffer(runs_ * norm_.rows) : -1),
        factors_(add_buffer(norm_.rows)),
        offsets_(norm_.centered ? add_buffer(norm_.rows) : -1),
        scaled_(is_only_stored_again(region) ? norm_.input : norm_.output) {}

  void rewrite_maker(Step& maker, bool keeps_input) {
    RegionWriter writer(maker.region.extents);
    writer.append(maker.region, [&](int /*id*/, const Instruction& each) -> std::optional<int> {
      if (!is_access_of(each, Code::store, norm_.input)) return std::nullopt;
      store_sums_and_scaled(writer, each.operands[0], each.offset);
      return keeps_input || scaled_ == norm_.input ? std::nullopt : std::optional(each.operands[0]);
    });
    maker.region = writer.finish();
  }

  Region row_prologue() {
    const Shape extents = {norm_.rows, runs_};
    const std::vector<Index> loops = loop_variables(extents);
    RegionWriter writer(extents, 1);
    const auto number = [&](double value) { return writer.constant(DType::f32, value); };
    const auto load = [&](BufferId id) {
      return writer.load(DType::f32, id, loops[1] * norm_.rows + loops[0], {});
    };
    const auto mean_of = [&](int terms) {
      return writer.apply(Op::mul, writer.reduce(Op::add, terms),
                          number(1 / static_cast<double>(norm_.columns)));
    };
    const auto factor_for = [&](int variance) {
      const int sum = writer.apply(Op::add, variance, number(norm_.epsilon));
      return writer.apply(Op::div, number(1), writer.apply(Op::sqrt, DType::f32, {sum}));
    };
    // Only the made-up memory of a tuning trial has negative squares.
    const int square = mean_of(writer.apply(Op::abs, DType::f32, {load(squares_)}));
    int factor = factor_for(square);
    if (norm_.centered) {
      const int mean = mean_of(load(sums_));
      const int variance = writer.apply(Op::sub, square, writer.apply(Op::mul, mean, mean));
      const int is_flat = writer.apply(Op::less, DType::boolean,
                                       {variance, writer.apply(Op::mul, square, number(kFlatness))});
      factor = writer.apply(Op::select, DType::f32, {is_flat, number(0), factor_for(variance)});
      writer.store(writer.apply(Op::neg, DType::f32, {writer.apply(Op::mul, mean, factor)}), offsets_,
                   loops[0], {});
    }
    if (norm_.scale) {
      const BufferId ceiling = add_constant(Tensor::of(DType::f32, {1}, {ceiling_of(scale_)}));
      factor = writer.apply(Op::mul, factor, writer.load(DType::f32, ceiling, 0, {}));
    }
    writer.store(factor, factors_, loops[0], {});
    return writer.finish();
  }

  void rewrite_reader(Step& reader) {
    if (multiplies_output(reader, norm_)) {
      complete_result(reader);
      reader.operands[0].buffer = scaled_;
    }
    if (loads_output(reader, norm_)) complete_loads(reader);
    reader.completes_norm = true;
  }

 private:
  // What a value's column contributes to its completion. A buffer of -1 stands for zeros.
  struct Columns {
    BufferId scale, shift;
  };

  bool is_only_stored_again(const Region& region) const {
    return !norm_.scale && plan_.buffers[norm_.input].dtype == plan_.buffers[norm_.output].dtype &&
           region.code.back().offset == dot(loop_variables(loops_), row_major_strides(loops_));
  }

  BufferId add_buffer(int64_t elements) {
    plan_.buffers.push_back({Space::arena, DType::f32, elements});
    return static_cast<BufferId>(plan_.buffers.size()) - 1;
  }

  BufferId add_constant(const Tensor& numbers) {
    plan_.buffers.push_back(
        {.space = Space::constant, .dtype = DType::f32, .elements = numbers.size(), .data = numbers});
    return static_cast<BufferId>(plan_.buffers.size()) - 1;
  }

  Columns add_columns(const Tensor& scale, const std::optional<Tensor>& shift) {
    return {norm_.centered ? add_constant(scale) : -1, shift ? add_constant(*shift) : -1};
  }

  // The sums of neighbouring rows lie side by side, since neighbouring threads write and read them.
  void store_sums_and_scaled(RegionWriter& writer, int x, const Index& input_offset) {
    const std::vector<Index> at = unflatten(input_offset, loops_);
    const Index row = norm_.output_row.substitute([&](const Atom& atom) { return at[atom.id]; });
    const Index column = Index::variable(1, norm_.columns), run = column / kColumnsOfARun * norm_.rows + row;
    x = writer.dtype_of(x) == DType::f32 ? x : writer.apply(Op::cast, DType::f32, {x});
    writer.store(writer.apply(Op::mul, x, x), squares_, run, {}, kColumnsOfARun);
    if (norm_.centered) writer.store(x, sums_, run, {}, kColumnsOfARun);
    if (scaled_ == norm_.input) return;
    if (norm_.scale) {
      // Below one, a scale cannot make x overflow. The rows' factors make up for that.
      Tensor lowered(DType::f32, scale_.shape());
      std::transform(scale_.data<float>(), scale_.data<float>() + scale_.size(), lowered.data<float>(),
                     [ceiling = ceiling_of(scale_)](float each) { return each / ceiling; });
      x = writer.apply(Op::mul, x, writer.load(DType::f32, add_constant(lowered), column, {}));
    }
    writer.store(x, scaled_, row * norm_.columns + column, {});
  }

  // value * factors[row] + offsets[row] * scale[column] + shift[column], as two multiply-adds.
  int completed(RegionWriter& writer, int value, const Index& row, const Index& column,
                const Columns& columns) const {
    const auto load = [&](BufferId id, const Index& offset) {
      return id < 0 ? -1 : writer.load(writer.dtype_of(value), id, offset, {});
    };
    const auto plus = [&](int term, int addend) {
      return addend < 0 ? term : writer.apply(Op::add, term, addend);
    };
    int addend = load(columns.shift, column);
    if (norm_.centered)
      addend = plus(writer.apply(Op::mul, load(offsets_, row), load(columns.scale, column)), addend);
    return plus(writer.apply(Op::mul, value, load(factors_, row)), addend);
  }

  // The scale and the shift pass through the weights, and the shift then takes in any bias.
  void complete_result(Step& step) {
    const auto through_weights = [&](const Tensor& vector) {
      return vector_product(vector, plan_, step.operands[1], constants_);
    };
    const std::optional<Bias> bias = bias_of(plan_, step.region);
    std::optional<Tensor> shift = bias ? std::optional(bias->constants) : std::nullopt;
    if (norm_.shift)
      shift = shift ? vector_sum(*shift, through_weights(*norm_.shift)) : through_weights(*norm_.shift);
    const Columns columns = add_columns(norm_.centered ? through_weights(scale_) : Tensor(), shift);

    const std::vector<Index> loops = loop_variables(step.region.extents);
    RegionWriter writer(step.region.extents);
    writer.append(step.region, [&](int id, const Instruction& each) -> std::optional<int> {
      if (bias ? id != bias->addition : each.code != Code::result) return std::nullopt;
      const int64_t distance = each.extent;
      const Index column = distance > 0 ? partner_of(loops[1], distance) : loops[1];
      return completed(writer, writer.result(each.dtype, distance), loops[0], column, columns);
    });
    step.region = writer.finish();
  }

  void complete_loads(Step& step) {
    const Columns columns = add_columns(scale_, norm_.shift);
    RegionWriter writer(step.region.extents);
    writer.append(step.region, [&](int /*id*/, const Instruction& each) -> std::optional<int> {
      if (!is_access_of(each, Code::load, norm_.output)) return std::nullopt;
      return completed(writer, writer.load(each.dtype, scaled_, each.offset, {}), each.offset / norm_.columns,
                       each.offset % norm_.columns, columns);
    });
    step.region = writer.finish();
  }

  Plan& plan_;
  RowNorm norm_;
  Shape loops_;
  ConstantCache* constants_;
  int64_t runs_;
  Tensor scale_;
  BufferId squares_, sums_;     // [runs][rows]
  BufferId factors_, offsets_;  // [rows]
  BufferId scaled_;             // x * scale
};

}  // namespace

void fold_norms(Plan& plan, int64_t most_flops, ConstantCache* constants) {
  const BufferUses uses(plan);
  for (Step& step : plan.steps) {
    const std::optional<RowNorm> norm = as_row_norm(plan, step);
    if (!norm || !has_shape_to_fold(*norm) || !may_round_input(plan, *norm)) continue;
    const std::vector<Step*>&makers = uses.writers[norm->input], &readers = uses.readers[norm->output];
    const auto completes = [&](const Step* reader) {
      return reader->flops <= most_flops && can_complete(plan, *reader, *norm);
    };
    if (makers.size() != 1 || makers[0]->flops > most_flops || !can_sum_rows(plan, *makers[0], *norm) ||
        readers.empty() || !std::ranges::all_of(readers, completes) ||
        !multiplies_output(*readers[0], *norm) || loads_output(*readers[0], *norm))
      continue;
    NormFolder folder(plan, step.region, *norm, constants);
    folder.rewrite_maker(*makers[0], uses.readers[norm->input].size() > 1);
    record_accesses(plan.buffers, *makers[0]);
    readers[0]->row_prologue = folder.row_prologue();
    merge_into(readers[0]->origins, step.origins);
    for (Step* reader : readers) {
      folder.rewrite_reader(*reader);
      record_accesses(plan.buffers, *reader);
    }
    step.writes.clear();
  }
  remove_idle_steps(plan);
}

}  // namespace outpace
