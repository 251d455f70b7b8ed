#pragma once

#include <string>

#include "report/diff/comparison.h"
#include "report/explain/explanation.h"

// The forms in which explain and diff give their results. See docs/explain.md.
namespace outpace {

// One screen, unless `all`.
std::string text_report(const Explanation& explanation, bool all);
std::string text_report(const Comparison& comparison, bool all);

std::string json_report(const Explanation& explanation);
std::string json_report(const Comparison& comparison);

std::string trace_report(const Explanation& explanation);  // in Chrome's trace event format

// A page that shows either JSON report and loads nothing.
std::string html_page(const std::string& json);

}  // namespace outpace
