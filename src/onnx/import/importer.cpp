#include "onnx/import/importer.h"

#include <utility>

#include "base/model_limits.h"
#include "onnx/format/narrow_type.h"
#include "onnx/format/structure.h"
#include "onnx/import/custom_operators.h"
#include "onnx/import/ops/narrow.h"
#include "onnx/import/ops/table.h"
#include "onnx/import/padding/rules.h"
#include "onnx/import/refusals.h"
#include "onnx/import/tracing_context.h"

namespace outpace::onnx {
namespace {

int64_t default_opset(const Opsets& opsets, int64_t fallback) {
  const auto found = opsets.find("");
  return found == opsets.end() ? fallback : found->second;
}

// A domain that only functions use may be missing from the model's own list.
int64_t version_of(const Source& source, const std::string& domain) {
  if (source.opsets.contains(domain)) return source.opsets.at(domain);
  for (const Function& function : source.functions) {
    if (function.opsets.contains(domain)) return function.opsets.at(domain);
  }
  return 0;
}

void check_opset(int64_t opset) {
  if (opset == 0)
    fail(ErrorKind::invalid_model,
         "the model does not say which ONNX opset it uses; its file may be cut short");
  if (opset < 1 || opset > kNewestOpset) {
    fail(ErrorKind::unsupported,
         "the model uses opset {}, and opsets 1 to {} are supported; export it for one of those, or convert "
         "it with onnx.version_converter",
         opset, kNewestOpset);
  }
}

void check_types(const std::vector<ValueInfo>& ports, std::string_view role) {
  for (const ValueInfo& port : ports) {
    if (!port.other_type.empty()) {
      fail(ErrorKind::unsupported, "{} '{}' is a sequence, map or optional; only tensors are supported there",
           role, port.name);
    }
    if (port.type != ElementType::undefined && !port_dtype(port.type)) {
      fail(ErrorKind::unsupported, "{} '{}' holds {}, which is not supported there", role, port.name,
           name_of(port.type));
    }
  }
}

// Only its declaration tells a caller how to read an output's codes.
Value output_port(const ValueInfo& output, const Binding& result) {
  if (!std::holds_alternative<Value>(result) && !std::holds_alternative<Narrow>(result))
    refuse("output '{}' is not a tensor", output.name);
  require(type_of(result) == output.type || !(is_narrow(type_of(result)) || is_narrow(output.type)),
          "output '{}' holds {}, but is declared as {}", output.name, name_of(type_of(result)),
          name_of(output.type));
  return to_port(result);
}

std::string describe_inputs(const Bindings& inputs) {
  std::string text;
  for (const Binding& input : inputs) {
    if (const auto* value = std::get_if<Value>(&input)) {
      text += fmt::format("{} {} {}", text.empty() ? "; its inputs are" : ",",
                          outpace::name_of(value->dtype()), outpace::to_string(value->shape()));
    }
  }
  return text;
}

// Evaluates the model over a Builder: what depends only on shapes and constants is computed when an
// operator needs it, and subgraphs and functions are inlined.
class Importer final : public TracingContext {
 public:
  Importer(const Source& source, const std::map<std::string, Shape>& given, const Tracer& tracer,
           const Padding* padding = nullptr)
      : TracingContext(tracer, static_cast<int>(supplied_inputs(source, given).size()), padding),
        source_(source),
        given_shapes_(given),
        inputs_(supplied_inputs(source, given)),
        refusals_(source) {}

  // Returns false if the tracer ended the trace.
  bool trace() {
    check_types(inputs_, "input");
    check_types(source_.graph.outputs, "output");
    const std::map<std::string, Shape> shapes = resolve_shapes(source_, given_shapes_);
    Scope scope{.opset = default_opset(source_.opsets, 0)};
    if (scope.opset != 0) check_opset(scope.opset);
    add_inputs(shapes, scope);
    if (padder_) pad_inputs(scope);
    require(!source_.graph.outputs.empty(), "the model has no outputs");

    Bindings results;
    try {
      results = run_in(scope, source_.graph);
      if (padder_) padder_->read_extents_of(results);
    } catch (const Blocked&) {
      throw MultilineError(ErrorKind::unsupported, refusals_.message());
    } catch (const TraceEnded&) {
      return false;
    }
    for (size_t index = 0; index < results.size(); ++index) {
      const ValueInfo& output = source_.graph.outputs[index];
      if (padder_ && !std::holds_alternative<Sequence>(results[index]))
        results[index] = padded_output(results[index]);
      builder_.output(output.name, output_port(output, results[index]));
    }
    return true;
  }

  const Source& source() const override { return source_; }

  int64_t count_draw() override { return draws_++; }

  Bindings run(const SourceGraph& graph, const Bindings& arguments) override {
    require(arguments.size() <= graph.inputs.size(), "its subgraph has {} inputs but needs {}",
            graph.inputs.size(), arguments.size());
    Scope scope{scope_, scope_->opset, scope_->caller_attributes, scope_->origin_prefix, scope_->depth + 1};
    for (size_t index = 0; index < arguments.size(); ++index)
      scope.names[graph.inputs[index].name] = arguments[index];
    return run_in(scope, graph);
  }

 private:
  void add_inputs(const std::map<std::string, Shape>& shapes, Scope& scope) {
    for (const ValueInfo& input : inputs_) {
      require(input.type != ElementType::undefined, "input '{}' has no type", input.name);
      require(!scope.names.contains(input.name), "there are two inputs named '{}'", input.name);
      const DType dtype = is_narrow(input.type) ? DType::u8 : supported_dtype(input.type);
      require_rank_within_limit(shapes.at(input.name).size(), "input '" + input.name + "'");
      scope.names[input.name] = builder_.input(input.name, dtype, shapes.at(input.name));
    }
    // Only now, because the segmenter wants the inputs to be the first nodes.
    for (const ValueInfo& input : inputs_)
      scope.names[input.name] = from_port(tensor_of(std::get<Binding>(scope.names[input.name])), input.type);
  }

  // Notes the extents of the next output, and gives it at its capacity.
  Binding padded_output(const Binding& result) {
    const bool is_padded = std::holds_alternative<Padded>(result);
    const Padded output = padder_->view(is_padded ? result : numbers_of(result));
    if (padded_axes(output).size() > kMostPaddedAxes)
      throw NotPaddable{"an output varies along too many axes"};
    padder_->note_output(output.extents);
    return is_padded ? output.value : result;
  }

  void pad_inputs(Scope& scope) {
    for (size_t index = 0; index < inputs_.size(); ++index) {
      auto& binding = std::get<Binding>(scope.names[inputs_[index].name]);
      Padded input{numbers_of(binding), padder_->extents_of_input(index)};
      if (padded_axes(input).empty()) continue;
      if (is_narrow(inputs_[index].type)) throw NotPaddable{"an input of a narrow type varies in size"};
      if (padder_->is_cleared(index)) input.zeroed = padded_axes(input);
      binding = padder_->padding().poisons ? padder_->poisoned(input) : padder_->bound(input);
    }
  }

  Bindings run_in(Scope& scope, const SourceGraph& graph) {
    require_depth_within_limit(scope.depth);
    scope.caller = scope_;
    const Temporarily<Scope*> entered(scope_, &scope);
    // An input that was supplied has its name already, and keeps it.
    for (const StoredTensor& initializer : graph.initializers)
      scope.names.emplace(initializer.name, &initializer);

    auto schedule = schedules_.find(&graph);
    if (schedule == schedules_.end())
      schedule = schedules_.try_emplace(&graph, graph, needed_nodes(graph)).first;
    scope.schedule = &schedule->second;
    const std::vector<int> caller_origins = origins_;
    import_nodes();
    set_origins(caller_origins);

    Bindings results;
    for (const ValueInfo& output : graph.outputs) results.push_back(look_up(output.name));
    return results;
  }

  bool has_refusals() const override { return !refusals_.nodes().empty(); }

  void import_node(const SourceNode& node) override {
    set_origins({origin_of(node)});
    Bindings inputs;
    std::optional<Bindings> results;
    try {
      for (const std::string& name : node.inputs) inputs.push_back(look_up(name));
      const NodeId first = builder_.graph().size();
      results = apply(node, inputs);
      require_within_limits(first, *results);
    } catch (const Blocked&) {
      if (is_on_trial()) throw;
      refusals_.add_unknown_operators(node);
    } catch (NotPaddable& obstacle) {
      obstacle.reason = located(node, {}, obstacle.reason);
      throw;
    } catch (const BeyondLimit& error) {
      if (is_on_trial()) throw Blocked{};
      throw BeyondLimit(located(node, inputs, error.what()));
    } catch (const Error& error) {
      if (is_on_trial()) throw Blocked{};
      if (error.kind() != ErrorKind::unsupported)
        throw Error(error.kind(), located(node, inputs, error.what()));
      refusals_.add(node, error.what());
      refusals_.add_unknown_operators(node);
    } catch (const std::bad_alloc&) {
      throw Error(ErrorKind::device, located(node, inputs, "out of host memory for its constants"));
    } catch (const std::length_error&) {
      throw BeyondLimit(located(node, inputs, "it asks for an impossibly large tensor"));
    }
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      if (node.outputs[index].empty()) continue;
      auto& entry = scope_->names[node.outputs[index]];
      if (results) {
        entry = std::move((*results)[index]);
      } else {
        entry = Missing{};
      }
    }
  }

  // Names the innermost node only, which is where the cause is.
  std::string located(const SourceNode& node, const Bindings& inputs, const std::string& cause) {
    if (std::exchange(error_is_located_, true)) return cause;
    return fmt::format("node '{:.1000}' ({}): {}{}", scope_->origin_prefix + display_name(node), node.op_type,
                       cause, describe_inputs(inputs));
  }

  Bindings apply(const SourceNode& node, const Bindings& inputs) {
    const Function* function = find_function(source_, node);
    Bindings results = function != nullptr
                           ? call(*function, node, inputs)
                           : as_current(node, inputs, [&] { return apply_operator(node, inputs); });
    for (size_t index = results.size(); index < node.outputs.size(); ++index) {
      require(node.outputs[index].empty() || !scope_->schedule->reads(node.outputs[index]),
              "it names {} outputs but has {}", node.outputs.size(), results.size());
    }
    if (results.size() < node.outputs.size()) results.resize(node.outputs.size());
    return results;
  }

  Bindings apply_operator(const SourceNode& node, const Bindings& inputs) {
    const CustomOperator* custom = CustomOperators::find(source_, node);
    const bool is_old =
        node.domain.empty() && scope_->opset < kOldestOpset && op_tables().at("").contains(node.op_type);
    if (padder_ && (custom != nullptr || is_old))
      fail_to_pad(is_old ? "an opset before 7" : "a custom operator");
    if (custom != nullptr) return apply_custom(*custom, node, inputs);
    const OpFunction* entry = find_operator(node);
    if (entry == nullptr) throw Blocked{};
    if (node.domain.empty()) check_opset(scope_->opset);
    const OpNode op_node(*this, node, static_cast<int>(scope_->opset), inputs, attributes_of(node));
    for (const char* name : {"plugin_namespace", "plugin_version"}) op_node.ignore(name);  // TensorRT's
    Bindings results = is_old    ? apply_respelled(node.op_type, op_node)
                       : padder_ ? apply_with_padding(*padder_, node, *entry, op_node)
                                 : apply_function(*entry, op_node);
    if (const std::optional<std::string_view> name = op_node.first_unread_attribute()) {
      refuse("attribute '{}' is not implemented for opset {}", *name, scope_->opset);
    }
    return results;
  }

  Bindings apply_custom(const CustomOperator& custom, const SourceNode& node, const Bindings& inputs) {
    const int64_t opset = node.domain.empty() ? scope_->opset : version_of(source_, node.domain);
    return apply_custom_operator(custom, OpNode(*this, node, static_cast<int>(opset), inputs, {}),
                                 {scope_->origin_prefix + display_name(node), opset, attributes_of(node)});
  }

  Bindings call(const Function& function, const SourceNode& node, const Bindings& inputs) {
    const std::vector<ValueInfo>& parameters = function.body.inputs;
    require(inputs.size() <= parameters.size(), "its function takes only {} inputs", parameters.size());
    Scope scope{nullptr, default_opset(function.opsets, scope_->opset), attributes_of(node),
                scope_->origin_prefix + display_name(node) + "/", scope_->depth + 1};
    for (const auto& [name, value] : function.attribute_defaults)
      scope.caller_attributes.emplace(name, &value);
    for (size_t index = 0; index < parameters.size(); ++index) {
      scope.names[parameters[index].name] = index < inputs.size() ? inputs[index] : Binding{};
    }
    return run_in(scope, function.body);
  }

  AttributeViews attributes_of(const SourceNode& node) const {
    AttributeViews views;
    for (const auto& [name, value] : node.attributes) {
      if (const auto* reference = std::get_if<AttributeReference>(&value)) {
        const auto given = scope_->caller_attributes.find(reference->name);
        if (given != scope_->caller_attributes.end()) views[name] = given->second;
      } else if (!name.starts_with("__")) {  // ONNX leaves such names to tools' own notes
        views[name] = &value;
      }
    }
    return views;
  }

  Binding look_up(const std::string& name) {
    if (name.empty()) return Absent{};
    for (Scope* scope = scope_; scope != nullptr; scope = scope->outer) {
      const auto found = scope->names.find(name);
      if (found == scope->names.end()) continue;
      auto& entry = found->second;
      if (std::holds_alternative<Missing>(entry)) throw Blocked{};
      if (const auto* stored = std::get_if<const StoredTensor*>(&entry))
        entry = constant_of(builder_, **stored);
      return std::get<Binding>(entry);
    }
    fail(ErrorKind::invalid_model, "no input, initializer or node gives the value '{}'", name);
  }

  // A loop's body has one origin for all its iterations.
  int origin_of(const SourceNode& node) {
    const auto [entry, is_new] = origin_by_node_.try_emplace({&node, scope_->origin_prefix});
    if (!is_new) return entry->second;
    Origin origin{scope_->origin_prefix + display_name(node), node.op_type};
    name_bytes_ += std::ssize(origin.name);
    require_within_limit(name_bytes_ <= kMostNameBytes,
                         "the names of the inlined nodes exceed the limit of {} MiB", kMostNameBytes >> 20);
    return entry->second = builder_.add_origin(std::move(origin));
  }

  void set_origins(std::vector<int> origins) {
    origins_ = origins;
    builder_.set_origins(std::move(origins));
  }

  const Source& source_;
  const std::map<std::string, Shape>& given_shapes_;
  std::vector<ValueInfo> inputs_;
  Refusals refusals_;
  std::map<const SourceGraph*, Schedule> schedules_;
  std::map<std::pair<const SourceNode*, std::string>, int> origin_by_node_;
  std::vector<int> origins_;
  int64_t draws_ = 0, name_bytes_ = 0;
  bool error_is_located_ = false;
};

}  // namespace

Graph import_model(const Source& source, const std::map<std::string, Shape>& shapes) {
  const Tracer none;
  Importer importer(source, shapes, none);
  importer.trace();
  return importer.segmenter().whole_graph();
}

void trace_model(const Source& source, const std::map<std::string, Shape>& shapes, const Tracer& tracer,
                 ImportMode mode, const Padding* padding) {
  Importer importer(source, shapes, tracer, padding);
  importer.set_mode(mode);
  if (importer.trace()) importer.hand_over_last_segment();
}

Graph whole_trace(const Source& source, const std::map<std::string, Shape>& shapes, const Tracer& tracer,
                  bool outputs_reads, ImportMode mode) {
  std::vector<Slot> read;
  const Tracer noting = [&](ImportedSegment segment) {
    for (const Reading& reading : segment.wiring.readings) {
      if (outputs_reads) read.push_back(reading.slot);
    }
    return tracer(std::move(segment));
  };
  Importer importer(source, shapes, noting);
  importer.set_mode(mode);
  importer.trace();
  for (const Slot slot : read) importer.builder().output("read", {&importer.builder(), slot});
  return importer.segmenter().whole_graph();
}

}  // namespace outpace::onnx
