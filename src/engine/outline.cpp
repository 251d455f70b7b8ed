#include "engine/outline.h"

#include <algorithm>
#include <map>

#include "base/error.h"

namespace outpace {
namespace {

constexpr size_t kMostSegments = 32;  // a loop whose shapes change has one for each iteration
constexpr int kIterations = 4;        // enough for the segments of a loop to repeat
constexpr int kMostGuesses = 4096;

bool steers(const Origin& origin) { return origin.op_type == "If" || origin.op_type == "Loop"; }

// Makes up answers. A condition is `truth` the first few times that a node asks, and then false.
class Guesser {
 public:
  Guesser(bool truth, std::optional<double> size) : truth_(truth), size_(size) {}

  bool has_guessed() const { return guesses_ > 0; }

  std::optional<onnx::Answers> answers_to(const onnx::Wiring& wiring) {
    onnx::Answers answers;
    for (const onnx::Reading& reading : wiring.readings) {
      const std::optional<double> guess = guess_for(reading);
      if (!guess || ++guesses_ > kMostGuesses) return std::nullopt;
      answers.push_back(Tensor::of(reading.dtype, reading.shape,
                                   std::vector<double>(element_count(reading.shape), *guess)));
    }
    return answers;
  }

 private:
  std::optional<double> guess_for(const onnx::Reading& reading) {
    if (reading.use == onnx::Reading::Use::extent) return 0;
    if (!steers(reading.origin)) return size_ && !reading.is_size() ? 1 : size_;
    if (reading.dtype != DType::boolean) return kIterations;
    const bool holds = truth_ || reading.origin.op_type == "Loop";
    return holds && ++asked_[reading.origin.name] <= kIterations ? 1 : 0;
  }

  bool truth_;
  std::optional<double> size_;
  int guesses_ = 0;
  std::map<std::string, int> asked_;
};

// Traces the model with true conditions and, if any was asked for, with false ones.
void explore(const onnx::Source& source, const InputShapes& shapes, std::optional<double> size,
             onnx::ImportMode mode, const SegmentVisitor& visit, const onnx::Padding* padding = nullptr) {
  for (const bool truth : {true, false}) {
    Guesser guesser(truth, size);
    Path path = padding != nullptr ? first_path(*padding) : first_path(shapes);
    try {
      onnx::trace_model(
          source, shapes,
          [&](onnx::ImportedSegment segment) {
            std::optional<onnx::Answers> answers = guesser.answers_to(segment.wiring);
            const Path here = path;
            if (answers) path = next_path(path, segment.wiring, *answers, padding);
            visit(here, segment);
            return answers;
          },
          mode, padding);
    } catch (const Error&) {
      if (!guesser.has_guessed()) throw;  // or else no real run need take this path
    }
    if (!guesser.has_guessed()) return;
  }
}

}  // namespace

void list_syncs(const onnx::Wiring& wiring, int next_step, std::vector<HostSync>& syncs) {
  const auto add = [&](const Origin& origin, const std::string& reason, bool is_for_a_chunk) {
    const auto is_same = [&](const HostSync& sync) {
      return sync.origin.name == origin.name && sync.reason == reason;
    };
    if (std::ranges::none_of(syncs, is_same)) syncs.push_back({origin, reason, next_step, is_for_a_chunk});
  };
  if (wiring.loop) add(*wiring.loop, "it runs a part at a time", true);
  for (const onnx::Reading& reading : wiring.readings)
    add(reading.origin, reading.what + " depends on data", false);
}

onnx::ImportMode import_mode_for(const EngineOptions& options, RecurrenceLimits of_back_end) {
  const Switches switches = switches_without(options.disabled);
  return {switches.index_checks, switches.recurrences ? of_back_end : RecurrenceLimits()};
}

Outline outline_of(const onnx::Source& source, const InputShapes& shapes, SegmentStore& store,
                   onnx::ImportMode mode, const onnx::Padding* padding) {
  Outline outline{.is_padded = padding != nullptr};
  std::set<Fingerprint> keys;
  explore(
      source, shapes, std::nullopt, mode,
      [&](const Path& path, onnx::ImportedSegment& segment) {
        list_syncs(segment.wiring, 0, outline.syncs);
        if (outline.segments.size() == kMostSegments) return;
        const ProgramKey key = store.add_path(path, segment);
        if (key && keys.insert(*key).second) outline.segments.emplace_back(*key, std::move(segment));
      },
      padding);
  return outline;
}

std::optional<Outline> padded_outline(const Outline& exact, const onnx::Source& source,
                                      const InputShapes& shapes, SegmentStore& store, onnx::ImportMode mode,
                                      const onnx::Padding& padding) {
  if (std::ranges::all_of(exact.syncs, steers, &HostSync::origin)) return std::nullopt;
  try {
    require_clear_way(source, shapes, padding, mode);
    return outline_of(source, shapes, store, mode, &padding);
  } catch (const onnx::NotPaddable&) {
    return std::nullopt;
  }
}

void require_clear_way(const onnx::Source& source, const InputShapes& capacities,
                       const onnx::Padding& padding, onnx::ImportMode mode) {
  explore_padded(source, capacities, padding, /*size=*/2, mode,
                 [](const Path&, const onnx::ImportedSegment&) {});
}

void explore_padded(const onnx::Source& source, const InputShapes& capacities, const onnx::Padding& padding,
                    int64_t size, onnx::ImportMode mode, const SegmentVisitor& visit) {
  explore(source, capacities, static_cast<double>(size), mode, visit, &padding);
}

std::vector<HostSync> likely_syncs(const onnx::Source& source, const InputShapes& shapes) {
  std::vector<HostSync> syncs;
  explore(source, shapes, 1, {}, [&](const Path& /*path*/, const onnx::ImportedSegment& segment) {
    list_syncs(segment.wiring, 0, syncs);
  });
  return syncs;
}

}  // namespace outpace
