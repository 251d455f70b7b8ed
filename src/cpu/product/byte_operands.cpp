#include "cpu/product/byte_operands.h"

#include <bit>

#include "base/parallel.h"
#include "cpu/product/panels.h"
#include "cpu/simd/loops.h"
#include "cpu/threads.h"
#include "plan/strides.h"

namespace outpace::cpu {
namespace {

constexpr int kBytesInAWord = 4;

View in_whole_words(Lowering& lowering, const View& input) {
  const DType type = lowering.dtype_of(input);
  Shape padded = input.shape;
  padded[1] = round_up(padded[1], kBytesInAWord);
  View copy = lowering.add_scratch(type, padded, channels_last(padded));
  copy.shape = input.shape;
  lowering.add_region(copying(input, type, copy.buffer, copy.offset_at(loop_variables(input.shape))));
  return copy;
}

// With the same strides, gaps included.
View widened(Lowering& lowering, const View& bytes) {
  constexpr double kBytesPerCycle = 8;
  const DType type = lowering.dtype_of(bytes);
  const int64_t count = bytes.offset_at(loop_variables(bytes.shape)).max() + 1 - bytes.offset;
  View shorts = lowering.add_scratch(DType::i16, {count + kBytesInAWord}, {0});
  const int threads = threads_for(static_cast<double>(count) / kBytesPerCycle, lowering.threads());
  const auto launch = [=, to = shorts.buffer](const Memory& memory) {
    share_out(threads, count, [&](int /*thread*/, int64_t begin, int64_t end) {
      simd_loops().widen(reinterpret_cast<int16_t*>(memory.buffers[to]) + begin,
                         memory.buffers[bytes.buffer] + bytes.offset + begin, type, end - begin);
    });
  };
  lowering.add_kernel({"widen", launch}, {bytes, shorts});
  return {shorts.buffer, 0, bytes.shape, bytes.strides};
}

// The weights of one panel, by step, column and channel within a word.
void pack_bytes(const Lowering& lowering, const Step& step, const Geometry& bundled, int per_word, int lanes,
                int64_t task, int8_t* to) {
  const View& weights = step.operands[1];
  const Geometry given = Geometry::of(step), words = bundled.in_words(per_word);
  const Panels panels(words, lanes);
  const Filters strides = strides_of_filters(weights, step.kind);
  const int8_t* const data = lowering.plan().buffers[weights.buffer].data.data<int8_t>() + weights.offset;
  const int64_t group = task / panels.count(), panel = task % panels.count(), width = panels.width(panel);
  std::fill_n(to, words.depth() * width * per_word, 0);
  for (int64_t column = 0; column < panels.filters(panel); ++column) {
    const int64_t filter = panels.first_filter(group, panel) + column;
    const int64_t first_channel = filter % bundled.filters / given.filters * given.channels;
    for (int64_t tap = 0; tap < given.taps(); ++tap) {
      const int8_t* from = data + filter * strides.filter_stride + tap_offset(strides, given, tap);
      const int64_t begin = tap * words.channels * per_word + first_channel, end = begin + given.channels;
      const int64_t stride = strides.channel_stride;
      for (int64_t place = begin; place < end; ++place, from += stride) {
        const int64_t within = place & (per_word - 1);
        to[(place - within) * width + column * per_word + within] = *from;
      }
    }
  }
}

// Takes the second weight out of each pair of a row whose products could pass 16 bits. Returns whether there
// was any.
bool move_excess(int8_t* row, int64_t count, int8_t* excess) {
  constexpr int kLargestSafeSum = 128;  // 255 × 128 < 2¹⁵
  int moved = 0;
  for (int64_t i = 0; i < count; i += 2) {
    const bool is_large = std::abs(row[i] + row[i + 1]) > kLargestSafeSum;
    excess[i] = 0;
    excess[i + 1] = is_large ? row[i + 1] : int8_t{0};
    row[i + 1] = is_large ? int8_t{0} : row[i + 1];
    moved |= static_cast<int>(is_large);
  }
  return moved != 0;
}

int entry_words(int lanes) { return 1 + kPanelVectors * lanes; }

std::string form_of(const Step& step, std::string_view what, int lanes) {
  return fmt::format("{} {} {} {}", name_of(step.kind), what, Geometry::of(step).groups, lanes);
}

}  // namespace

DType word_type_for(Lowering& lowering, const Step& step, const Geometry& bundled,
                    const ProductLoops& loops) {
  // With more, shorts are as fast.
  constexpr int64_t kStepsForEachExcess = 3;
  const DType bytes = step.input_bytes.value();
  if (loops.words(bytes).multiply == nullptr || (bundled.groups > 1 && bundled.channels % kBytesInAWord != 0))
    return DType::i16;
  const std::optional<View> excess = excess_weights(lowering, step, bundled, loops);
  return !excess || excess->shape[0] * kStepsForEachExcess <=
                        Panels(bundled.in_words(kBytesInAWord), loops.lanes).elements()
             ? bytes
             : DType::i16;
}

View byte_input(Lowering& lowering, const View& input, DType type) {
  const DType given = lowering.dtype_of(input);
  const std::optional<Image> image = Image::of(input, given);
  // A last word may reach beyond the tensor, which only the arena has room for.
  const bool is_safe =
      input.shape[1] % kBytesInAWord == 0 || lowering.plan().buffers[input.buffer].space == Space::arena;
  const bool goes_forward = std::ranges::min(input.strides) >= 0;
  const View bytes = image && image->channel_stride == 1 && is_safe && goes_forward
                         ? input
                         : in_whole_words(lowering, input);
  return type == given ? bytes : widened(lowering, bytes);
}

View byte_panels(Lowering& lowering, const Step& step, const Geometry& bundled, DType word_type,
                 const ProductLoops& loops) {
  const int per_word = kBytesInAWord / size_of(word_type);
  return lowering.prepared(step.operands[1], form_of(step, name_of(word_type), loops.lanes), [&] {
    const Geometry words = bundled.in_words(per_word);
    const Panels panels(words, loops.lanes);
    const Tensor packed(DType::i8, {panels.elements() * per_word});
    parallel_for(bundled.groups * panels.count(), [&](int64_t task) {
      int8_t* const to =
          packed.data<int8_t>() + panels.start(task / panels.count(), task % panels.count()) * per_word;
      pack_bytes(lowering, step, bundled, per_word, loops.lanes, task, to);
      if (word_type != DType::u8 || !loops.bytes_saturate) return;
      std::vector<int8_t> unused(words.depth() * panels.width(task % panels.count()) * per_word);
      move_excess(to, std::ssize(unused), unused.data());
    });
    return packed;
  });
}

std::optional<View> excess_weights(Lowering& lowering, const Step& step, const Geometry& bundled,
                                   const ProductLoops& loops) {
  if (!loops.bytes_saturate) return std::nullopt;
  const Geometry words = bundled.in_words(kBytesInAWord);
  const Panels panels(words, loops.lanes);
  const int64_t count = bundled.groups * panels.count();
  const View excess = lowering.prepared(step.operands[1], form_of(step, "excess", loops.lanes), [&] {
    std::vector<std::vector<int32_t>> entries(count);
    parallel_for(count, [&](int64_t task) {
      const int64_t row_bytes = panels.width(task % panels.count()) * kBytesInAWord;
      std::vector<int8_t> panel(words.depth() * row_bytes);
      pack_bytes(lowering, step, bundled, kBytesInAWord, loops.lanes, task, panel.data());
      std::vector<int32_t> entry(entry_words(loops.lanes));
      for (; entry[0] < words.depth(); ++entry[0]) {
        if (move_excess(&panel[entry[0] * row_bytes], row_bytes, reinterpret_cast<int8_t*>(&entry[1])))
          std::ranges::copy(entry, std::back_inserter(entries[task]));
      }
    });
    std::vector<int32_t> all(count + 1, static_cast<int32_t>(count + 1));
    for (int64_t task = 0; task < count; ++task) {
      std::ranges::copy(entries[task], std::back_inserter(all));
      all[task + 1] = static_cast<int32_t>(all.size());
    }
    const Tensor list(DType::i32, {std::ssize(all)});
    std::ranges::copy(all, list.data<int32_t>());
    return list;
  });
  return excess.shape[0] > count + 1 ? std::optional(excess) : std::nullopt;
}

ExcessWeights excess_among(const float* excess, int64_t panel, Range steps, int lanes) {
  if (excess == nullptr) return {};
  const auto number_at = [&](int64_t index) { return std::bit_cast<int32_t>(excess[index]); };
  const int words = entry_words(lanes);
  const int64_t first = number_at(panel), count = (number_at(panel + 1) - first) / words;
  const auto first_from = [&](int64_t step) {
    int64_t low = 0;  // a bisection, since the entries ascend by step
    for (int64_t high = count; low < high;) {
      const int64_t middle = (low + high) / 2;
      if (number_at(first + middle * words) < step)
        low = middle + 1;
      else
        high = middle;
    }
    return excess + first + low * words;
  };
  return {first_from(steps.begin), first_from(steps.end), words, static_cast<int>(steps.begin)};
}

}  // namespace outpace::cpu
