#include <algorithm>
#include <cctype>
#include <functional>

#include "onnx/import/ops/activation.h"
#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/index_checks.h"
#include "onnx/import/ops/quantization.h"
#include "onnx/import/ops/repetition.h"
#include "onnx/import/ops/slicing.h"
#include "onnx/import/ops/table.h"

namespace outpace::onnx {
namespace {

using Activation = std::function<Value(Value)>;

// Hands out the values of activation_alpha or activation_beta, in order, to the activations that take one.
class Parameters {
 public:
  explicit Parameters(const std::vector<float>* values) : values_(values) {}
  double next(float fallback) {
    return values_ != nullptr && used_ < values_->size() ? (*values_)[used_++] : fallback;
  }

 private:
  const std::vector<float>* values_;
  size_t used_ = 0;
};

Activation activation_named(const std::string& name, Parameters& alphas, Parameters& betas) {
  if (name == "sigmoid") return [](Value x) { return map(Op::sigmoid, {x}); };
  if (name == "tanh") return [](Value x) { return map(Op::tanh, {x}); };
  if (name == "softplus") return [](Value x) { return map(Op::softplus, {x}); };
  if (name == "relu") return [](Value x) { return maximum(x, 0); };
  if (name == "softsign") return softsign;
  if (name == "elu") return [alpha = alphas.next(1)](Value x) { return elu(x, alpha); };
  if (name == "leakyrelu") return [alpha = alphas.next(0.01F)](Value x) { return leaky_relu(x, alpha); };
  if (name == "thresholdedrelu")
    return [alpha = alphas.next(1)](Value x) { return thresholded_relu(x, alpha); };
  if (name == "hardsigmoid")
    return [alpha = alphas.next(0.2F), beta = betas.next(0.5F)](Value x) {
      return hard_sigmoid(x, alpha, beta);
    };
  if (name == "affine")
    return [alpha = alphas.next(1), beta = betas.next(0)](Value x) { return x * alpha + beta; };
  if (name == "scaledtanh")
    return
        [alpha = alphas.next(1), beta = betas.next(1)](Value x) { return map(Op::tanh, {x * beta}) * alpha; };
  refuse("the activation '{}' is not implemented", name);
}

// One direction's weights, [features, gates * hidden]. With `scales` they are integers, and what
// they multiply is quantized too.
struct GateWeights {
  Value matrix;
  std::optional<Value> scales, zero_points;
  ImportContext* context = nullptr;

  Value times(Value x) const {
    return scales ? dynamically_quantized_matmul(*context, x, {matrix, zero_points}, *scales)
                  : matmul(x, matrix);
  }
};

// One direction's weights and settings.
struct Cell {
  GateWeights recurrence;
  Value recurrence_bias;
  std::optional<Value> peepholes;
  std::vector<Activation> activations;
  std::optional<double> clip;
  bool variant = false;  // linear_before_reset or input_forget

  Value activate(int index, Value x) const { return activations[index](clip ? clamp(x, -*clip, *clip) : x); }
  Value recur(Value hidden) const { return recurrence.times(hidden) + recurrence_bias; }
};

using State = std::vector<Value>;  // the hidden state, and then an LSTM's memory

std::vector<Value> gates_of(Value x, int count) {
  return split_into(x, x.rank() - 1, Shape(count, x.extent(-1) / count));
}

// In each step, `driven` is the input times its weights, plus their bias.
State simple_step(const Cell& cell, Value driven, const State& state) {
  return {cell.activate(0, driven + cell.recur(state[0]))};
}

State gru_step(const Cell& cell, Value driven, const State& state) {
  const Value hidden = state[0];
  const int64_t size = hidden.extent(1);
  const auto recur = [&](Value x, int first_gate, int gates) {
    const auto part = [&](Value whole) {
      return slice_axis(whole, whole.rank() - 1, first_gate * size, gates * size);
    };
    return matmul(x, part(cell.recurrence.matrix)) + part(cell.recurrence_bias);
  };
  const std::vector<Value> inputs = gates_of(driven, 3);
  const int direct_gates = cell.variant ? 3 : 2;
  const std::vector<Value> recurred = gates_of(recur(hidden, 0, direct_gates), direct_gates);
  const Value update = cell.activate(0, inputs[0] + recurred[0]);
  const Value reset = cell.activate(0, inputs[1] + recurred[1]);
  const Value candidate =
      cell.activate(1, inputs[2] + (cell.variant ? reset * recurred[2] : recur(reset * hidden, 2, 1)));
  return {(1.0 - update) * candidate + update * hidden};
}

State lstm_step(const Cell& cell, Value driven, const State& state) {
  enum Gate { input, output, forget, content };
  const std::vector<Value> gates = gates_of(driven + cell.recur(state[0]), 4);
  const auto open = [&](Gate gate, Value memory) {
    return cell.activate(
        0, cell.peepholes ? gates[gate] + gates_of(*cell.peepholes, 3)[gate] * memory : gates[gate]);
  };
  const Value admitted = open(input, state[1]);
  const Value retained = cell.variant ? 1.0 - admitted : open(forget, state[1]);
  const Value memory = retained * state[1] + admitted * cell.activate(1, gates[content]);
  return {open(output, memory) * cell.activations[2](memory), memory};
}

// What tells RNN, GRU and LSTM apart.
struct CellKind {
  State (*step)(const Cell&, Value, const State&);
  int gates, states;
  std::vector<std::string> default_activations;
  bool variant = false;
  bool is_quantized = false;
};

// A recurrent node. All time steps share one product of the inputs and their weights.
class Layer {
 public:
  Layer(const OpNode& node, CellKind kind)
      : node_(node),
        kind_(std::move(kind)),
        batch_first_(node.flag("layout")),
        x_(swap_if_batch_first(node.input(0))),
        hidden_size_(all_weights(2).extent(1)) {
    const std::string_view direction = node.choice("direction", {"forward", "reverse", "bidirectional"});
    if (direction != "reverse") runs_backward_.push_back(false);
    if (direction != "forward") runs_backward_.push_back(true);
    const int64_t directions = std::ssize(runs_backward_);
    require(node.integer("hidden_size", hidden_size_) == hidden_size_ &&
                all_weights(1).shape() == Shape{directions, x_.extent(2), kind_.gates * hidden_size_} &&
                all_weights(2).shape() == Shape{directions, hidden_size_, kind_.gates * hidden_size_},
            "the weights do not fit the input, the hidden size and the direction");
    read_activations();
  }

  Bindings results() const {
    const std::optional<Recurrence::Cell> cell = usual_cell();
    const RecurrenceLimits limits = ControlContext::of(node_).recurrence_limits();
    const double products =
        static_cast<double>(element_count(node_.input(2).shape())) * static_cast<double>(x_.extent(1));
    const bool is_kept = cell && hidden_size_ <= limits.units &&
                         products <= static_cast<double>(limits.products) && x_.dtype() != DType::f64 &&
                         x_.extent(0) * x_.extent(1) * hidden_size_ > 0;
    const Sequence values = is_kept ? as_one_node(*cell) : unrolled();
    Bindings results = {batch_first_ ? move_axis(values[0], 2, 0) : values[0]};
    for (int index = 1; index <= kind_.states; ++index)
      results.emplace_back(swap_if_batch_first(values[index]));
    return results;
  }

 private:
  std::optional<Recurrence::Cell> usual_cell() const {
    using Usual = Recurrence::Cell;
    if (kind_.is_quantized || node_.has_input(7) || node_.find<float>("clip") != nullptr) return std::nullopt;
    if (kind_.gates == 1 && std::ranges::count(names_, "relu") == std::ssize(names_)) return Usual::relu;
    for (size_t index = 0; index < names_.size(); ++index) {
      if (names_[index] != kind_.default_activations[index % kind_.default_activations.size()])
        return std::nullopt;
    }
    if (kind_.gates == 1) return Usual::tanh;
    if (kind_.gates == 3) return kind_.variant ? Usual::gru_reset_after : Usual::gru_reset_before;
    return kind_.variant ? std::nullopt : std::optional(Usual::lstm);
  }

  // These two give the outputs, with the time or the direction first.
  Sequence as_one_node(Recurrence::Cell cell) const {
    const int64_t length = x_.extent(0), batch = x_.extent(1), directions = std::ssize(runs_backward_);
    const int64_t width = kind_.gates * hidden_size_;
    Sequence input_biases, biases, initial(kind_.states * directions);
    for (int direction = 0; direction < directions; ++direction) {
      input_biases.push_back(bias(direction, 0));
      biases.push_back(bias(direction, 1));
      const State state = initial_state(direction);
      for (int index = 0; index < kind_.states; ++index)
        initial[index * directions + direction] = state[index];
    }
    const Value weights = transposed(reshape(node_.input(1), {directions * width, x_.extent(2)}));
    const Value driven = matmul(x_, weights) + concat(input_biases, 0);
    const Value lengths = node_.has_input(4)
                              ? given_lengths()
                              : filled(node_.builder(), DType::i32, {1}, static_cast<double>(length));
    const Value all =
        recurrence(reshape(driven, {length, batch, directions, width}), node_.input(2), stack(biases, 0),
                   reshape(stack(initial, 0), {kind_.states, directions, batch, hidden_size_}),
                   broadcast(lengths, {batch}), {cell, runs_backward_[0]});
    Sequence outputs = {slice_axis(all, 0, 0, length)};
    for (int index = 0; index < kind_.states; ++index)
      outputs.push_back(zero_if_empty(element_at(all, 0, length + index)));
    return outputs;
  }

  Sequence unrolled() const {
    std::vector<Sequence> by_output(1 + kind_.states);
    Held finished(ControlContext::of(node_));
    for (int direction = 0; direction < runs_backward_.size(); ++direction) {
      const Sequence results = run(direction);
      finished.values.insert(finished.values.end(), results.begin(), results.end());
      for (size_t index = 0; index < results.size(); ++index) by_output[index].push_back(results[index]);
    }
    Sequence outputs = {stack(by_output[0], 1)};
    for (int index = 1; index <= kind_.states; ++index)
      outputs.push_back(zero_if_empty(stack(by_output[index], 0)));
    return outputs;
  }

  Value given_lengths() const {
    return checked_range(node_, node_.input(4), 0, x_.extent(0), "sequence length");
  }

  // An empty sequence ends in zeros, as in onnxruntime.
  Value zero_if_empty(Value last) const {
    return node_.has_input(4) ? zero_unless(less(0, along_axis(node_.input(4), 1, 3)), last) : last;
  }

  Value swap_if_batch_first(Value x) const {
    require_rank(x, 3, "the input and the states");
    return batch_first_ ? permute(x, {1, 0, 2}) : x;
  }

  void read_activations() {
    const size_t count = runs_backward_.size() * kind_.default_activations.size();
    const auto* given = node_.find<std::vector<std::string>>("activations");
    require(given == nullptr || given->size() >= count, "it needs {} activations", count);
    const std::vector<std::string>& names = given != nullptr ? *given : kind_.default_activations;
    Parameters alphas(node_.find<std::vector<float>>("activation_alpha"));
    Parameters betas(node_.find<std::vector<float>>("activation_beta"));
    for (size_t index = 0; index < count; ++index) {
      std::string& name = names_.emplace_back(names[index % names.size()]);
      for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
      activations_.push_back(activation_named(name, alphas, betas));
    }
  }

  // Input 1 or 2, as [direction, features, gates * hidden].
  Value all_weights(int index) const {
    require_rank(node_.input(index), 3, "the weights");
    return kind_.is_quantized ? node_.input(index) : transposed(node_.input(index));
  }

  GateWeights weights_of(int index, int direction) const {
    const auto own = [&](int input) { return element_at(node_.input(input), 0, direction); };
    if (!kind_.is_quantized) return {transposed(own(index))};
    return {own(index), own(6 + 2 * index), own(7 + 2 * index), &node_.context()};
  }

  // The bias of the input's weights (0) or of the recurrence (1).
  Value bias(int direction, int which) const {
    if (!node_.has_input(3)) return filled(node_.builder(), x_.dtype(), {kind_.gates * hidden_size_}, 0);
    return gates_of(element_at(node_.input(3), 0, direction), 2)[which];
  }

  Cell cell(int direction) const {
    Cell cell = {weights_of(2, direction), bias(direction, 1)};
    if (node_.has_input(7)) cell.peepholes = element_at(node_.input(7), 0, direction);
    const int64_t count = std::ssize(kind_.default_activations);
    cell.activations.assign(activations_.begin() + direction * count,
                            activations_.begin() + (direction + 1) * count);
    if (const auto* clip = node_.find<float>("clip")) cell.clip = *clip;
    cell.variant = kind_.variant;
    return cell;
  }

  State initial_state(int direction) const {
    State state;
    for (int index = 5; index < 5 + kind_.states; ++index) {
      const Value given = node_.has_input(index)
                              ? element_at(swap_if_batch_first(node_.input(index)), 0, direction)
                              : scalar_like(x_, 0);
      state.push_back(broadcast(given, {x_.extent(1), hidden_size_}));
    }
    return state;
  }

  // The product of the inputs and their weights and, if lengths are given, whether each item still runs.
  Sequence scanned_inputs(int direction) const {
    Sequence scanned = {x_};
    if (node_.has_input(4)) {
      const Value lengths = along_axis(given_lengths(), 1, 3);
      const Value time = iota(node_.builder(), x_.extent(0), 0, 3, lengths.dtype());
      scanned.push_back(less(time, lengths));
      // The range of the quantized input is that of the steps that some item takes.
      if (kind_.is_quantized) scanned[0] = zero_unless(less(time, reduce(Op::max, lengths, {1})), x_);
    }
    scanned[0] = weights_of(1, direction).times(scanned[0]) + bias(direction, 0);
    for (Value& x : scanned) x = in_step_order(direction, x);
    return scanned;
  }

  Value in_step_order(int direction, Value x) const {
    return runs_backward_[direction] ? flipped(x, {0}) : x;
  }

  // The hidden states of all steps, followed by the last state.
  Sequence run(int direction) const {
    const Cell weights = cell(direction);
    const Sequence scanned = scanned_inputs(direction);
    const int64_t length = x_.extent(0);
    State state = initial_state(direction);
    Repetition steps(
        node_, {.state = {state.begin(), state.end()}, .scanned = scanned, .collected = 1, .steps = length});
    while (steps.steps_done() < length) {
      const Bindings elements = steps.elements();
      State next = kind_.step(weights, tensor_of(elements[0]), state);
      Value shown = next[0];
      if (node_.has_input(4)) {
        const Value running = tensor_of(elements[1]);
        shown = zero_unless(running, shown);
        for (size_t index = 0; index < next.size(); ++index)
          next[index] = select(running, next[index], state[index]);
      }
      steps.advance({next.begin(), next.end()}, {shown});
      std::ranges::transform(steps.state(), state.begin(), tensor_of);
    }
    const std::optional<Value> history = steps.stacked(0);
    state.insert(state.begin(),
                 history ? in_step_order(direction, *history) : slice_axis(scanned[0], 2, 0, hidden_size_));
    return state;
  }

  const OpNode& node_;
  CellKind kind_;
  bool batch_first_;
  Value x_;  // [time, batch, features]
  int64_t hidden_size_;
  std::vector<bool> runs_backward_;
  std::vector<Activation> activations_;
  std::vector<std::string> names_;  // of the activations, in lower case
};

Bindings rnn(const OpNode& node) { return Layer(node, {simple_step, 1, 1, {"tanh"}}).results(); }

Bindings gru(const OpNode& node) {
  return Layer(node, {gru_step, 3, 1, {"sigmoid", "tanh"}, node.flag("linear_before_reset")}).results();
}

template <bool is_quantized>
Bindings lstm(const OpNode& node) {
  return Layer(node, {lstm_step, 4, 2, {"sigmoid", "tanh", "tanh"}, node.flag("input_forget"), is_quantized})
      .results();
}

}  // namespace

OpTable recurrent_ops() { return {{"GRU", gru}, {"LSTM", lstm<false>}, {"RNN", rnn}}; }

OpTable microsoft_recurrent_ops() { return {{"DynamicQuantizeLSTM", lstm<true>}}; }

}  // namespace outpace::onnx
