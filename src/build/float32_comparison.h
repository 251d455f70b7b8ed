#pragma once

#include <future>
#include <map>
#include <string>
#include <vector>

#include "build/accuracy.h"
#include "build/probes.h"
#include "build/trials.h"

namespace outpace {

// How far the worst output is from float32.
struct Deviation {
  double excess = 0;  // the error as a multiple of its limit
  std::string text = "no output differs";

  bool passes() const { return excess <= 1; }
};

// Compares a model at an engine's precision with the same in float32, on the engine's device.
//
// Rounding may change a choice such as an ArgMax or the order of detections at any precision. So if a model
// differs and has chosen otherwise, it is judged by the numbers among which it chooses, and what follows must
// only be finite.
class Float32Comparison {
 public:
  Float32Comparison(const Engine& engine, std::vector<Sample> samples);

  const onnx::Source& source() const { return source_; }
  Precision precision() const { return *options_.precision; }

  Deviation of_engine(const std::shared_ptr<const Engine>& engine);
  Deviation with(const Promotions& more) const;  // of an untuned build

  // For each computed tensor of the main graph, in float32.
  std::map<std::string, double> largest_magnitudes() const;

 private:
  using LaterOutputs = std::shared_future<std::vector<NamedTensor>>;

  bool chooses_alike(const ValueNames& choices, const Promotions& more) const;
  std::vector<NamedTensor> run_with(const onnx::Source& source, const Promotions& more) const;
  LaterOutputs run_in_float32(const onnx::Source& source) const;
  Deviation deviation_of(const std::vector<NamedTensor>& outputs) const;

  onnx::Source source_;
  std::vector<Sample> samples_;
  EngineOptions options_;
  std::launch policy_;  // on a GPU, two builds overlap their waits for the compiler
  LaterOutputs expected_;
  OutputNoise noise_;  // measured once an output has missed its limit
  ValueNames chosen_;  // once the candidates are outputs of `source_`
};

}  // namespace outpace
