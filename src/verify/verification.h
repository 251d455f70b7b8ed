#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "build/accuracy.h"
#include "verify/diagnosis.h"

namespace outpace {

struct DataSetCheck {
  std::string name;
  std::string expected_from;  // what computed the expected outputs, unless files held them
  std::vector<OutputCheck> outputs;
  std::vector<TensorCheck> tensors;  // against onnxruntime; they do not decide whether it passes
};

struct Verification {
  std::string model, device, precision;
  std::vector<std::string> notes;
  std::vector<DataSetCheck> data_sets;
  std::optional<Error> error;          // what stopped it
  std::optional<Diagnosis> diagnosis;  // of the first data set that failed

  bool passed() const;
};

struct VerifyOptions {
  std::optional<double> tolerance;
  bool diagnoses = false;  // a failure is followed by a search for its cause
  Oracle oracle = Oracle::unoptimized;
};

// Compares each declared set of shapes with the oracle, on generated inputs, unless there
// are `samples`.
Verification verify_engine(const std::string& name, const BuiltEngine& built, const VerifyOptions& verifying,
                           std::vector<Sample> samples = {});

// Runs all data sets of a test folder through one engine, or else does as verify_engine does for a model.
// The first few of the options' samples take the place of both. A failure is returned, not thrown.
Verification verify_path(const std::string& path, const EngineOptions& options,
                         const VerifyOptions& verifying);

}  // namespace outpace
