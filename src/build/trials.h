#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "build/built_engine.h"

// Experiments on variants of an engine.
namespace outpace {

// The engine's options for a quick build that will run only `samples`.
EngineOptions trial_options(const Engine& engine, const std::vector<Sample>& samples);

// The outputs for each sample in turn.
std::vector<NamedTensor> run_samples(const std::shared_ptr<const Engine>& engine,
                                     const std::vector<Sample>& samples);
std::vector<NamedTensor> run_trial(const onnx::Source& source, const EngineOptions& options,
                                   const std::vector<Sample>& samples);

// Delta debugging: `count` remedies suffice together, and this finds the positions of a few that still do. It
// calls `suffice` at most `most_trials` times, about twice for each halving and needed remedy, and tries to
// drop the larger runs of them first.
std::vector<int> fewest_that_suffice(int count, int most_trials,
                                     const std::function<bool(const std::vector<int>&)>& suffice);

}  // namespace outpace
