// All steps of a recurrent layer in one kernel. Sequences are independent, so a thread takes a group of them
// from start to end, with the weights in its cache. Too few large ones share each step's product instead.

#include <algorithm>
#include <array>
#include <functional>

#include "cpu/routines.h"
#include "cpu/simd/loops.h"
#include "cpu/simd/product_loops.h"
#include "cpu/threads.h"

namespace outpace::cpu {
namespace {

using Cell = Recurrence::Cell;

constexpr int64_t kMostInGroup = 48;
constexpr double kProductsPerCycle = 8;

// In the packed weights and in all working memory, a gate is `padded` wide, which is whole panels and
// vectors.
struct LayerExtents {
  int64_t steps, batch, directions, gates, units, panel,
      padded = round_up(units, std::max<int64_t>(panel, kMaxLanes));

  int64_t row() const { return gates * padded; }
  int64_t packed_elements() const { return directions * row() * units; }
};

void pack_gates(const LayerExtents& layer, const float* weights, float* packed) {
  for (int64_t column = 0; column < layer.directions * layer.row(); ++column) {
    const int64_t gate = column / layer.padded, unit = column % layer.padded;
    float* to = packed + (column - column % layer.panel) * layer.units + column % layer.panel;
    for (int64_t i = 0; i < layer.units; ++i)
      to[i * layer.panel] = unit < layer.units ? weights[(gate * layer.units + unit) * layer.units + i] : 0;
  }
}

void combine_into(float* __restrict to, const float* __restrict from, int64_t count, const auto& operation) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) to[i] = operation(to[i], from[i]);
}

// Some sequences of one direction.
class SequenceGroup {
 public:
  struct Operands {
    const float *driven, *packed, *bias, *initial;
    const int32_t* lengths;
    float* result;
  };

  // For each sequence there are the sums of its gates, its hidden state, and a second vector: an LSTM's
  // memory or what a GRU's reset gate leaves of the hidden state.
  static int64_t floats_for_each(const LayerExtents& layer) { return layer.row() + 2 * layer.padded; }

  SequenceGroup(const Recurrence& recurrence, const LayerExtents& layer, const Operands& operands,
                int64_t direction, float* workspace, int threads)
      : recurrence_(recurrence),
        layer_(layer),
        operands_(operands),
        direction_(direction),
        workspace_(workspace),
        threads_(threads) {}

  void run(int64_t begin, int64_t end) {
    // The longest come first, so those that still run are always the leading ones.
    std::array<int64_t, kMostInGroup> items{};
    const int count = static_cast<int>(end - begin);
    for (int row = 0; row < count; ++row) items[row] = begin + row;
    std::sort(items.begin(), items.begin() + count,
              [&](int64_t left, int64_t right) { return length_of(left) > length_of(right); });
    std::fill_n(workspace_, count * floats_for_each(layer_), 0.0F);
    for (int row = 0; row < count; ++row) {
      for (int index = 0; index < recurrence_.states(); ++index)
        std::copy_n(operands_.initial + offset_of(index, items[row]), layer_.units, state(row, index));
    }
    int running = count;
    for (int64_t step = 0; step < length_of(items[0]); ++step) {
      while (length_of(items[running - 1]) <= step) --running;
      advance(std::span(items).first(running), step);
    }
    for (int row = 0; row < count; ++row) {
      for (int64_t time = length_of(items[row]); time < layer_.steps; ++time)
        std::fill_n(operands_.result + offset_of(time, items[row]), layer_.units, 0.0F);
      for (int index = 0; index < recurrence_.states(); ++index)
        std::copy_n(state(row, index), layer_.units,
                    operands_.result + offset_of(layer_.steps + index, items[row]));
    }
  }

 private:
  int64_t length_of(int64_t item) const {
    return std::clamp<int64_t>(operands_.lengths[item], 0, layer_.steps);
  }
  int64_t offset_of(int64_t plane, int64_t item) const {
    return ((plane * layer_.directions + direction_) * layer_.batch + item) * layer_.units;
  }
  float* sums(int row, int64_t gate) const {
    return workspace_ + row * floats_for_each(layer_) + gate * layer_.padded;
  }
  float* state(int row, int index) const { return sums(row, layer_.gates + index); }

  void advance(std::span<const int64_t> items, int64_t step) const {
    const int rows = static_cast<int>(items.size());
    const auto time_of = [&](int row) {
      return recurrence_.runs_backward(direction_) ? length_of(items[row]) - 1 - step : step;
    };
    const auto driven = [&](int row) {
      return operands_.driven +
             ((time_of(row) * layer_.batch + items[row]) * layer_.directions + direction_) * layer_.gates *
                 layer_.units;
    };
    const bool resets_first = recurrence_.cell == Cell::gru_reset_before;
    multiply(rows, /*state=*/0, 0, resets_first ? 2 : layer_.gates);
    for (int row = 0; row < rows; ++row) open_gates(row, driven(row));
    if (resets_first) multiply(rows, /*state=*/1, 2, 3);
    for (int row = 0; row < rows; ++row) {
      update(row, driven(row));
      std::copy_n(state(row, 0), layer_.units, operands_.result + offset_of(time_of(row), items[row]));
    }
  }

  void multiply(int rows, int state_index, int64_t first_gate, int64_t end_gate) const {
    std::array<const float*, kMostInGroup> starts;
    for (int row = 0; row < rows; ++row) starts[row] = state(row, state_index);
    const Segments left = {starts.data(), rows, 1, 0};
    const int depth = static_cast<int>(layer_.units);
    const int64_t first = first_gate * layer_.padded, end = end_gate * layer_.padded;
    const int64_t stripe = kPanelsAtOnce * layer_.panel;
    share_out(threads_, ceil_div(end - first, stripe), [&](int /*thread*/, int64_t from, int64_t to) {
      const int64_t stop = std::min(end, first + to * stripe);
      for (int64_t column = first + from * stripe; column < stop;) {
        const float* weights = operands_.packed + (direction_ * layer_.row() + column) * depth;
        const Sink sink = {.block = workspace_ + column, .stride = floats_for_each(layer_)};
        if (rows == 1 && column + stripe <= stop) {
          products_.multiply_row(left, depth, weights, sink);
          column += stripe;
        } else {
          products_.multiply({left, depth, kPanelVectors, weights}, sink);
          column += layer_.panel;
        }
      }
    });
  }

  void add_bias(int row, int64_t gate) const {
    combine_into(sums(row, gate), operands_.bias + (direction_ * layer_.gates + gate) * layer_.units,
                 layer_.units, std::plus());
  }
  void add_driven(int row, int64_t gate, const float* driven) const {
    combine_into(sums(row, gate), driven + gate * layer_.units, layer_.units, std::plus());
  }
  void apply(SimdLoops::Map function, const float* from, float* to, int64_t gates = 1) const {
    function(to, &from, static_cast<int>(gates * layer_.padded));
  }

  // All gates but the last, which is the candidate, are sigmoids.
  void open_gates(int row, const float* driven) const {
    for (int64_t gate = 0; gate + 1 < layer_.gates; ++gate) {
      add_bias(row, gate);
      add_driven(row, gate, driven);
    }
    apply(sigmoid_, sums(row, 0), sums(row, 0), layer_.gates - 1);
    if (recurrence_.cell != Cell::gru_reset_before) return;
    std::copy_n(state(row, 0), layer_.units, state(row, 1));
    combine_into(state(row, 1), sums(row, 1), layer_.units, std::multiplies());
  }

  void update(int row, const float* driven) const {
    const int64_t last = layer_.gates - 1, units = layer_.units;
    float *const candidate = sums(row, last), *const hidden = state(row, 0), *const memory = state(row, 1);
    const float* const first = sums(row, 0);
    add_bias(row, last);
    if (recurrence_.cell == Cell::gru_reset_after)
      combine_into(candidate, sums(row, 1), units, std::multiplies());
    add_driven(row, last, driven);
    if (recurrence_.cell == Cell::relu)
      return combine_into(hidden, candidate, units, [](float /*old*/, float x) { return std::max(x, 0.0F); });
    if (recurrence_.cell == Cell::tanh) return apply(tanh_, candidate, hidden);
    apply(tanh_, candidate, candidate);
    if (recurrence_.cell == Cell::lstm) {
      const float* const retained = sums(row, 2);
#pragma omp simd
      for (int64_t i = 0; i < units; ++i) memory[i] = retained[i] * memory[i] + first[i] * candidate[i];
      apply(tanh_, memory, hidden);
      return combine_into(hidden, sums(row, 1), units, std::multiplies());
    }
#pragma omp simd
    for (int64_t i = 0; i < units; ++i) hidden[i] = (1 - first[i]) * candidate[i] + first[i] * hidden[i];
  }

  const Recurrence& recurrence_;
  const LayerExtents& layer_;
  const Operands& operands_;
  int64_t direction_;
  float* workspace_;
  int threads_;
  const WordLoops& products_ = product_loops().floats;
  SimdLoops::Map sigmoid_ = simd_loops().map(Op::sigmoid), tanh_ = simd_loops().map(Op::tanh);
};

View packed_gates(Lowering& lowering, const View& weights, const LayerExtents& layer) {
  if (lowering.is_constant(weights)) {
    return lowering.prepared(weights, fmt::format("{} gates", layer.gates), [&] {
      Tensor packed(DType::f32, {layer.packed_elements()});
      pack_gates(layer, constant_elements(lowering.plan(), weights).converted(DType::f32).data<float>(),
                 packed.data<float>());
      return packed;
    });
  }
  View packed = lowering.add_scratch(DType::f32, {layer.packed_elements()}, {0});
  const auto launch = [=](const Memory& memory) {
    pack_gates(layer, memory.floats(weights), memory.floats(packed));
  };
  lowering.add_kernel({"pack", launch}, {weights, packed});
  return packed;
}

}  // namespace

void lower_recurrence(Lowering& lowering, const Step& step) {
  const Recurrence recurrence = std::get<Recurrence>(step.attributes);
  const View result = step.results[0];
  const Shape& driven = step.operands[0].shape;
  const LayerExtents layer = {driven[0],          driven[1],       driven[2],
                              recurrence.gates(), result.shape[3], product_loops().panel_width()};
  std::vector<View> views = step.operands;
  views[1] = packed_gates(lowering, views[1], layer);

  const int threads = lowering.threads_for_step();
  const int64_t groups = std::max(ceil_div(layer.batch, kMostInGroup),
                                  std::min(layer.batch, ceil_div(threads, layer.directions)));
  const int64_t tasks = groups * layer.directions, rows = ceil_div(layer.batch, groups);
  const int threads_of_step =
      2 * tasks > threads
          ? 1
          : threads_for(static_cast<double>(rows * layer.row() * layer.units) / kProductsPerCycle, threads);
  const auto launch = [=](const Memory& memory) {
    const SequenceGroup::Operands operands = {memory.floats(views[0]),
                                              memory.floats(views[1]),
                                              memory.floats(views[2]),
                                              memory.floats(views[3]),
                                              elements_of<int32_t>(memory, views[4]),
                                              memory.floats(result)};
    share_tasks(threads_of_step > 1 ? 1 : threads, tasks, [&](int thread, int64_t task) {
      const int64_t group = task % groups;
      SequenceGroup(recurrence, layer, operands, task / groups,
                    reinterpret_cast<float*>(memory.workspaces[thread]), threads_of_step)
          .run(layer.batch * group / groups, layer.batch * (group + 1) / groups);
    });
  };
  lowering.add_kernel(
      {"recurrence", launch, rows * SequenceGroup::floats_for_each(layer) * int64_t{sizeof(float)}}, views);
}

}  // namespace outpace::cpu
