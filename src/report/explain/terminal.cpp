// The text that explain and diff print.

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/ranges.h"
#include "base/spelling.h"
#include "report/reports.h"
#include "report/table.h"

namespace outpace {
namespace {

constexpr size_t kScreenColumns = 110, kNameBytes = 48, kKernelBytes = 22;
constexpr size_t kShownFindings = 4, kShownRows = 8, kShownInLine = 5, kShownNames = 2;

// Keeps the end, where names differ, and cuts between characters.
std::string tail_of(const std::string& text, size_t bytes) {
  if (text.size() <= bytes) return text;
  size_t start = text.size() - bytes + 2;
  while (start < text.size() && (text[start] & 0xc0) == 0x80) ++start;
  return ".." + text.substr(start);
}

// `text` after `label`, broken at spaces and indented to the label's width.
std::string paragraph(const std::string& label, const std::string& text) {
  const std::string safe = printable(text);
  const size_t width = kScreenColumns - label.size();
  std::string lines = label;
  std::string_view rest = safe;
  while (rest.size() > width) {
    const size_t space = rest.rfind(' ', width);
    if (space == std::string_view::npos) break;
    lines.append(rest.substr(0, space)).append("\n").append(label.size(), ' ');
    rest.remove_prefix(space + 1);
  }
  return lines.append(rest) + "\n";
}

std::string some_of(std::vector<std::string> parts, size_t shown, bool all) {
  const size_t count = parts.size();
  if (all || count <= shown) return joined(parts);
  parts.resize(shown);
  return fmt::format("{} and {} more", joined(parts), count - shown);
}

std::string rows_left(size_t count, size_t shown) {
  return count > shown ? fmt::format("  and {} more; --all prints them\n", count - shown) : "";
}

std::string findings_text(const Explanation& explanation, bool all) {
  const size_t shown =
      all ? explanation.findings.size() : std::min(explanation.findings.size(), kShownFindings);
  std::string text = shown == 0 ? "" : "\nFindings, by the time at stake\n";
  for (size_t i = 0; i < shown; ++i) {
    const Finding& finding = explanation.findings[i];
    const std::string label =
        fmt::format("  {:>7} ms {:3.0f}%  ", rounded(finding.ms), explanation.percent(finding.ms));
    const std::string indent(label.size(), ' ');
    const auto names = transformed(finding.nodes, [&](int node) { return explanation.nodes[node].name; });
    text += paragraph(label, finding.remedy.empty() ? finding.text : finding.text + " " + finding.remedy);
    if (!names.empty()) text += paragraph(indent, "At " + some_of(names, kShownNames, all));
  }
  return text + rows_left(explanation.findings.size(), shown);
}

std::string against_text(const SideBySide& against, bool all) {
  // On one screen, the modules that matter to either side.
  std::vector<ModuleTimes> modules = against.modules;
  const auto weight = [](const ModuleTimes& module) { return std::max(module.ms, module.framework_ms); };
  const size_t shown = all ? modules.size() : std::min(modules.size(), kShownRows);
  std::ranges::stable_sort(modules, std::greater(), weight);
  modules.resize(shown);
  std::ranges::stable_sort(modules, std::greater(),
                           [](const ModuleTimes& module) { return module.ms - module.framework_ms; });
  Table table("rrrl");
  table.add_row({"ours, ms", "theirs, ms", "speed-up", "module"});
  for (const auto& [module, ms, theirs, steps] : modules)
    table.add_row({rounded(ms), rounded(theirs),
                   ms > 0 && theirs > 0 ? fmt::format("{:.2f}x", theirs / ms) : "", module});
  if (against.unplaced_ms > 0)
    table.add_row({"", rounded(against.unplaced_ms), "", "(its own nodes, which match no module)"});
  return fmt::format("\nBeside {}\n", printable(against.framework)) + table.text() +
         rows_left(against.modules.size(), shown);
}

std::string remedies_text(const std::vector<TriedRemedy>& remedies) {
  std::string text = "\nRemedies, by the time that they saved in a call\n";
  if (remedies.empty()) return text + "  None applies.\n";
  for (const TriedRemedy& remedy : remedies) {
    if (!remedy.helps) {
      const std::string outcome = !remedy.problem.empty()
                                      ? "It could not be tried: " + remedy.problem
                                      : fmt::format("A call took {} ms against {}.", rounded(remedy.after_ms),
                                                    rounded(remedy.before_ms));
      text += paragraph(fmt::format("  {:>15}  ", remedy.problem.empty() ? "no clear gain" : "failed"),
                        remedy.change + ". " + outcome);
      continue;
    }
    const std::string label = fmt::format("  {:>7} ms {:3.0f}%  ", rounded(remedy.gain_ms()),
                                          100 * remedy.gain_ms() / remedy.before_ms);
    text += paragraph(
        label, fmt::format("{}. A call takes {} ms instead of {}, and the outputs change by {:.1e}.",
                           remedy.change, rounded(remedy.after_ms), rounded(remedy.before_ms), remedy.error));
    text += std::string(label.size(), ' ') + printable(remedy.command) + "\n";
  }
  return text;
}

std::string limit_text(const TimedStep& step) {
  if (step.kind == "unmapped" || (step.kind == "layer" && step.bytes == 0)) return "unknown";
  if (step.limit_ms <= 0) return "avoidable";
  return fmt::format("{:.1f}x {}", step.ms / step.limit_ms, name_of(step.bound));
}

std::string slowest_steps_text(const Explanation& explanation, bool all) {
  const bool own = explanation.benchmark.has_value();
  std::vector<TimedStep> steps = explanation.steps;
  std::ranges::stable_sort(steps, std::greater(),
                           [&](const TimedStep& step) { return own ? step.ms : step.excess_ms(); });
  const size_t shown = all ? steps.size() : std::min(steps.size(), kShownRows);
  const auto cut = [&](const std::string& text, size_t bytes) { return all ? text : tail_of(text, bytes); };
  Table table("rrllll");
  table.add_row(
      {"ms", "share", "to limit", own ? "type" : "op", own ? "node" : "layer", own ? "kernel" : ""});
  for (size_t i = 0; i < shown; ++i) {
    const TimedStep& step = steps[i];
    const std::string fused = step.nodes.size() > 1 ? fmt::format(" +{}", step.nodes.size() - 1) : "";
    table.add_row({rounded(step.ms), fmt::format("{:.1f}%", explanation.percent(step.ms)), limit_text(step),
                   own ? step.precision : step.op,
                   own ? cut(step.name, kNameBytes) + fused : cut(step.kernel, kNameBytes + kKernelBytes / 2),
                   own ? step.kernel.substr(0, all ? std::string::npos : kKernelBytes) : ""});
  }
  return (own ? "\nSlowest steps\n" : "\nLayers, by the time beyond what their work warrants\n") +
         table.text() + rows_left(steps.size(), shown);
}

std::string shares_text(const Explanation& explanation, const std::vector<Rollup>& rollups, bool all) {
  const auto share_of = [&](const Rollup& rollup) {
    return fmt::format("{} {:.0f}%", rollup.name, explanation.percent(rollup.ms));
  };
  return some_of(transformed(rollups, share_of), kShownInLine, all);
}

std::string optimizer_text(const Explanation& explanation, bool all) {
  const auto nodes = std::ranges::count_if(explanation.nodes,
                                           [](const ModelNode& node) { return node.role != Role::constant; });
  std::string text =
      fmt::format("{} became {}.", counted(nodes, "node"), counted(explanation.steps.size(), "step"));
  if (const auto& unoptimized = explanation.unoptimized) {
    text += fmt::format(" Unoptimized and untuned, a run takes {} ms in {}.", rounded(unoptimized->ms),
                        counted(unoptimized->steps, "step"));
  }
  std::vector<std::string> rewrites;
  for (const auto& [rule, count] : explanation.rewrites)
    rewrites.push_back(fmt::format("{} x{}", rule, count));
  return rewrites.empty() ? text
                          : fmt::format("{} Rewrites: {}.", text, some_of(rewrites, kShownNames + 1, all));
}

std::string syncs_text(const Explanation& explanation, bool all) {
  std::vector<std::string> parts;
  for (const HostSync& sync : explanation.benchmark->syncs)
    parts.push_back(fmt::format("{} ({}: {})", sync.origin.name, sync.origin.op_type, sync.reason));
  return some_of(parts, kShownInLine, all);
}

std::string unmapped_text(const Explanation& explanation, bool all) {
  double ms = 0;
  std::vector<std::string> names;
  for (const int layer : explanation.unmapped) {
    ms += explanation.steps[layer].ms;
    names.push_back(explanation.steps[layer].kernel);
  }
  return fmt::format("{}, {} ms: {}", counted(names.size(), "layer"), rounded(ms),
                     some_of(names, kShownInLine, all));
}

std::string function_text(const Comparison& comparison, bool all) {
  if (!comparison.interface_problem.empty()) return paragraph("Outputs  ", comparison.interface_problem);
  std::vector<OutputCheck> checks = comparison.outputs;
  std::ranges::stable_sort(checks, {}, &OutputCheck::passed);
  const auto parts = transformed(checks, [](const OutputCheck& check) {
    return check.passed() ? fmt::format("{} agrees to {:.1e}", check.name, check.relative_l2_error)
                          : fmt::format("{} differs ({})", check.name, check.problem);
  });
  return paragraph("Outputs  ", some_of(parts, kShownInLine, all));
}

std::string weights_text(const std::vector<ChangedWeight>& weights, bool all) {
  if (weights.empty()) return "";
  const size_t shown = all ? weights.size() : std::min(weights.size(), kShownRows);
  Table table("rll");
  table.add_row({"relative change", "weight", "read by"});
  for (size_t i = 0; i < shown; ++i) {
    const double change = weights[i].relative_l2;
    table.add_row({std::isfinite(change) ? fmt::format("{:.1e}", change) : "shape or range", weights[i].name,
                   some_of(weights[i].readers, 1, all)});
  }
  return "\nChanged weights\n" + table.text() + rows_left(weights.size(), shown);
}

std::string changes_text(const Comparison& comparison, bool all) {
  const std::vector<StepChange>& changes = comparison.changes;
  if (changes.empty()) return "";
  const size_t shown = all ? changes.size() : std::min(changes.size(), kShownRows);
  const auto side = [](double ms, int steps) {
    return steps == 0 ? "-" : fmt::format("{} in {}", rounded(ms), steps);
  };
  const auto gain = [](double ms) { return (ms > 0 ? "+" : "") + rounded(ms); };
  Table table("rrrlll");
  table.add_row({"B - A, ms", "A, ms in steps", "B, ms in steps", "op", "module", "node"});
  double changed_ms = 0;
  for (size_t i = 0; i < changes.size(); ++i) {
    const StepChange& change = changes[i];
    changed_ms += change.b_ms - change.a_ms;
    if (i >= shown) continue;
    table.add_row({gain(change.b_ms - change.a_ms), side(change.a_ms, change.a_steps),
                   side(change.b_ms, change.b_steps), change.op, change.module,
                   change.node.substr(change.node.rfind('/') + 1)});
  }
  return fmt::format("\nSteps that changed account for {} ms, and the others for {} ms\n", gain(changed_ms),
                     gain(comparison.times.b_ms - comparison.times.a_ms - changed_ms)) +
         table.text() + rows_left(changes.size(), shown);
}

}  // namespace

std::string text_report(const Explanation& explanation, bool all) {
  const std::vector<TimedStep>& steps = explanation.steps;
  const bool is_generated = explanation.benchmark && explanation.benchmark->has_generated_inputs;
  std::string text =
      paragraph("", fmt::format("{} on {}, {}{}", explanation.model, explanation.device,
                                explanation.precision, is_generated ? ", with generated inputs" : ""));
  text += paragraph("", explanation.verdict()) + findings_text(explanation, all);
  if (explanation.remedies) text += remedies_text(*explanation.remedies);
  if (explanation.against) text += against_text(*explanation.against, all);
  text += slowest_steps_text(explanation, all);
  text += "\n" + paragraph("By module  ",
                           shares_text(explanation, time_by_module(steps, telling_depth(steps)), all));
  text += paragraph("By op      ", shares_text(explanation, time_by_op(steps), all));
  if (!explanation.unmapped.empty()) text += paragraph("Not mapped ", unmapped_text(explanation, all));
  if (!explanation.benchmark) return text;
  if (!explanation.benchmark->syncs.empty()) text += paragraph("Cuts       ", syncs_text(explanation, all));
  text += paragraph("Optimizer  ", optimizer_text(explanation, all));
  return text + paragraph("Timing     ", fmt::format("Steps take {} ms one after another, scaled here to the "
                                                     "run. With copies, a run takes {} ms.",
                                                     rounded(explanation.serial_ms),
                                                     rounded(explanation.benchmark->latency.median)));
}

std::string text_report(const Comparison& comparison, bool all) {
  const auto describe = [](const ComparedModel& model) {
    return fmt::format("{} on {}, {}, {}", model.name, model.device, model.precision,
                       counted(model.steps.size(), "step"));
  };
  const PairedTimes& times = comparison.times;
  return paragraph("", comparison.verdict()) + "\n" + paragraph("A        ", describe(comparison.a)) +
         paragraph("B        ", describe(comparison.b)) + function_text(comparison, all) +
         paragraph(
             "Time     ",
             fmt::format(
                 "B / A is {:.3f}, and from {:.3f} to {:.3f} with 95% confidence, over {} alternating rounds",
                 times.ratio, times.low, times.high, times.rounds)) +
         weights_text(comparison.weights, all) + changes_text(comparison, all);
}

}  // namespace outpace
