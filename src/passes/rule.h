#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/builder.h"

namespace outpace::passes {

// What a rule may ask about the graph that it is rewriting.
class Rewrite {
 public:
  virtual ~Rewrite() = default;

  virtual bool is_constant(Value value) = 0;
  virtual Tensor fold(Value constant) = 0;
  virtual int uses(Value value) const = 0;  // distinct readers, counting outputs
  bool has_one_use(Value value) const { return uses(value) == 1; }

  // Whether the root feeds a function such as floor, which would magnify a change in its last bit.
  virtual bool must_round_as_written() const = 0;

  // Records why a rule that nearly applied did not.
  virtual std::nullopt_t decline(std::string reason) = 0;
};

// A value equal to the root, or nothing. A rule adds nodes freely: those that go unused are dropped.
using Proposal = std::optional<Value>;

enum class Scope : uint8_t {
  // Roots that depend on an input, and neither are nor read an empty tensor. Constants are left to fold
  // exactly as written.
  computed,
  everything,
};

struct Rule {
  std::string_view name;
  Proposal (*apply)(Rewrite& rewrite, Value root);
  Scope scope = Scope::computed;
};

struct Family {
  std::string_view name;
  std::vector<Rule> rules;
};

Family constant_rules();
Family algebra_rules();
Family view_rules();
Family slice_rules();
Family activation_rules();
Family normalization_rules();
Family attention_rules();
Family sinking_rules();
Family weight_rules();
Family convolution_rules();
Family narrowing_rules();
Family tensor_core_rules();

}  // namespace outpace::passes
