#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/engine.h"

namespace outpace {

struct BuiltEngine {
  std::shared_ptr<const Engine> engine;
  std::string check;  // a sentence on what was compared and how close it is; empty if nothing was
  std::vector<std::string> notes = engine->notes();  // followed by those of the check
  double seconds = 0;
};

// The error allowed against outputs that a test folder expects: `given`, or what calibration was allowed.
std::optional<double> limit_against_data(const Engine& engine, std::optional<double> given);

// Whether tensor cores may take the step's float32 operands, and so round them, at any precision but fp32.
bool rounds_to_tf32(const Plan& plan, const Step& step);

// How every front end makes an engine. At tf32, fp16 and bf16 it compares the engine with float32 on
// `samples`, or else on generated inputs, and promotes the nodes that make it diverge. The notes
// name those, and say so if it could not be checked or still diverges. An engine file at its own precision is
// only loaded, a tf32 engine that rounds nothing is only built, and `options.check_precision` turns the check
// off. With `options.quantization`, a float model is calibrated on the samples instead.
BuiltEngine build_engine(ModelFile model, EngineOptions options, const std::vector<Sample>& samples = {});

// The same without quantizing, and without the plans of the ranges.
BuiltEngine build_and_check(ModelFile model, EngineOptions options, const std::vector<Sample>& samples);

// `options` with the shapes of `inputs` declared, unless it or an engine file already declares some.
// Fails if the inputs do not fit the model.
EngineOptions declaring_shapes_of(const std::vector<NamedTensor>& inputs, const ModelFile& model,
                                  EngineOptions options);

}  // namespace outpace
