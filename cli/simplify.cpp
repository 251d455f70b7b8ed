#include <algorithm>
#include <charconv>

#include "base/failure.h"
#include "base/ranges.h"
#include "base/spelling.h"
#include "common_arguments.h"
#include "console.h"
#include "destinations.h"
#include "onnx/format/writer.h"
#include "plugin/registry.h"
#include "report/simplification.h"
#include "report/table.h"

namespace outpace::cli {
namespace {

std::set<std::string> disabled_rewrites(const std::vector<std::string>& lists) {
  const std::vector<std::string> known = onnx::simplification_names();
  std::set<std::string> names = split_at_commas(lists);
  for (const std::string& name : names) {
    if (std::ranges::count(known, name) > 0) continue;
    fail(ErrorKind::bad_input, "unknown rewrite '{}'. {}", name, suggest_among(name, known));
  }
  return names;
}

void check_tensor_names(const std::vector<std::string>& names, const onnx::SourceGraph& graph) {
  std::vector<std::string> known = transformed(graph.inputs, &onnx::ValueInfo::name);
  for (const onnx::SourceNode& node : graph.nodes)
    known.insert(known.end(), node.outputs.begin(), node.outputs.end());
  for (const std::string& name : names) {
    if (!name.empty() && std::ranges::count(known, name) > 0) continue;
    fail(ErrorKind::bad_input, "the model has no tensor named '{}'. {}Name an input or a node's output.",
         name, guess_among(name, known));
  }
}

onnx::Source pinned(const onnx::Source& source, const std::vector<InputShapes>& sets) {
  if (sets.size() > 1) fail(ErrorKind::bad_input, "an input can be pinned to one shape only. Give it once.");
  return sets.empty() ? source : onnx::pin_shapes(source, Signature(source).checked(sets.front()));
}

// Names may end in a colon and a number themselves, so an output's whole name wins.
onnx::Source with_argmax(const onnx::Source& source, const std::string& argument) {
  const size_t colon = argument.rfind(':');
  const char* end = argument.data() + argument.size();
  int64_t axis = 1;
  const bool has_axis = std::ranges::count(source.graph.outputs, argument, &onnx::ValueInfo::name) == 0 &&
                        colon < argument.size() - 1 &&
                        std::from_chars(&argument[colon + 1], end, axis).ptr == end;
  return onnx::append_argmax(source, has_axis ? argument.substr(0, colon) : argument, axis);
}

bool matches(const onnx::Source& original, const onnx::Source& simplified,
             const std::vector<std::string>& shapes, std::optional<double> tolerance) {
  show_progress("checking", 0, 1);
  const Verification check = check_simplified(original, simplified, parse_shape_sets(shapes), tolerance);
  print_notes(check.notes);
  for (const DataSetCheck& data_set : check.data_sets) {
    double largest = 0;
    for (const OutputCheck& output : data_set.outputs) {
      largest = std::max(largest, output.relative_l2_error);
      if (output.passed()) continue;
      report_error(as_error(
          Error{ErrorKind::internal,
                fmt::format("nothing was written, because output '{}' differs from the original's at {}: {}. "
                            "Find the rewrite with --disable, or allow it with --tolerance.",
                            output.name, data_set.name, output.problem)}));
      return false;
    }
    print(fmt::format("Matches the original at {}, with a relative L2 error of {:.1e}\n", data_set.name,
                      largest));
  }
  return true;
}

}  // namespace

ExitStatus simplify_command(const Parser& parse) {
  std::string path, output;
  std::vector<std::string> shapes, from, to, argmaxes, disabled_names, check_shapes, plugins;
  std::optional<double> tolerance;
  bool freezes = false, no_check = false;
  parse(
      {{model_argument(path),
        {"-o,--output", "FILE", "The ONNX file to write", &output, true},
        {"--shape", "NAME:1x3x224x224", "Pin the shape of an input with dynamic axes; repeatable", &shapes},
        {"--from", "TENSOR", "Make this tensor an input and drop what computes it; repeatable", &from},
        {"--to", "TENSOR", "Make these tensors the only outputs; repeatable", &to},
        {"--argmax", "OUTPUT[:AXIS]", "Replace an output by its ArgMax along AXIS, by default 1", &argmaxes},
        {"--freeze-initializers", "", "Turn inputs that have an initializer into constants", &freezes},
        {"--disable", "NAME[,NAME]", "Switch rewrites off; an unknown name lists them all", &disabled_names},
        {"--check-shape", "NAME:1x3x224x224", "A shape to check a dynamic model at; repeatable",
         &check_shapes},
        {"--tolerance", "ERROR", "The relative L2 error that the check allows; by default 1e-4", &tolerance},
        plugin_argument(plugins),
        {"--no-check", "", "Do not compare the result with the original", &no_check}},
       {},
       {"outpace simplify exported.onnx -o simple.onnx",
        "outpace simplify deeplab.onnx -o labels.onnx --shape image:1x3x512x1024 --argmax logits",
        "outpace simplify detector.onnx -o backbone.onnx --to /layer4/Relu_output_0"}});

  const std::set<std::string> disabled = disabled_rewrites(disabled_names);
  if (output.empty()) fail(ErrorKind::bad_input, "the result's name is empty. Give one with -o.");
  Destinations destinations({output});
  onnx::Source original = read_model_file(path).source;
  original.operators = plugin::load_plugins(plugins);
  // In place, a model of over 2 GB also replaces the weights that it keeps where write_model does.
  if (destinations.allow_in_place(path, output)) destinations.allow_replacing(output + ".data");
  note_data_sets(path);
  destinations.check();
  if (freezes) original = onnx::freeze_initializers(std::move(original));
  check_tensor_names(from, original.graph);
  check_tensor_names(to, original.graph);
  const onnx::Source wanted = onnx::cut_model(pinned(original, parse_shape_sets(shapes)), from, to);
  show_progress("simplifying", 0, 1);
  onnx::Simplified result = onnx::simplify_model(wanted, disabled);
  // The scores are checked, since rounding may swap the positions of two that nearly tie.
  const onnx::Source with_scores = result.source;
  for (const std::string& argmax : argmaxes) result.source = with_argmax(result.source, argmax);
  print(describe_simplification(original, result));
  if (const size_t kept =
          result.source.graph.inputs.size() - onnx::freeze_initializers(result.source).graph.inputs.size()) {
    print_notes(
        {fmt::format("a caller may replace the initializers of {}, so nothing was folded into them. "
                     "Give --freeze-initializers to make them constants.",
                     counted(kept, "input"))});
  }
  if (!no_check && !matches(wanted, with_scores, check_shapes, tolerance)) return ExitStatus::check_failed;
  onnx::write_model(result.source, output);
  print(fmt::format("Wrote {}\n", printable(output)));
  return ExitStatus::done;
}

}  // namespace outpace::cli
