#include <algorithm>
#include <cmath>
#include <numeric>

#include "reference/kernels.h"

namespace outpace::reference {
namespace {

using Units = std::vector<double>;

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

// One step of one sequence in one direction. It returns the hidden state, and updates an LSTM's memory.
Units stepped(Recurrence::Cell cell, const float* driven, const float* weights, const float* bias,
              const Units& hidden, Units& memory) {
  using Cell = Recurrence::Cell;
  const int64_t units = std::ssize(hidden);
  const auto recurred = [&](const Units& x, int64_t column) {
    return std::inner_product(x.begin(), x.end(), weights + column * units, double{bias[column]});
  };
  const auto gate = [&](int index, int64_t unit) {
    return driven[index * units + unit] + recurred(hidden, index * units + unit);
  };
  Units next(units), reset = hidden;
  for (int64_t i = 0; cell == Cell::gru_reset_before && i < units; ++i) reset[i] *= logistic(gate(1, i));
  for (int64_t i = 0; i < units; ++i) {
    const double first = gate(0, i);
    if (cell == Cell::tanh || cell == Cell::relu) {
      next[i] = cell == Cell::tanh ? std::tanh(first) : std::max(first, 0.0);
    } else if (cell == Cell::lstm) {
      memory[i] = logistic(gate(2, i)) * memory[i] + logistic(first) * std::tanh(gate(3, i));
      next[i] = logistic(gate(1, i)) * std::tanh(memory[i]);
    } else {
      const double kept = cell == Cell::gru_reset_after ? logistic(gate(1, i)) : 1;
      const double candidate = std::tanh(driven[2 * units + i] + kept * recurred(reset, 2 * units + i));
      next[i] = (1 - logistic(first)) * candidate + logistic(first) * hidden[i];
    }
  }
  return next;
}

}  // namespace

Tensor recurrence(const std::vector<Tensor>& inputs, const Recurrence& layer, const Shape& shape) {
  const int64_t steps = inputs[0].shape()[0], directions = shape[1], batch = shape[2], units = shape[3];
  const int64_t width = layer.gates() * units, plane = directions * batch * units;
  Tensor result = Tensor::zeros(DType::f32, shape);
  for (int64_t sequence = 0; sequence < directions * batch; ++sequence) {
    const int64_t direction = sequence / batch, item = sequence % batch;
    const float* initial = inputs[3].data<float>() + sequence * units;
    Units hidden(initial, initial + units), memory;
    if (layer.states() > 1) memory.assign(initial + plane, initial + plane + units);
    const auto store = [&](const Units& state, int64_t row) {
      std::ranges::transform(state, result.data<float>() + row * plane + sequence * units,
                             [](double x) { return static_cast<float>(x); });
    };
    const int64_t length = std::min<int64_t>(inputs[4].data<int32_t>()[item], steps);
    for (int64_t step = 0; step < length; ++step) {
      const int64_t time = layer.runs_backward(direction) ? length - 1 - step : step;
      hidden = stepped(layer.cell,
                       inputs[0].data<float>() + ((time * batch + item) * directions + direction) * width,
                       inputs[1].data<float>() + direction * width * units,
                       inputs[2].data<float>() + direction * width, hidden, memory);
      store(hidden, time);
    }
    store(hidden, steps);
    if (!memory.empty()) store(memory, steps + 1);
  }
  return result;
}

}  // namespace outpace::reference
