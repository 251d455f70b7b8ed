#include "hosts/onnxruntime/session_provider.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "hosts/onnxruntime/context_nodes.h"
#include "hosts/onnxruntime/graph_reader.h"
#include "hosts/onnxruntime/piece_runner.h"
#include "hosts/onnxruntime/pieces.h"
#include "hosts/settings.h"

namespace outpace::provider {
namespace {

constexpr std::string_view kOptionPrefix = "ep.outpaceexecutionprovider.";

}  // namespace

SessionProvider::SessionProvider(const DeviceChoice& device, const OrtSessionOptions* settings,
                                 const OrtLogger* logger)
    : OrtEp{.ort_version_supported = ORT_API_VERSION}, logger_(logger) {
  options_.engine.device = device;
  OrtKeyValuePairs* entries = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(settings, &entries));
  for (const auto& [key, value] : Ort::KeyValuePairs(entries).GetKeyValuePairs()) {
    if (key == "ep.context_enable") saves_contexts_ = value == "1";
    if (key == "ep.context_embed_mode") embeds_contexts_ = value == "1";
    if (key == "ep.context_file_path") context_path_ = value;
    if (!key.starts_with(kOptionPrefix)) continue;
    const std::string name = key.substr(kOptionPrefix.size());
    if (name != "device_id")
      hosts::apply_setting(name, value, options_);  // onnxruntime has chosen by that one
  }

  GetName = [](const OrtEp*) noexcept { return kName; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* claims) noexcept {
    return guarded([&] { static_cast<SessionProvider*>(self)->claim(Ort::ConstGraph(graph), claims); });
  };
  Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused, size_t count,
               OrtNodeComputeInfo** runners, OrtNode** context_nodes) noexcept {
    return guarded([&] {
      for (size_t index = 0; index < count; ++index) {
        static_cast<SessionProvider*>(self)->compile(
            Ort::ConstGraph(graphs[index]), Ort::ConstNode(fused[index]), runners[index],
            context_nodes != nullptr ? &context_nodes[index] : nullptr);
      }
    });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** runners, size_t count) noexcept {
    for (size_t index = 0; index < count; ++index) delete static_cast<PieceRunner*>(runners[index]);
  };
}

void SessionProvider::claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* claims) {
  if (graph.GetParentNode() == nullptr && !std::exchange(has_seen_inputs_, true))
    warn_of_unknown_inputs(graph);
  const Division division = divide(graph, options_.engine.operators);
  const OrtNodeFusionOptions fusion = {ORT_API_VERSION, /*drop_constant_initializers=*/true};
  for (const std::vector<Ort::ConstNode>& piece : division.pieces) {
    const std::vector<const OrtNode*> nodes(piece.begin(), piece.end());
    Ort::ThrowOnError(
        Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(claims, nodes.data(), nodes.size(), &fusion));
  }
  // The same graph may be offered again.
  if (!division.report.empty() && division.report != std::exchange(last_report_, division.report))
    log(logger_, ORT_LOGGING_LEVEL_WARNING, division.report);
}

// An error here would only hand the whole model to the CPU provider.
void SessionProvider::warn_of_unknown_inputs(Ort::ConstGraph graph) {
  std::set<std::string> names = {""};
  for (const Ort::ConstValueInfo& input : graph.GetInputs()) names.insert(input.GetName());
  for (const ShapeRange& set : options_.shape_sets) {
    for (const auto& [name, shape] : set.lowest) {
      if (names.insert(name).second)
        log(logger_, ORT_LOGGING_LEVEL_WARNING,
            fmt::format("The option shapes names '{}', which is not an input.", name));
    }
  }
}

// The user's shapes are those of the model's inputs, of which a piece may have only some.
outpace_options SessionProvider::options_for(const onnx::Source& piece) const {
  outpace_options options = options_;
  std::erase_if(options.shape_sets, [&](const ShapeRange& set) {
    return std::ranges::any_of(piece.graph.inputs, [&](const onnx::ValueInfo& input) {
      const bool is_fixed = input.dims && std::ranges::all_of(*input.dims, &onnx::Dim::is_fixed);
      return !is_fixed && !set.lowest.contains(input.name) &&
             !(set.lowest.contains("") && piece.graph.inputs.size() == 1);
    });
  });
  const auto is_foreign = [&](const auto& shape) {
    return !shape.first.empty() &&
           std::ranges::count(piece.graph.inputs, shape.first, &onnx::ValueInfo::name) == 0;
  };
  for (ShapeRange& set : options.shape_sets) {
    std::erase_if(set.lowest, is_foreign);
    std::erase_if(set.highest, is_foreign);
  }
  return options;
}

// Beside the compiled model, which by default is NAME_ctx.onnx.
std::string SessionProvider::engine_path(const std::string& model_path) {
  if (embeds_contexts_) return "";
  std::filesystem::path path = context_path_.empty() ? model_path : context_path_;
  if (path.empty())
    fail(ErrorKind::bad_input, "a model from memory needs ep.context_file_path, or ep.context_embed_mode 1.");
  return fmt::format("{}_outpace_{}.engine", path.replace_extension().string(), saved_engines_++);
}

void SessionProvider::compile(Ort::ConstGraph graph, Ort::ConstNode fused, OrtNodeComputeInfo*& runner,
                              OrtNode** context_node) {
  const Ort::ConstNode first = graph.GetNodes().front();
  const std::string path = graph.GetModelPath();
  const ModelFile model = is_our_context_node(first)
                              ? read_context_node(first, path.empty() ? context_path_ : path)
                              : ModelFile{read_piece(graph, fused)};
  const outpace_options options = options_for(model.source);
  auto piece = std::make_unique<PieceRunner>(model, fused, options, logger_);
  if (saves_contexts_ && context_node != nullptr) {
    if (piece->engine() == nullptr)
      fail(ErrorKind::unsupported, "a piece that went back to onnxruntime cannot be saved.");
    *context_node = make_context_node(fused, *piece->engine(), engine_path(path)).release();
  }
  runner = piece.release();
}

}  // namespace outpace::provider
