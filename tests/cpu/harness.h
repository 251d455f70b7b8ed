#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cstring>
#include <random>

#include "base/compare.h"
#include "cpu/backend.h"
#include "ir/builder.h"
#include "reference/evaluator.h"
#include "support/random_graphs.h"
#include "support/special_values.h"

namespace outpace::cpu {

using testing::case_count;

// A graph under construction, with random values for its inputs.
class Case {
 public:
  explicit Case(unsigned seed = 1) : random_(seed) {}

  int64_t between(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(random_() % (most - least + 1));
  }
  bool one_in(int count) { return between(1, count) == 1; }
  template <typename T>
  T any_of(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }

  // Floats lie in [-1, 1], integers in [0, 9] and booleans are either.
  Tensor random_tensor(const Shape& shape, DType dtype = DType::f32) {
    Tensor tensor(DType::f32, shape);
    auto* values = tensor.data<float>();
    const int64_t most = dtype == DType::boolean ? 1 : 9;
    for (int64_t i = 0; i < tensor.size(); ++i) {
      values[i] = is_float(dtype) ? static_cast<float>(between(-10000, 10000)) / 10000
                                  : static_cast<float>(between(0, most));
    }
    return tensor.converted(dtype);
  }

  Value input(const Tensor& tensor) {
    inputs_.push_back(tensor);
    return builder_.input("x" + std::to_string(inputs_.size()), tensor.dtype(), tensor.shape());
  }
  Value input(const Shape& shape, DType dtype = DType::f32) { return input(random_tensor(shape, dtype)); }
  Value constant(const Shape& shape, DType dtype = DType::f32) {
    return builder_.constant(random_tensor(shape, dtype));
  }
  Value constant(const Tensor& tensor) { return builder_.constant(tensor); }
  Value scalar(double value, DType dtype = DType::f32) { return builder_.scalar(dtype, value); }

  void build(const std::vector<Value>& outputs, Precision precision = Precision::fp32, int threads = 2) {
    Builder builder = builder_;
    for (size_t i = 0; i < outputs.size(); ++i)
      builder.output("y" + std::to_string(i), {&builder, outputs[i].id});
    graph_ = builder.finish();
    const std::unique_ptr<Backend> backend = make_backend(threads);
    program_ = backend->build(make_plan(graph_, backend->plan_options(precision)),
                              {.switches = switches_without(disabled_)});
  }

  void disable(const std::string& optimization) { disabled_.insert(optimization); }

  const Program& program() const { return *program_; }
  std::vector<Tensor> expected() const { return evaluate(graph_, inputs_); }

  // Outputs start as NaN, so that an element that nobody writes shows.
  std::vector<Tensor> run(Context& context) const { return run(context, inputs_); }
  std::vector<Tensor> run(Context& context, const std::vector<Tensor>& inputs) const {
    std::vector<Tensor> outputs;
    for (const TensorInfo& output : program_->plan().outputs) {
      outputs.emplace_back(output.dtype, output.shape);
      std::memset(outputs.back().bytes(), 0xff, outputs.back().byte_size());
    }
    context.run(inputs, outputs);
    return outputs;
  }
  std::vector<Tensor> run() const { return run(*program_->make_context()); }

  std::string tactics() const {
    std::string text;
    for (const std::string& tactic : program_->summary().tactics) text += tactic + "\n";
    return text;
  }

  // Checks the second run of a context, whose arena then holds stale values.
  ::testing::AssertionResult matches(const std::vector<Value>& outputs, double tolerance = 1e-5,
                                     Precision precision = Precision::fp32) {
    build(outputs, precision);
    const std::unique_ptr<Context> context = program_->make_context();
    run(*context);
    const std::vector<Tensor> actual = run(*context);
    const std::vector<Tensor> wanted = expected();
    for (size_t i = 0; i < wanted.size(); ++i) {
      const double error = difference(actual[i], wanted[i]).relative_l2;
      if (error <= tolerance) continue;
      return ::testing::AssertionFailure() << "output " << i << " is off by " << error << "\n"
                                           << to_text(graph_) << to_text(program_->plan()) << tactics();
    }
    return ::testing::AssertionSuccess();
  }

  // Runs what was last built on inputs with NaN, infinities, outliers or zeros among them.
  ::testing::AssertionResult confines_special_values(int seed, double tolerance = 1e-4) const {
    const testing::SpecialValues special(graph_, inputs_, seed);
    const std::string mismatch =
        special.mismatch(run(*program_->make_context(), special.inputs()), tolerance);
    if (mismatch.empty()) return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << mismatch << "\n" << to_text(graph_) << tactics();
  }

 private:
  std::mt19937 random_;
  Builder builder_;
  std::vector<Tensor> inputs_;
  std::set<std::string> disabled_;
  Graph graph_;
  std::unique_ptr<Program> program_;
};

inline bool offers_bf16() { return components()[0].version.ends_with("bf16"); }

// Runs `check` with the loops of each instruction set that this processor has.
inline void for_each_instruction_set(const std::function<void()>& check) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    if ((target & (HWY_SSSE3 | HWY_SSE4)) != 0) continue;
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    check();
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace outpace::cpu
