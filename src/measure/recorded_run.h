#pragma once

#include "engine/engine.h"

namespace outpace {

// What an engine does for given inputs: the segments that they lead through, as reports show them.
class RecordedRun {
 public:
  struct Part {
    std::shared_ptr<const Program> program;
    int repeats = 0;
    std::vector<Tensor> inputs;  // of its first run
  };

  // The inputs are in graph order and in the model's types. A model of several segments is run once to find
  // them. The engine must outlive the recording, and the recording its timers.
  RecordedRun(const Engine& engine, std::vector<Tensor> inputs);

  // The steps of all segments. One that runs several times is there once, with all its work.
  const Plan& plan() const { return plan_; }
  const ProgramSummary& summary() const { return summary_; }
  const std::vector<HostSync>& syncs() const { return syncs_; }
  int64_t segment_runs() const;           // with their repeats
  std::vector<int> step_repeats() const;  // how often each step of the plan runs
  // The unoptimized graph, with the same origins as the plan.
  Graph graph() const;

  // As Program::make_timer, on the recorded inputs.
  std::unique_ptr<Timer> make_timer(std::vector<Tensor> outputs) const;

 private:
  void record_segments();

  const Engine& engine_;
  std::vector<Tensor> inputs_;
  InputShapes shapes_;
  std::vector<Part> parts_;  // in the order of their first runs
  std::vector<HostSync> syncs_;
  std::vector<onnx::Answers> answers_;
  Plan plan_;
  ProgramSummary summary_;
};

// Counts a segment that runs `repeats` times into the summary of all.
void add_segment(const ProgramSummary& segment, int repeats, ProgramSummary& whole);

}  // namespace outpace
