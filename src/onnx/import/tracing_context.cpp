#include "onnx/import/tracing_context.h"

#include <algorithm>
#include <unordered_set>

#include "base/interruption.h"
#include "base/memory.h"
#include "base/model_limits.h"
#include "onnx/import/ops/helpers.h"
#include "onnx/import/value_bounds.h"
#include "reference/work.h"

namespace outpace::onnx {
namespace {

// A branch within these limits costs less than the wait for its condition.
constexpr int64_t kMostCheapNodes = 32, kMostCheapElements = 1 << 22;

// One that a size picks is usually all but empty, or else taken in nearly every call.
constexpr int64_t kMostNodesPickedBySize = 128;

bool is_heavy(const Node& node, bool may_sort) {
  const bool is_fusible = node.kind < Kind::matmul || node.kind == Kind::softmax || node.kind == Kind::norm;
  const bool sorts = node.kind >= Kind::scan && node.kind <= Kind::suppress;
  return !(is_fusible || (sorts && may_sort)) || element_count(node.shape) > kMostCheapElements;
}

// From this input on, the operator reads them all.
size_t first_of_inputs_read_together(const SourceNode& node) {
  if (node.op_type == "Range") return 0;
  return node.op_type == "Slice" ? 1 : node.inputs.size();
}

// The host checks this many known numbers, such as a loop's counter, in less time than a launch takes.
constexpr int64_t kMostCheckedOnHost = 256;

bool has_same_numbers_as_operand(Kind kind) {
  return kind == Kind::reshape || kind == Kind::permute || kind == Kind::broadcast;
}

void check_now(const Tensor& numbers, const RangeCheck& check, ErrorKind kind) {
  for (const int64_t number : numbers.integers()) {
    if (number < check.lowest || number > check.highest) throw Error(kind, check.problem_with(number));
  }
}

}  // namespace

TracingContext::TracingContext(const Tracer& tracer, int model_inputs, const Padding* padding)
    : can_cut_(tracer != nullptr), segmenter_(builder_, tracer_, model_inputs, padding != nullptr) {
  if (padding != nullptr) padder_.emplace(*this, *padding);
  tracer_ = [this, &tracer](ImportedSegment segment) {
    if (padder_) padder_->describe(segment);
    return tracer(std::move(segment));
  };
}

void TracingContext::import_next() {
  check_interruption();
  ++imported_nodes_;
  if (on_trial_ && imported_nodes_ > trial_end_) throw Blocked{};
  import_node((*scope_->schedule)[scope_->position]);
}

// Only some commands go on to fold the constants, but all are to refuse the same models.
void TracingContext::require_within_limits(NodeId first, const Bindings& results) {
  const Graph& graph = builder_.graph();
  require_within_limit(operations() <= kMostOperations,
                       "the model unrolls to more than the {} operations that it may have", kMostOperations);
  for (NodeId id = first; id < graph.size(); ++id) {
    const double work = graph[id].kind >= Kind::matmul ? work_of_node(graph, graph[id]) : 0;
    require_within_limit(work <= kMostConstantWork || !folding_.is_constant({&builder_, id}),
                         "folding it to a constant would take {:.1e} operations, and the limit is 2^40",
                         work);
  }
  Sequence values;
  for (const Binding& result : results) {
    if (!std::holds_alternative<Sequence>(result)) append_values(result, values);
  }
  for (const Value value : values) {
    require_rank_within_limit(value.rank(), "its result");
    const int64_t bytes = element_count(value.node().shape) * size_of(value.dtype());
    if (bytes <= kMostConstantBytes || !folding_.is_constant(value)) continue;
    throw BeyondLimit(fmt::format("it would fold to a constant of {} ({}), and the limit is {}",
                                  byte_count(bytes), outpace::to_string(value.shape()),
                                  byte_count(kMostConstantBytes)));
  }
}

void TracingContext::import_nodes() {
  if (scope_->caller == nullptr && can_cut_) return import_postponing_reads();
  for (; scope_->position < scope_->schedule->size(); scope_->move_to(scope_->position + 1)) import_next();
}

// Whatever follows the first answer is planned for that answer. So the nodes that need one wait until all the
// others are imported, and one segment, the same in every run, computes those and all that is to be read.
void TracingContext::import_postponing_reads() {
  Scope& scope = *scope_;
  std::vector<int> postponed;
  std::unordered_set<std::string> pending_names;
  const auto is_pending = [&](const std::string& name) { return pending_names.contains(name); };
  for (; scope.position < scope.schedule->size(); scope.move_to(scope.position + 1)) {
    const SourceNode& node = (*scope.schedule)[scope.position];
    may_postpone_ = !segmenter_.has_answers();
    try {
      if (postponed.empty() || std::ranges::none_of(names_read_by(node), is_pending)) {
        import_next();
        continue;
      }
    } catch (Postponed& waiting) {
      kept_by_postponed_[scope.schedule->index_at(scope.position)] = std::move(waiting.kept);
    }
    postponed.push_back(scope.schedule->index_at(scope.position));
    pending_names.insert(node.outputs.begin(), node.outputs.end());
  }
  may_postpone_ = false;
  if (postponed.empty()) return;

  Schedule rest(source().graph, std::move(postponed));
  const Temporarily<Schedule*> rescheduled(scope.schedule, &rest);
  scope.move_to(0);
  if (!has_refusals()) {
    segmenter_.cut({.readings = std::move(awaited_), .live = live_values({}, true), .computes_live = true});
  }
  awaited_.clear();
  for (; scope.position < rest.size(); scope.move_to(scope.position + 1)) {
    import_next();
    kept_by_postponed_.erase(rest.index_at(scope.position));
  }
}

Bindings TracingContext::as_current(const SourceNode& node, const Bindings& inputs,
                                    const std::function<Bindings()>& apply) {
  const Temporarily<Current> entered(current_, {&node, &inputs});
  Bindings results = apply();
  const auto is_costly = [&](Value value) { return is_heavy(value.node(), trial_may_sort_); };
  if (on_trial_ && std::ranges::any_of(computed_between(inputs, results), is_costly)) throw Blocked{};
  if (!is_in_cut_loop() || (node.op_type != "Slice" && node.op_type != "SequenceAt")) return results;
  const auto varies = [&](const Binding& input) {
    return std::holds_alternative<Value>(input) && !folding_.is_constant(std::get<Value>(input));
  };
  if (std::any_of(inputs.begin() + 1, inputs.end(), varies))
    results[0] = with_variable_starts(tensor_of(results[0]));
  return results;
}

Value TracingContext::per_iteration(Tensor elements) {
  return is_in_cut_loop() ? variable(std::move(elements)) : builder_.constant(elements);
}

// A slice that moves from one iteration to the next becomes a gather, so that one program serves them all.
Value TracingContext::with_variable_starts(Value value) {
  const Value sliced = value.kind() == Kind::reshape ? value.input(0) : value;
  if (sliced.kind() != Kind::slice || segmenter_.is_resident(value) || segmenter_.is_resident(sliced) ||
      element_count(value.shape()) == 0) {
    return value;
  }
  const Slice bounds = sliced.node().as<Slice>();
  Value result = sliced.input(0);
  for (int axis = 0; axis < sliced.rank(); ++axis) {
    if (sliced.extent(axis) == result.extent(axis) && bounds.steps[axis] == 1) continue;
    const Value offsets = iota(builder_, sliced.extent(axis), 0, 1) * static_cast<double>(bounds.steps[axis]);
    result = take(result, variable(Tensor::of_integers({}, {bounds.starts[axis]})) + offsets, axis);
  }
  return reshape(result, value.shape());
}

std::vector<Value> TracingContext::computed_between(const Bindings& inputs, const Bindings& results) {
  Sequence given, pending, computed;
  for (const Binding& input : inputs) append_values(input, given);
  for (const Binding& result : results) append_values(result, pending);
  std::unordered_set<NodeId> seen;
  for (const Value value : given) seen.insert(value.id);
  while (!pending.empty()) {
    const Value value = pending.back();
    pending.pop_back();
    if (!seen.insert(value.id).second || folding_.is_constant(value) || segmenter_.is_resident(value) ||
        (padder_ && padder_->follows_from_sizes(value)))
      continue;
    computed.push_back(value);
    for (const NodeId input : value.node().inputs) pending.push_back({&builder_, input});
  }
  return computed;
}

std::optional<Bindings> TracingContext::run_if_cheap(const SourceGraph& graph, Value is_taken) {
  if (!on_trial_) {
    trial_may_sort_ = padder_ && padder_->follows_from_sizes(is_taken);
    trial_end_ = imported_nodes_ + (trial_may_sort_ ? kMostNodesPickedBySize : kMostCheapNodes);
  }
  const Temporarily<bool> trial(on_trial_, true);
  const Temporarily<std::optional<Value>> taken(is_taken_, is_taken_ ? *is_taken_ & is_taken : is_taken);
  try {
    return run(graph, {});
  } catch (const Blocked&) {
    return std::nullopt;
  }
}

void TracingContext::check(Value x, RangeCheck check) {
  if (element_count(x.shape()) == 0) return;
  // What a segment has computed or read may come from tensors that are gone.
  const auto is_settled = [&] {
    return segmenter_.is_resident(x) || (is_known(x) && !folding_.is_constant(x));
  };
  while (has_same_numbers_as_operand(x.kind()) && !is_settled()) x = x.input(0);
  if (is_surely_within(x, check.lowest, check.highest)) return;
  if (const std::optional<Tensor> constant = fold(x))
    return check_now(*constant, check,
                     check.kind == ErrorKind::bad_input ? ErrorKind::invalid_model : check.kind);
  if (const auto sizes = padder_ ? padder_->formulas_of(x) : std::nullopt) {
    SizeAlgebra& algebra = padder_->algebra();
    for (const Size size : *sizes) {
      algebra.guard(at_most(algebra.integer(check.lowest), size));
      algebra.guard(at_most(size, algebra.integer(check.highest)));
    }
    return;
  }
  if (!mode_.checks_indices) return;
  if (!on_trial_ && is_known(x) && element_count(x.shape()) <= kMostCheckedOnHost)
    return check_now(segmenter_.known_elements(x), check, check.kind);
  const Origin origin = current_origin();
  check.node = fmt::format("node '{}' ({})", origin.name, origin.op_type);
  segmenter_.checks().add(x, std::move(check), is_taken_);
}

void TracingContext::check_may_cut(std::string_view what) const {
  if (on_trial_) throw Blocked{};
  if (!can_cut_) refuse("{} depends on the values of the model's inputs", what);
  if (has_refusals()) throw Blocked{};
}

Origin TracingContext::current_origin() const {
  return {scope_->origin_prefix + display_name(*current_.node), current_.node->op_type};
}

std::vector<Reading> TracingContext::readings_with(Value value, std::string_view what) {
  std::vector<Reading> readings;
  const auto add = [&](Value wanted, std::string description) {
    Reading reading = segmenter_.reading_of(wanted, current_origin(), std::move(description));
    const auto lists_it = [&](const auto& list) {
      return std::ranges::count(list, reading.slot, &Reading::slot) > 0;
    };
    if (!is_known(wanted) && !lists_it(readings) && !lists_it(awaited_))
      readings.push_back(std::move(reading));
  };
  add(value, std::string(what));
  const SourceNode& node = *current_.node;
  for (size_t index = first_of_inputs_read_together(node); index < node.inputs.size(); ++index) {
    const auto* input = std::get_if<Value>(&(*current_.inputs)[index]);
    if (input != nullptr && !padder_) add(*input, describe_input(node, static_cast<int>(index)));
  }
  return readings;
}

std::vector<Value> TracingContext::live_values(const std::vector<Value>& kept, bool with_model_scope) {
  std::vector<Value> live = kept;
  const auto add = [&](const std::vector<Value>& values) {
    live.insert(live.end(), values.begin(), values.end());
  };
  for (const Sequence* values : held()) add(*values);
  for (Scope* scope = scope_; scope != nullptr; scope = scope->caller) {
    if (with_model_scope || scope->caller != nullptr) add(scope->live_values());
  }
  if (!with_model_scope) return live;
  if (padder_) add(padder_->counts().unread());
  for (const auto& [node, values] : kept_by_postponed_) add(values);
  return live;
}

Tensor TracingContext::read(Value value, const std::vector<Value>& kept, std::string_view what) {
  if (std::optional<Tensor> constant = fold(value)) return std::move(*constant);
  if (is_known(value)) return segmenter_.known_elements(value);
  if (padder_ && padder_->follows_from_sizes(value)) {
    if (std::optional<Tensor> constant = fold(padder_->simplified(value))) return std::move(*constant);
    const Sizes sizes = padder_->formulas_of(value).value_or(Sizes());
    if (std::ranges::any_of(sizes, &Size::is_on_device)) throw CountsNeeded{sizes};
    throw NotPaddable{fmt::format("{} depends on a size", what)};
  }
  check_may_cut(what);
  cut_to_read(readings_with(value, what), kept);
  return segmenter_.known_elements(value);
}

std::vector<std::pair<int, Bucket>> TracingContext::read_sizes(const std::vector<SizeRequest>& requests,
                                                               const std::vector<Value>& kept) {
  const bool is_at_end = scope_ == nullptr;
  std::vector<Reading> readings;
  bool cuts = false;
  for (const auto& [value, origin, what] : requests) {
    if (segmenter_.sizes_read(value) != nullptr) continue;
    check_may_cut(what);
    cuts = true;
    Reading reading = segmenter_.reading_of(value, origin, what);
    reading.use = is_at_end ? Reading::Use::extent : Reading::Use::size;
    if (std::ranges::count(awaited_, reading.slot, &Reading::slot) +
            std::ranges::count(readings, reading.slot, &Reading::slot) ==
        0)
      readings.push_back(std::move(reading));
  }
  if (cuts && is_at_end) {
    segmenter_.cut({.readings = std::move(readings), .live = kept, .computes_live = true});
  } else if (cuts) {
    cut_to_read(std::move(readings), kept);
  }
  const Padding& padding = padder_->padding();
  std::vector<std::pair<int, Bucket>> symbols;
  for (const SizeRequest& request : requests) {
    const auto& [first, answer] = *segmenter_.sizes_read(request.value);
    auto number = static_cast<int>(padding.symbols.size()) + first;
    for (const int64_t size : answer.integers())
      symbols.emplace_back(number++, is_at_end ? Bucket{0, INT32_MAX} : padding.ladder.bucket_of(size));
  }
  return symbols;
}

void TracingContext::cut_to_read(std::vector<Reading> readings, const std::vector<Value>& kept) {
  if (may_postpone_) {
    awaited_.insert(awaited_.end(), readings.begin(), readings.end());
    throw Postponed{live_values(kept, false)};
  }
  segmenter_.cut(
      {.readings = std::move(readings), .live = live_values(kept, true), .in_loop = !held().empty()});
}

void TracingContext::flush(const std::vector<Value>& values) {
  check_may_cut("the state");
  if (!awaited_.empty()) throw Postponed{};
  may_postpone_ = false;  // what has run cannot be imported again
  segmenter_.cut({.forced = values,
                  .live = live_values({}, true),
                  .computes_live = true,
                  .in_loop = true,
                  .loop = current_origin()});
}

}  // namespace outpace::onnx
