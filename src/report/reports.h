#pragma once

#include <string>
#include <vector>

#include "measure/benchmark.h"
#include "report/diff/comparison.h"
#include "report/explain/explanation.h"
#include "verify/verification.h"

// The forms in which the commands give their results. See docs/cli.md and docs/explain.md.
namespace outpace {

// For a terminal. Notes and errors are left for the caller to print.
std::string text_report(const Verification& verification);
std::string text_report(const Benchmark& benchmark);
std::string text_report(const BuiltEngine& built);
std::string text_report(const std::vector<Component>& components);

// One screen, unless `all`.
std::string text_report(const Explanation& explanation, bool all);
std::string text_report(const Comparison& comparison, bool all);

// For programs. Fields are added over time, and never renamed or removed.
std::string json_report(const std::vector<Verification>& verifications);
std::string json_report(const Benchmark& benchmark);
std::string json_report(const Explanation& explanation);
std::string json_report(const Comparison& comparison);

std::string trace_report(const Explanation& explanation);  // in Chrome's trace event format

// A page that shows the JSON of an Explanation or a Comparison, and loads nothing.
std::string html_page(const std::string& json);

// Any bytes as a JSON string, with its quotes.
std::string json_quoted(const std::string& text);

}  // namespace outpace
