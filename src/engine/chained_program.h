#pragma once

#include <memory>
#include <vector>

#include "engine/engine.h"

// What an engine does for given inputs, which are in graph order and in the model's types. A model with cuts
// is run once to find out.
namespace outpace {

// For a model with cuts, the plan joins the steps of the segments and is for reports only: a step that runs
// several times is there once, with all its work. Its contexts take only inputs that lead the same way.
// The contexts take inputs_for_plan(). The engine must outlive the result.
std::shared_ptr<const Program> program_for_inputs(const Engine& engine, const std::vector<Tensor>& inputs);

// The unoptimized graph, with the same origins as that program's plan.
Graph graph_for_inputs(const Engine& engine, const std::vector<Tensor>& inputs);

// Counts a segment that runs `repeats` times into the summary of all.
void add_segment(const ProgramSummary& segment, int repeats, ProgramSummary& whole);

}  // namespace outpace
