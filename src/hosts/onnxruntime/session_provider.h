#pragma once

#include <string>

#include "api/options.h"
#include "hosts/onnxruntime/ort.h"

namespace outpace::provider {

// The provider of one session: it claims pieces of the graph, and builds an engine for each.
class SessionProvider : public OrtEp {
 public:
  SessionProvider(const DeviceChoice& device, const OrtSessionOptions* settings, const OrtLogger* logger);

 private:
  void claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* claims);
  void warn_of_unknown_inputs(Ort::ConstGraph graph);
  outpace_options options_for(const onnx::Source& piece) const;
  std::string engine_path(const std::string& model_path);
  void compile(Ort::ConstGraph graph, Ort::ConstNode fused, OrtNodeComputeInfo*& runner,
               OrtNode** context_node);

  outpace_options options_;
  Ort::Logger logger_;
  bool saves_contexts_ = false, embeds_contexts_ = false;
  std::string context_path_;
  int saved_engines_ = 0;
  std::string last_report_;
  bool has_seen_inputs_ = false;
};

}  // namespace outpace::provider
