#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <random>

#include "base/error.h"
#include "onnx/format/source_builder.h"
#include "onnx/import/importer.h"
#include "reference/evaluator.h"

namespace outpace::onnx {

using Numbers = std::vector<double>;

inline Tensor reals(const Shape& shape, const Numbers& values) {
  return Tensor::of(DType::f32, shape, values);
}
inline Tensor integers(const Shape& values) { return Tensor::of_integers({std::ssize(values)}, values); }
inline Tensor integer(int64_t value) { return Tensor::of_integers({}, {value}); }

// 0, 1, 2 and so on.
inline Tensor counting(const Shape& shape) {
  Numbers values(element_count(shape));
  for (size_t index = 0; index < values.size(); ++index) values[index] = static_cast<double>(index);
  return reals(shape, values);
}

inline Tensor random_reals(const Shape& shape, std::mt19937& random) {
  Numbers values(element_count(shape));
  for (double& value : values) value = static_cast<double>(random() % 33) / 8 - 2;
  return reals(shape, values);
}

inline std::vector<Tensor> run(const Source& source, const std::vector<Tensor>& inputs) {
  const std::vector<ValueInfo> declared = declared_inputs(source);
  std::map<std::string, Shape> shapes;
  for (size_t index = 0; index < inputs.size(); ++index) shapes[declared[index].name] = inputs[index].shape();
  const Graph graph = import_model(source, shapes);
  verify(graph);
  return evaluate(graph, inputs);
}

// A model of one node. An empty optional is an omitted input.
struct OneNode {
  std::string op_type;
  std::vector<std::optional<Tensor>> inputs;
  AttributeMap attributes;
  int opset = 24;
  int outputs = 1;
  int variable_inputs = 1;  // so many are inputs of the model, and the rest initializers

  Source source() const {
    SourceBuilder model(opset);
    std::vector<std::string> names;
    for (const std::optional<Tensor>& input : inputs) {
      if (!input) {
        names.emplace_back();
      } else if (names.size() < variable_inputs) {
        names.push_back(model.input(std::to_string(names.size()), input->dtype(),
                                    {input->shape().begin(), input->shape().end()}));
      } else {
        names.push_back(model.constant(*input));
      }
    }
    for (const std::string& name : model.op_with_outputs(outputs, op_type, names, attributes))
      model.output(name, name);
    return model.finish();
  }

  std::vector<Tensor> results() const {
    std::vector<Tensor> fed;
    for (int index = 0; index < variable_inputs; ++index) fed.push_back(inputs[index].value_or(Tensor()));
    return run(source(), fed);
  }
  Tensor result() const { return results()[0]; }
};

inline testing::AssertionResult holds(const Tensor& actual, const Shape& shape, const Numbers& expected) {
  if (actual.shape() != shape)
    return testing::AssertionFailure() << "the shape is " << outpace::to_string(actual.shape());
  if (actual.size() != expected.size())
    return testing::AssertionFailure() << "the expected numbers do not fill the shape";
  for (int64_t index = 0; index < actual.size(); ++index) {
    const double found = actual.real_at(index);
    const double wanted = expected[index];
    const bool close = std::isfinite(wanted) && std::abs(found - wanted) <= 1e-5 * (1 + std::abs(wanted));
    if (!close && found != wanted && !(std::isnan(found) && std::isnan(wanted))) {
      return testing::AssertionFailure() << "element " << index << " is " << found << ", not " << wanted;
    }
  }
  return testing::AssertionSuccess();
}

inline testing::AssertionResult fails_with(ErrorKind kind, const std::vector<std::string>& phrases,
                                           const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    const std::string message = error.what();
    if (error.kind() != kind) return testing::AssertionFailure() << "the kind is wrong: " << message;
    for (const std::string& phrase : phrases) {
      if (message.find(phrase) == std::string::npos)
        return testing::AssertionFailure() << "no '" << phrase << "' in: " << message;
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "nothing failed";
}

}  // namespace outpace::onnx
