#pragma once

#include <bitset>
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
  // test(fold(constant)), which for a large one is worked out once for all shapes. `question` names the test.
  virtual bool satisfies(Value constant, std::string_view question, bool (*test)(const Tensor&)) = 0;
  virtual bool is_left_to_run_time(Value constant) = 0;  // because it is likely to differ for every shape
  virtual int uses(Value value) const = 0;               // distinct readers, counting outputs
  bool has_one_use(Value value) const { return uses(value) == 1; }

  // Whether the root feeds a function such as floor or log, which would magnify a change in its last bit.
  virtual bool must_round_as_written() const = 0;

  // Records why a rule that nearly applied did not.
  virtual std::nullopt_t decline(std::string reason) = 0;
};

// A value equal to the root, or nothing. A rule adds nodes freely: those that go unused are dropped.
using Proposal = std::optional<Value>;

enum class Eligible : uint8_t {
  // Roots that depend on an input, and neither are nor read an empty tensor. Constants are left to fold
  // exactly as written.
  computed,
  everything,
};

// The nodes that a rule is offered: kinds of node, and functions of maps.
class Roots {
 public:
  static constexpr size_t kLabels = 128;

  template <typename... Labels>
  explicit Roots(Labels... labels) {
    (labels_.set(label_of(labels)), ...);
  }
  static Roots all_but_leaves() {
    Roots roots(Kind::input, Kind::constant);
    roots.labels_.flip();
    return roots;
  }

  static size_t label_of(const Node& node) {
    return node.kind == Kind::map ? label_of(node.as<Op>()) : label_of(node.kind);
  }
  bool holds(const Node& node) const { return labels_[label_of(node.kind)] || labels_[label_of(node)]; }

 private:
  static size_t label_of(Op op) { return static_cast<size_t>(op); }
  static size_t label_of(Kind kind) { return kLabels - 1 - static_cast<size_t>(kind); }

  std::bitset<kLabels> labels_;
};

// What a rule proposes must follow from the root, what it is computed from, and the answers of `rewrite`.
struct Rule {
  std::string_view name;
  Proposal (*apply)(Rewrite& rewrite, Value root);
  Roots roots = Roots::all_but_leaves();
  Eligible eligible = Eligible::computed;
};

struct Family {
  std::string_view name;
  std::vector<Rule> rules;
};

Family quantization_rules(ByteProducts products);
Family float8_rules();
Family packed_weight_rules();
Family dithering_rules(bool is_coarse);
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
Family shuffle_rules();
Family tensor_core_rules();
Family upsampling_rules();
Family cpu_kernel_rules();
Family separation_rules(bool for_gpu);

}  // namespace outpace::passes
