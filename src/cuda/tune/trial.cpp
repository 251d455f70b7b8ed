#include "cuda/tune/trial.h"

#include <cmath>

#include "base/stopwatch.h"
#include "cuda/driver/device_graph.h"
#include "cuda/driver/log.h"
#include "cuda/tune/verdict.h"
#include "plan/mask_survey.h"

namespace outpace::cuda {
namespace {

constexpr uint8_t kPoison = 0xff;  // NaN in every floating type
// Beyond this, a launch's overhead is too small to matter, and repeating it would be slow.
constexpr double kLongMicroseconds = 3000;

}  // namespace

struct TrialGround::Entry {
  std::string action;  // for messages
  Commands commands;
  Outcome outcome;
  // A single run's time less the host's time to enqueue it, during which the GPU may have been idle.
  double least_microseconds = 0;

  // Keeps a refusal, but passes on a lack of memory, and a fault of the GPU, after which nothing works.
  template <typename Work>
  void attempt(const Stream& stream, Work work) {
    try {
      work();
    } catch (const OutOfMemory&) {
      stream.finish(action);
      throw;
    } catch (const Error& error) {
      stream.finish(action);
      outcome.refusal = error.what();
    }
  }
};

void TrialGround::lay_out(const Step& step, const Tactics& tactics) {
  const Plan& plan = build_.plan;
  Layout layout;
  buffer_offsets_.clear();
  for (const auto* buffers : {&step.reads, &step.writes}) {
    for (const BufferId id : *buffers) {
      if (plan.buffers[id].space == Space::constant || buffer_offsets_.contains(id)) continue;
      buffer_offsets_[id] = layout.add(plan.buffers[id].byte_size());
    }
  }
  constant_offsets_ = build_.constants.place(constants_used_by(plan, tactics), layout);
  scratch_bytes_ = most_scratch_bytes(tactics);
  const int64_t counter_bytes = most_counter_bytes(tactics);
  scratch_offset_ = layout.add(scratch_bytes_);
  counters_offset_ = layout.add(counter_bytes);
  if (layout.bytes() > memory_.bytes()) {
    memory_ = {};  // freed first, so that both need not fit
    memory_ = DeviceMemory(layout.bytes(), "a trial");
  }
  stream_.fill(memory_.at(counters_offset_), 0, counter_bytes);
  build_.constants.upload(constant_offsets_, memory_, stream_);
  for (const BufferId id : step.reads) {
    if (buffer_offsets_.contains(id)) fill_with_noise(id);
  }
  if (step.kind == StepKind::attention) imitate_mask(step);
}

// A survey must tell the truth about its mask. Most of the tiles that are not skipped are plain, and most
// masks that differ by row are causal. What is hidden here is so for every tiling.
void TrialGround::imitate_mask(const Step& step) {
  const auto& attention = std::get<Attention>(step.attributes);
  if (!attention.has_survey) return;
  const auto memory_of = [&](const View& view) {
    const auto key = constant_key(build_.plan, {}, {Address::Base::buffer, view.buffer});
    return memory_.at(key ? constant_offsets_.at(*key) : buffer_offsets_.at(view.buffer));
  };
  const auto [bias, mask, length] = attention.extras_among(step.operands);
  if (bias) stream_.fill(memory_of(*bias), 0, build_.plan.buffers[bias->buffer].byte_size());
  if (mask) stream_.fill(memory_of(*mask), 1, build_.plan.buffers[mask->buffer].byte_size());
  const View& survey = step.operands.back();
  const Shape& shape = survey.shape;
  std::vector<float> gaps(build_.plan.buffers[survey.buffer].elements, kPlainTile);
  for (int64_t batch = 0; batch < shape[0] && survey.strides[2] != 0; ++batch) {
    for (int64_t row = 0; row < shape[2]; ++row) {
      const int64_t start = survey.offset + batch * survey.strides[0] + row * survey.strides[2];
      const int64_t shown = round_up(row / 2 * 2 + 2 + std::max<int64_t>(shape[3] - shape[2], 0), 2);
      for (int64_t column = shown; column < shape[3]; ++column)
        gaps[start + column * survey.strides[3]] = INFINITY;
    }
  }
  stream_.upload(memory_of(survey), gaps.data(), std::ssize(gaps) * size_of(DType::f32));
  stream_.finish("prepare a trial");
}

Locator TrialGround::locator(const Tactic& tactic) const {
  return {[this, &tactic](const Address& address) {
    if (const auto key = constant_key(build_.plan, tactic, address))
      return memory_.at(constant_offsets_.at(*key));
    if (address.base == Address::Base::counters) return memory_.at(counters_offset_);
    if (address.base == Address::Base::scratch)
      return memory_.at(scratch_offset_ + scratch_before(tactic, address.index));
    return memory_.at(buffer_offsets_.at(address.index));
  }};
}

void TrialGround::fill_with_noise(BufferId buffer) {
  noise_.fill(build_.plan, buffer, memory_.at(buffer_offsets_.at(buffer)), stream_);
}

// No contender may pass on what an earlier one left behind.
void TrialGround::reset_written(const Step& step) {
  stream_.fill(memory_.at(scratch_offset_), kPoison, scratch_bytes_);
  for (const BufferId id : step.writes) {
    if (std::ranges::binary_search(step.reads, id)) {
      fill_with_noise(id);
    } else {
      stream_.fill(memory_.at(buffer_offsets_.at(id)), kPoison, build_.plan.buffers[id].byte_size());
    }
  }
}

std::vector<Tensor> TrialGround::sample_written(const Step& step, std::string_view action) const {
  std::vector<Tensor> samples;
  for (const BufferId id : step.writes) {
    const Buffer& buffer = build_.plan.buffers[id];
    const std::vector<Piece> pieces = sample_pieces(buffer.elements);
    const int64_t size = size_of(buffer.dtype), count = pieces.front().count;
    const Tensor& sample = samples.emplace_back(buffer.dtype, Shape{std::ssize(pieces), count});
    for (int64_t index = 0; index < pieces.size(); ++index) {
      stream_.download(sample.bytes() + index * count * size,
                       memory_.at(buffer_offsets_.at(id) + pieces[index].start * size), count * size);
    }
  }
  stream_.finish(action);
  return samples;
}

void TrialGround::run_singly(Entry& entry) const {
  const Stopwatch host;
  stream_.record(start_);
  for (const Command& command : entry.commands) command.enqueue(stream_.get());
  stream_.record(end_);
  const double enqueuing = host.milliseconds();
  stream_.finish(entry.action);
  entry.outcome.microseconds = 1000 * end_.milliseconds_since(start_);
  entry.least_microseconds = entry.outcome.microseconds - 1000 * enqueuing;
}

void TrialGround::enter(const Step& step, const Tactic& tactic, double best_microseconds, Entry& entry) {
  entry.commands = build_.launcher->commands_for(tactic, *build_.kernels, locator(tactic));
  reset_written(step);
  log_line("  {}", entry.action);
  run_singly(entry);
  entry.outcome.samples = sample_written(step, entry.action);
  // A first run loads code and warms caches, so it can only show up a cliff.
  if (entry.least_microseconds < 10 * best_microseconds + kLongMicroseconds) run_singly(entry);
}

void TrialGround::time_closely(Entry& entry, int repetitions) const {
  constexpr int kReplays = 3;
  const DeviceGraph graph(stream_, std::vector<Commands>(repetitions, entry.commands),
                          {{}, build_.uses_programmatic_edges()});
  entry.outcome.microseconds =
      1000 * std::ranges::min(graph.time(stream_, kReplays, entry.action)) / repetitions;
  entry.outcome.timed_closely = true;
}

std::vector<Outcome> TrialGround::run(int step, const std::vector<Contender>& contenders) {
  Tactics tactics;
  for (const Contender& contender : contenders) tactics.push_back(contender.tactic);
  lay_out(build_.plan.steps[step], tactics);

  std::vector<Entry> entries(contenders.size());
  double best = INFINITY;
  for (size_t index = 0; index < entries.size(); ++index) {
    Entry& entry = entries[index];
    entry.action = fmt::format("run {} as '{}'", step_label(build_.plan, step), contenders[index].name);
    entry.attempt(stream_, [&] { enter(build_.plan.steps[step], *tactics[index], best, entry); });
    if (entry.outcome.refusal.empty()) best = std::min(best, entry.outcome.microseconds);
  }

  // Equal repetitions give every contender an equal share of the graph's own launch.
  const int repetitions = repetitions_for(best);
  std::vector<Outcome> outcomes;
  for (Entry& entry : entries) {
    const bool may_win = entry.outcome.refusal.empty() && entry.least_microseconds < 1.5 * best + 10;
    if (may_win && best < kLongMicroseconds)
      entry.attempt(stream_, [&] { time_closely(entry, repetitions); });
    outcomes.push_back(std::move(entry.outcome));
  }
  return outcomes;
}

}  // namespace outpace::cuda
