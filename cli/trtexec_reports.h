#pragma once

#include <string>
#include <vector>

#include "trtexec_timing.h"

// Text and JSON in trtexec's layout. A layer is a step of the plan.
namespace outpace::cli::trtexec {

using Lines = std::vector<std::string>;

Lines trace_lines(const Trace& trace, int queries_per_line);
Lines summary_lines(const Trace& trace, const std::vector<double>& percentiles);
Lines warning_lines(const Trace& trace);
Lines profile_lines(const Plan& plan, const LayerProfile& profile);
Lines layer_lines(const RecordedRun& run);
Lines output_lines(const Plan& plan, const std::vector<Tensor>& outputs);

std::string times_json(const Trace& trace);
std::string profile_json(const Plan& plan, const LayerProfile& profile);
std::string layers_json(const RecordedRun& run);
std::string outputs_json(const Plan& plan, const std::vector<Tensor>& outputs);

}  // namespace outpace::cli::trtexec
