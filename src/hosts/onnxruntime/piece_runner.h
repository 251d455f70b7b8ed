#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <vector>

#include "api/options.h"
#include "hosts/onnxruntime/ort.h"
#include "hosts/runner.h"

namespace outpace::provider {

// Runs one piece, for any number of threads. Only an import with real shapes can tell that Outpace lacks a
// mode of some operator. The piece then goes to a session of its own on onnxruntime's CPU provider.
class PieceRunner : public OrtNodeComputeInfo {
 public:
  // The model's inputs and outputs are among those of `fused`, by name.
  PieceRunner(const ModelFile& model, Ort::ConstNode fused, const outpace_options& options,
              const Ort::Logger& logger);
  ~PieceRunner();

  const outpace_engine* engine() const { return engine_.get(); }  // null if it could not be built

 private:
  struct Fallback;

  void run(const Ort::KernelContext& call);
  void run_engine(const Ort::KernelContext& call);
  void run_fallback(const Ort::KernelContext& call);
  void make_fallback(const onnx::Source& source);
  void stay_with_fallback(const Error& cause);

  std::optional<int> gpu_;
  Ort::Logger logger_;
  std::vector<size_t> inputs_, outputs_;  // the position in the fused node of each of the model's
  std::unique_ptr<outpace_engine> engine_;

  std::mutex mutex_;
  std::vector<hosts::ContextHandle> idle_contexts_;
  std::unique_ptr<Fallback> fallback_;
  std::atomic<bool> has_fallen_back_ = false;
};

}  // namespace outpace::provider
