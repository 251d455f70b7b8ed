#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "onnx/format/source.h"

namespace outpace::onnx::simplify {

// Each is a number or a symbol. Equal symbols stand for equal extents, for every input that the model takes.
using Dims = std::vector<Dim>;

// In Fact::entries, a number of which nothing is known.
constexpr const char* kUnknownEntry = "?";

// What shape inference and constant folding know of a value, on every run.
struct Fact {
  ElementType type = ElementType::undefined;
  std::optional<Dims> dims;
  std::optional<StoredTensor> stored;  // of a constant
  std::optional<Dims> entries;         // the elements of a short integer vector that is computed from shapes

  static Fact of(StoredTensor constant);
  const Tensor* constant() const;  // null unless it is stored and has a DType
  int rank() const { return dims ? static_cast<int>(dims->size()) : -1; }
  std::optional<Shape> shape() const;       // if every extent is fixed
  std::optional<Shape> integers() const;    // of an integer constant
  std::optional<Dims> all_entries() const;  // `entries`, or those of a short constant
};

// Derives the facts of a node's results. The importer is the one definition of every operator, so a node is
// imported by itself, and only what that cannot prove about open extents has rules here.
class Inference {
 public:
  explicit Inference(const Source& source);

  using Inputs = std::unordered_map<std::string, const Fact*>;  // for all of names_read_by(node)
  std::vector<Fact> results_of(const SourceNode& node, const Inputs& inputs);

  // Every open extent gets a symbol of its own, since exporters reuse names for extents that differ.
  Fact declared(const ValueInfo& info);
  // The inverse. A symbol that came from no declaration becomes an unnamed extent.
  static ValueInfo declaration(const std::string& name, const Fact& fact);

 private:
  using Extents = std::unordered_map<std::string, int64_t>;  // by symbol

  std::optional<std::vector<Fact>> import_alone(const SourceNode& node, const Inputs& inputs,
                                                const Extents& extents);
  std::optional<std::vector<Fact>> import_at_two_sizes(const SourceNode& node, const Inputs& inputs);
  std::optional<Dims> moved_entries(const SourceNode& node, const Inputs& inputs);
  Fact first_result_by_rule(const SourceNode& node, const Inputs& inputs);
  std::optional<Dims> dims_by_rule(const SourceNode& node, const Inputs& inputs);
  std::optional<Dims> broadcast_dims(const std::optional<Dims>& left, const std::optional<Dims>& right);
  std::optional<Dims> reshaped_dims(const SourceNode& node, const Fact& data, Dims target);
  std::optional<Dims> joined_dims(const SourceNode& node, const Inputs& inputs);
  Dims as_extents(Dims entries);
  Dim new_symbol(const std::string& declared_name = "");

  Source alone_;
  std::unordered_map<std::string, ValueInfo> value_infos_;
  int symbol_count_ = 0;
};

}  // namespace outpace::onnx::simplify
