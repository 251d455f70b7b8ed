#include <algorithm>
#include "base/compare.h"
#include "base/error.h"
#include "cpu/anchors.h"
#include "cpu/onednn.h"
#include "cpu/product/byte_operands.h"
#include "cpu/product/methods.h"
#include "cpu/product/panels.h"
#include "cpu/product/tile_balance.h"
#include "cpu/product/trailing_masks.h"
#include "cpu/product/unpacking.h"
#include "plan/strides.h"
#include "region/writer.h"

namespace outpace::cpu {
namespace {

bool has_two_dimensions(const Step& step) {
  const size_t rank = step.operands[1].shape.size();
  return step.kind == StepKind::matmul ? rank == 2 : rank == 3 || rank == 4;
}

View packed(Lowering& lowering, const Step& step, const std::string& form,
            const std::function<Tensor(const Filters&)>& pack) {
  const View& weights = step.operands[1];
  return lowering.prepared(weights, fmt::format("{} {}", name_of(step.kind), form), [&] {
    const Tensor data = lowering.plan().buffers[weights.buffer].data.converted(DType::f32);
    Filters filters = strides_of_filters(weights, step.kind);
    filters.data = data.data<float>() + weights.offset;
    return pack(filters);
  });
}

Tensor panels_of(const Filters& filters, const Geometry& given, const Geometry& bundled, int lanes) {
  if (bundled.groups == given.groups) return packed_panels(filters, given, lanes);
  const Tensor weights = bundled_weights(filters, given, bundled);
  return packed_panels({weights.data<float>(), bundled.depth(), bundled.taps(), bundled.across.taps, 1},
                       bundled, lanes);
}

// The channels become contiguous, and of the type that the loops read.
View input_of(Lowering& lowering, const View& input, DType type) {
  if (!is_float(type)) return byte_input(lowering, input, type);
  const std::optional<Image> image = Image::of(input, type);
  if (image && image->channel_stride == 1 && lowering.dtype_of(input) == type) return input;
  return lowering.copied(input, type, channels_last(input.shape), input.shape.size());
}

// Matrix units multiply several times faster than vectors do, and only oneDNN has kernels for them.
bool can_take_pairs(const Geometry& geometry, const ProductLoops& loops) {
  if (!loops.pairs) return false;
  if (suits_depthwise(geometry, loops)) return geometry.groups % 2 == 0;
  return geometry.channels % 2 == 0 && !onednn::has_matrix_units();
}

// What the loops are to read, if there are any for the step.
std::optional<DType> type_of_input(Lowering& lowering, const Step& step, const Geometry& geometry,
                                   const ProductLoops& loops) {
  constexpr int64_t kLongestExactSum = 512;  // of bytes' products, in float32
  if (step.has_packed_weights()) return DType::f32;
  if (!step.input_bytes) {
    if (lowering.plan().precision != Precision::bf16 || lowering.dtype_of(step.operands[0]) != DType::bf16)
      return DType::f32;
    return can_take_pairs(geometry, loops) ? std::optional(DType::bf16) : std::nullopt;
  }
  if (suits_depthwise(geometry, loops))
    return geometry.taps() <= kLongestExactSum ? step.input_bytes : std::nullopt;
  if (geometry.groups > 1 && geometry.channels % 2 != 0) return std::nullopt;
  return word_type_for(lowering, step, geometry, loops);
}

// An element of the residual is read just before that of the result is written, so they can be the same.
void overwrite_residual(Lowering& lowering, const Region& epilogue) {
  const Instruction& store = epilogue.code.back();
  if (std::ranges::count(epilogue.code, Code::store, &Instruction::code) != 1) return;
  const auto view_of = [&](const Instruction& access) {
    return *as_view(access.buffer, access.offset, epilogue.extents);
  };
  for (const Instruction& load : epilogue.code) {
    if (load.code == Code::load && load.offset == store.offset &&
        lowering.can_overwrite(view_of(load), view_of(store)))
      return lowering.overwrite(load.buffer, store.buffer);
  }
}

Region storing_in(const View& view, DType type) {
  RegionWriter writer(view.shape);
  writer.store(writer.result(type), view.buffer, view.offset_at(loop_variables(view.shape)), {});
  return writer.finish();
}

// Zero times an infinity or NaN is NaN, so such a weight shows even where it meets the padding.
bool may_skip_padding(Lowering& lowering, const Step& step) {
  const auto* conv = std::get_if<Conv>(&step.attributes);
  if (conv == nullptr ||
      std::max(std::ranges::max(conv->pads_before), std::ranges::max(conv->pads_after)) <= 0)
    return false;
  if (step.input_bytes) return true;
  const View& weights = step.operands[1];
  // The answer is kept as a form of the weights, so that other plans need not read them again.
  const View flaws = lowering.prepared(weights, "flaws", [&] {
    return Tensor::zeros(DType::f32, {is_finite(lowering.plan().buffers[weights.buffer].data) ? 0 : 1});
  });
  return element_count(flaws.shape) == 0;
}

// Packs the weights for the method that suits the job, and adds them to what it accesses.
Kernel kernel_for(Lowering& lowering, const Step& step, ConvJob job, bool may_use_winograd,
                  std::vector<View>& accessed) {
  const Geometry geometry = job.geometry, given = Geometry::of(step);
  const ProductLoops& loops = *job.loops;
  const auto pack = [&](const char* form, const std::function<Tensor(const Filters&)>& make) {
    return accessed.emplace_back(
        packed(lowering, step, fmt::format("{} {} {}", form, given.groups, loops.lanes), make));
  };
  if (const auto* packing = std::get_if<PackedWeights>(&step.attributes)) {
    job.weights = accessed.emplace_back(code_panels(lowering, step, loops));
    return unpacking_kernel(std::move(job), *packing);
  }
  if (suits_depthwise(geometry, loops)) {
    job.weights = pack("taps", [&](const Filters& filters) { return packed_taps(filters, geometry); });
    return depthwise_kernel(std::move(job));
  }
  if (step.input_bytes) {
    job.weights = accessed.emplace_back(byte_panels(lowering, step, geometry, job.input.type, loops));
    if (job.input.type == DType::u8) job.excess = excess_weights(lowering, step, geometry, loops);
    if (job.excess) accessed.push_back(*job.excess);
    job.skips_padding = may_skip_padding(lowering, step);
    job.bundle = 1;  // there is no NaN to keep within its group
    return direct_kernel(std::move(job));
  }
  const auto panels = [&](const Filters& filters) {
    return panels_of(filters, given, geometry, loops.lanes);
  };
  const std::optional<WinogradFilters> winograd = may_use_winograd ? choose_winograd(job) : std::nullopt;
  const auto weigh = [&](const Filters& filters) { return channel_strengths(filters, geometry); };
  const View strengths = winograd ? pack("strengths", weigh) : View();
  if (!winograd || element_count(strengths.shape) == 0) {
    const auto pairs = [&](const Filters& filters) {
      return paired_panels(panels(filters), geometry, loops.lanes);
    };
    job.weights = job.input.in_pairs() ? pack("pairs", pairs) : pack("panels", panels);
    job.skips_padding = may_skip_padding(lowering, step);
    return direct_kernel(std::move(job));
  }
  job.weights = pack("panels", panels);
  WinogradWeights weights{strengths};
  if (winograd == WinogradFilters::transformed) {
    weights.transformed = pack("planes", [&](const Filters& filters) {
      return transformed_filters(panels(filters), geometry, loops);
    });
  }
  return winograd_kernel(std::move(job), std::move(weights));
}

// The same epilogue with its one store made in another place.
std::optional<Region> storing_elsewhere(Region epilogue, const View& place) {
  Instruction& store = epilogue.code.back();
  if (std::ranges::count(epilogue.code, Code::store, &Instruction::code) != 1 || !store.guard.empty())
    return std::nullopt;
  store.buffer = place.buffer;
  store.offset = place.offset_at(loop_variables(place.shape));
  return epilogue;
}

// Does that store from there.
Region delivering(const Region& epilogue, const View& place, DType type) {
  const Instruction& store = epilogue.code.back();
  Region copy = copying(place, type, store.buffer, store.offset);
  copy.limits = epilogue.limits;
  return copy;
}

}  // namespace

bool lower_with_constant_weights(Lowering& lowering, const Step& step, bool may_use_winograd) {
  const auto is_constant = [&](const View& operand) { return lowering.is_constant(operand); };
  if (!has_two_dimensions(step) || !std::all_of(step.operands.begin() + 1, step.operands.end(), is_constant))
    return false;
  const ProductLoops& loops = product_loops();
  Geometry geometry = Geometry::of(step);
  if (geometry.channels > 1) {
    geometry = with_bundled_groups(geometry, loops.lanes);
  } else if (geometry.groups > 1 && geometry.filters < loops.lanes && !suits_depthwise(geometry, loops)) {
    return false;
  }
  const std::optional<DType> type = type_of_input(lowering, step, geometry, loops);
  if (!type) return false;
  const DType sums = step.input_bytes ? DType::i32 : DType::f32;
  const View input = input_of(lowering, step.operands[0], *type);
  const int64_t columns = suits_depthwise(geometry, loops) ? geometry.groups : geometry.filters;
  const auto compile = [&](const Region& epilogue) {
    return BlockEpilogue::of(epilogue, lowering.plan(), loops, columns);
  };
  const Shape& extents = step.region.extents;
  Region epilogue = without_trailing_masks(step.region);
  std::vector<Region> afterwards;
  std::optional<View> scratch;
  View transposed = layout_in_order(extents, channels_last(extents), 1);
  transposed.buffer = step.region.code.back().buffer;
  if (compile(epilogue)) {
    overwrite_residual(lowering, epilogue);
    epilogue = without_trailing_masks(step.region);  // whose buffers that may have changed
    afterwards = fills_of_trailing_masks(step.region, lowering.plan());
  } else if (const auto moved = storing_elsewhere(step.region, transposed);
             step.input_bytes && moved && compile(*moved)) {
    // Requantizing is much faster in the product's blocks than in a region.
    const DType stored = lowering.dtype_of(transposed);
    transposed = lowering.add_scratch(stored, extents, channels_last(extents));
    epilogue = storing_elsewhere(step.region, transposed).value();
    afterwards = {delivering(step.region, transposed, stored)};
  } else {
    scratch = lowering.add_scratch(sums, extents, channels_last(extents));
    epilogue = storing_in(*scratch, sums);
  }
  ConvJob job{.geometry = geometry,
              .input = Image::of(input, *type).value(),
              .epilogue = *compile(epilogue),
              .loops = &loops,
              .threads = lowering.threads_for_step(),
              .bundle = Geometry::of(step).groups / geometry.groups,
              .live_input = {step.operands[0].shape, step.input_limits},
              .live_result = {step.region.extents, step.region.limits}};
  std::vector<View> accessed = job.epilogue.accessed;
  accessed.push_back(input);
  Kernel kernel = kernel_for(lowering, step, std::move(job), may_use_winograd, accessed);
  lowering.add_kernel(std::move(kernel), accessed);
  if (scratch) lowering.add_epilogue(*scratch);
  for (const Region& region : afterwards) lowering.add_region(region);
  return true;
}

}  // namespace outpace::cpu
