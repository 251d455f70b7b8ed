#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "cuda/lower/tactic.h"

namespace outpace::cuda {

// Builds a Tactic. Its scratch memory and packed constants get buffer numbers after the plan's, so
// that Regions and Views can refer to them.
class TacticWriter {
 public:
  struct Memory {
    Address address;
    DType dtype;
    bool is_settled;
  };

  TacticWriter(const Plan& plan, const Step& step, bool dynamic = false)
      : plan_(plan), step_(step), dynamic_(dynamic) {}

  BufferId scratch(DType dtype, int64_t elements);
  BufferId counters(int64_t count);
  // `form` names the arrangement that `arrange` gives to the elements of `source`.
  BufferId packed(const View& source, const std::string& form, DType dtype,
                  std::function<Tensor(const Tensor&)> arrange);
  // A constant view, dense in `order` (outermost first) and converted to `dtype`.
  View packed_in_order(const View& source, const Axes& order, DType dtype);

  const Plan& plan() const { return plan_; }
  const Step& step() const { return step_; }
  bool is_dynamic() const { return dynamic_; }
  bool may_round_to_halves() const;
  // A product of a few rows is bound by its instructions. What its weights fix is therefore compiled in, even
  // if it is dynamic.
  bool fixes_weights() const;
  bool is_fixed_weight(BufferId id) const;
  Memory memory(BufferId id) const;
  Address address_of(const View& view) const;

  void add(Launch launch) { tactic_.launches.push_back(std::move(launch)); }
  Tactic finish() { return std::move(tactic_); }

 private:
  BufferId number(Memory memory);

  const Plan& plan_;
  const Step& step_;
  bool dynamic_;
  Tactic tactic_;
  std::vector<Memory> own_;
};

// Builds a KernelLaunch. Parameters are named by order of use, so equal layers get equal source.
class KernelWriter {
 public:
  KernelWriter(TacticWriter& tactic, std::string name) : tactic_(tactic) { launch_.name = std::move(name); }

  TacticWriter& tactic() const { return tactic_; }

  // Each returns the parameter's name.
  std::string pointer(BufferId buffer);
  std::string pointer(const View& view);  // to the view's first element
  std::string tensor_map(TensorMap map);
  std::string number(DType dtype, Scalar value);  // of value_type(dtype)

  // Each returns a literal, or in a dynamic tactic the name of a new parameter.
  std::string size(int64_t value, std::string_view type = "i32");
  std::string divisor(int64_t value);  // to stand right of / or %, whose left is not negative
  std::string constant(DType dtype, Scalar value);
  // A parameter in a static tactic too, so that steps which differ only in it share their kernel.
  std::string varying_constant(DType dtype, Scalar value);

  struct Parameter {
    std::string type, name;
  };
  const std::vector<Parameter>& parameters() const { return parameters_; }

  struct Geometry {
    int64_t blocks;
    int threads;
    int blocks_per_multiprocessor = 0;  // to limit registers for; 0 leaves it to the compiler
    int shared_bytes = 0;
    int cluster = 1;
    bool is_cooperative = false;
  };
  void launch(const std::string& header, const std::string& definitions, const std::string& body,
              const Geometry& geometry);

 private:
  std::string parameter(std::string_view type, Argument argument);
  bool writes_literals() const;

  TacticWriter& tactic_;
  KernelLaunch launch_;
  std::vector<Parameter> parameters_;
  std::map<BufferId, std::string> pointers_;
};

// The members of the struct that configures a hand-written kernel.
class Constants {
 public:
  Constants& set(std::string_view name, int64_t value);
  // These are read through an instance, which in a dynamic tactic holds them as arguments.
  Constants& size(std::string_view name, int64_t value, KernelWriter& kernel, std::string_view type = "i32");
  Constants& divisor(std::string_view name, int64_t value, KernelWriter& kernel);
  // An argument in any tactic.
  Constants& member(std::string_view type, std::string_view name, const std::string& parameter);

  std::string as_struct(const std::string& more_members = "") const;
  std::string instance() const { return "Config{" + arguments_ + "}"; }

 private:
  std::string text_, arguments_;
};

std::string storage_type(DType dtype);  // as the kernels' headers name it
std::string value_type(DType dtype);
std::string literal(DType dtype, Scalar value);

// Whether a kernel may read it before the previous one has ended. Besides constants, that is said of the
// inputs that may hold indices, for which other loads wait.
bool is_settled(const Buffer& buffer);
bool is_constant(const Plan& plan, const View& view);
// If attention's keys or values are a whole cache that grows along their rows, by how many at most, and
// otherwise -1.
int64_t appended_rows(const Plan& plan, const View& view);
DType dtype_of(const Plan& plan, const View& view);

// Whether tensor cores may multiply the step's operands: halves, bytes, or f32 that may be rounded to TF32.
bool suits_tensor_cores(const Plan& plan, const Step& step);

}  // namespace outpace::cuda
