#include "onnx/import/ops/repetition.h"

#include <algorithm>
#include <bit>

#include "onnx/import/ops/helpers.h"

namespace outpace::onnx {
namespace {

constexpr size_t kBatch = 32;

// Nodes are those of the model, counted each time that they are imported.
constexpr int64_t kMostUnrolledSteps = 128, kMostUnrolledNodes = 8192;
constexpr int64_t kMostStepsInChunk = 32, kNodesInChunk = 1024;

constexpr int64_t kLargestVariable = 64;  // elements

}  // namespace

Value Pile::join_from(size_t first, int level) {
  Sequence& parts = parts_.values;
  const Value whole = concat({parts.begin() + static_cast<int64_t>(first), parts.end()}, axis_);
  parts.resize(first);
  levels_.resize(first);
  parts.push_back(whole);
  levels_.push_back(level);
  return whole;
}

Value Pile::bundle() { return join_from(levels_.size(), 0); }

void Pile::settle() {
  while (levels_.size() >= kBatch && levels_[levels_.size() - kBatch] == levels_.back()) {
    context_.flush({join_from(levels_.size() - kBatch, levels_.back() + 1)});
  }
}

Value concat_across_cuts(ControlContext& context, const Sequence& parts, int axis) {
  if (context.cuts() == 0 || parts.size() <= 2 * kBatch) return concat(parts, axis);
  Pile pile(context, axis);
  for (size_t index = 0; index < parts.size(); ++index) {
    pile.push(parts[index]);
    if ((index + 1) % kBatch != 0) continue;
    context.flush({pile.bundle()});
    pile.settle();
  }
  return pile.joined();
}

Repetition::Repetition(const OpNode& node, Setup setup)
    : node_(node),
      context_(ControlContext::of(node)),
      state_(std::move(setup.state)),
      scanned_(context_, std::move(setup.scanned)),
      steps_(setup.steps),
      steps_vary_(setup.steps_vary),
      limits_(context_, setup.steps, setup.most_steps),
      first_node_(context_.builder().graph().size()),
      imported_before_(context_.imported_nodes()),
      cuts_(context_.cuts()) {
  for (size_t index = 0; index < setup.collected; ++index) piles_.emplace_back(context_, 0);
}

Value Repetition::counter() {
  const auto integer = [](int64_t value) { return Tensor::of_integers({}, {value}); };
  const Value within_chunk = context_.builder().constant(integer(done_ - chunk_start_));
  if (chunk_start_ == 0) return within_chunk;
  if (!chunk_counter_) chunk_counter_ = context_.variable(integer(chunk_start_));
  return done_ == chunk_start_ ? *chunk_counter_ : *chunk_counter_ + within_chunk;
}

Bindings Repetition::elements() const {
  Bindings elements;
  for (Value x : scanned_.values) {
    if (chunk_start_ > 0) x = slice_axis(x, 0, chunk_start_, std::min(period_, x.extent(0) - chunk_start_));
    elements.emplace_back(element_at(x, 0, done_ - chunk_start_));
  }
  return elements;
}

void Repetition::advance(Bindings state, const Sequence& collected, bool awaits_data) {
  state_ = std::move(state);
  for (size_t index = 0; index < collected.size(); ++index)
    piles_[index].push(insert_axis(collected[index], 0));
  ++done_;
  if (!context_.can_cut()) return require_unrollable(node_, done_);
  limits_.check_after(done_, awaits_data);
  if (done_ == 1) choose_period();
  if (steps_ != done_ && is_flush_due(awaits_data)) flush();
}

void Repetition::choose_period() {
  const int64_t nodes = std::max<int64_t>(context_.imported_nodes() - imported_before_, 1);
  const int64_t fitting = steps_vary_ ? 1 : std::clamp<int64_t>(kNodesInChunk / nodes, 1, kMostStepsInChunk);
  period_ = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(fitting)));
}

bool Repetition::is_flush_due(bool awaits_data) {
  const bool is_cut = awaits_data || context_.cuts() != cuts_;
  if (is_cut && done_ > 1) period_ = 1;
  if (is_cut || steps_vary_) return true;
  if (chunk_start_ > 0) return done_ - chunk_start_ >= period_;
  const int64_t expected = steps_.value_or(done_);
  return expected > kMostUnrolledSteps ||
         (context_.imported_nodes() - imported_before_) * expected / done_ > kMostUnrolledNodes;
}

// A count that the host keeps, such as a while loop's index, stays known, but is not a constant of the next
// chunk.
void Repetition::flush() {
  Sequence forced = scanned_.values;
  Held carried(context_);
  for (Binding& binding : state_) {
    auto* value = std::get_if<Value>(&binding);
    if (value == nullptr) {
      append_values(binding, carried.values);
    } else if (!context_.is_known(*value)) {
      forced.push_back(*value);
    } else if (value->id >= first_node_ && element_count(value->shape()) > kLargestVariable) {
      forced.push_back(*value);
    } else if (value->id >= first_node_ && value->kind() != Kind::input) {
      *value = context_.variable(context_.read(*value, {}, "the state"));
    }
  }
  carried.values.insert(carried.values.end(), forced.begin(), forced.end());
  for (Pile& pile : piles_) forced.push_back(pile.bundle());
  context_.flush(forced);
  for (Pile& pile : piles_) pile.settle();
  chunk_start_ = done_;
  chunk_counter_.reset();
  cuts_ = context_.cuts();
}

std::optional<Value> Repetition::stacked(size_t index) const {
  return piles_[index].empty() ? std::nullopt : std::optional(piles_[index].joined());
}

}  // namespace outpace::onnx
