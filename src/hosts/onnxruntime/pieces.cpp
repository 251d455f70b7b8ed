#include "hosts/onnxruntime/pieces.h"

#include <fmt/format.h>
#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "base/ranges.h"
#include "hosts/onnxruntime/context_nodes.h"
#include "hosts/onnxruntime/graph_reader.h"
#include "onnx/import/importer.h"

namespace outpace::provider {
namespace {

constexpr size_t kFewestLightNodes = 16;  // that repay an engine's call, by being fused
constexpr size_t kNamesInReport = 3;

struct Part {
  Ort::ConstNode node;
  std::string obstacle;
  int piece = 0;

  bool is_taken() const { return obstacle.empty(); }
};

std::string obstacle_in(Ort::ConstNode node, onnx::Source known) {
  if (!node.GetEpName().empty()) return "another provider has taken it";
  known.graph.nodes = {read_connections(node)};
  for (const std::string& name : known.graph.nodes[0].outputs) known.graph.outputs.push_back({.name = name});
  if (!onnx::unsupported_nodes(known).empty()) return "Outpace lacks the operator";
  for (const auto& values : {values_read_by(node), values_written_by(node)}) {
    for (const Ort::ConstValueInfo& value : values) {
      const onnx::ElementType type = read_value(value).type;
      if (type == onnx::ElementType::string || type == onnx::ElementType::complex64 ||
          type == onnx::ElementType::complex128)
        return "Outpace lacks the type " + onnx::name_of(type);
    }
  }
  for (const Ort::ConstOpAttr& attribute : node.GetAttributes()) {
    OrtOpAttrType type = ORT_OP_ATTR_UNDEFINED;
    if (!Ort::Status(Ort::GetApi().OpAttr_GetType(attribute, &type)).IsOK() || type == ORT_OP_ATTR_UNDEFINED)
      return "onnxruntime cannot pass on one of its attributes";
  }
  known.graph = {};
  for (const auto& [name, graph] : node.GetSubgraphs()) {
    for (const Ort::ConstNode& inner : graph.GetNodes()) {
      if (!obstacle_in(inner, known).empty()) return "a node in its subgraph stays";
    }
  }
  return "";
}

// A path that leaves a piece goes on to later ones only, so that a piece can run as one node. The parts are
// in an order in which they can run.
void number_pieces(std::vector<Part>& parts) {
  std::map<std::string, const Part*> writers;
  for (Part& part : parts) {
    part.piece = 0;
    for (const Ort::ConstValueInfo& value : values_read_by(part.node)) {
      const auto writer = writers.find(value.GetName());
      if (writer == writers.end()) continue;
      const bool leaves = writer->second->is_taken() && !part.is_taken();
      part.piece = std::max(part.piece, writer->second->piece + (leaves ? 1 : 0));
    }
    for (const Ort::ConstValueInfo& value : values_written_by(part.node)) writers[value.GetName()] = &part;
  }
}

// An engine takes and gives tensors of whole bytes. Returns whether any node had to be left.
bool leave_nodes_at_unfit_cuts(std::vector<Part>& parts) {
  const auto is_fit = [](Ort::ConstValueInfo value) {
    return value.IsConstantInitializer() || onnx::bits_of(read_value(value).type) >= 8;
  };
  std::set<Part*> unfit;
  std::map<std::string, Part*> writers;
  for (Part& part : parts) {
    for (const Ort::ConstValueInfo& value : values_read_by(part.node)) {
      if (is_fit(value)) continue;
      Part* writer = writers[value.GetName()];
      if (writer != nullptr && writer->is_taken() && part.is_taken() && writer->piece == part.piece) continue;
      unfit.insert({writer, &part});
    }
    for (const Ort::ConstValueInfo& value : values_written_by(part.node)) {
      writers[value.GetName()] = &part;
      if (value.IsGraphOutput() && !is_fit(value)) unfit.insert(&part);
    }
  }
  std::erase_if(unfit, [](const Part* part) { return part == nullptr || !part->is_taken(); });
  for (Part* part : unfit)
    part->obstacle = "it exchanges a sequence, an optional or a packed type with onnxruntime";
  return !unfit.empty();
}

bool gains(const std::vector<Part*>& piece) {
  return piece.size() >= kFewestLightNodes || std::ranges::any_of(piece, [](const Part* part) {
           const std::string op_type = part->node.GetOperatorType();
           return std::ranges::any_of(
               std::array{"Conv", "MatMul", "Gemm", "Einsum", "Attention", "LSTM", "GRU", "RNN", "Loop",
                          "Scan", "If"},
               [&](const char* heavy) { return op_type.find(heavy) != std::string::npos; });
         });
}

std::string report_on(const std::vector<Part>& parts, size_t pieces) {
  std::map<std::string, std::vector<std::string>> names;  // by obstacle
  size_t left = 0;
  for (const Part& part : parts) {
    if (part.is_taken() || is_our_context_node(part.node)) continue;
    const onnx::SourceNode node = read_connections(part.node);
    names[part.obstacle].push_back(fmt::format("{} '{}'", node.op_type, onnx::display_name(node)));
    ++left;
  }
  if (left == 0) return "";
  std::string report =
      fmt::format("Outpace runs {} of {} nodes, in {} piece{}. The others stay with onnxruntime.",
                  parts.size() - left, parts.size(), pieces, pieces == 1 ? "" : "s");
  for (auto& [obstacle, nodes] : names) {
    const size_t more = nodes.size() - std::min(nodes.size(), kNamesInReport);
    nodes.resize(nodes.size() - more);
    report += fmt::format(" {}{}: {}.", fmt::join(nodes, ", "),
                          more > 0 ? fmt::format(" and {} more", more) : "", obstacle);
  }
  return report;
}

}  // namespace

Division divide(Ort::ConstGraph graph, const std::shared_ptr<const onnx::CustomOperators>& operators) {
  const onnx::Source known{.operators = operators};
  std::vector<Part> parts;
  Division division;
  for (const Ort::ConstNode& node : graph.GetNodes()) {
    parts.push_back({node, obstacle_in(node, known)});
    if (is_our_context_node(node)) division.pieces.push_back({node});
  }
  const bool is_whole = std::ranges::all_of(parts, &Part::is_taken);
  // Subgraphs are offered first. One that we can run is left for the engine of the graph around it.
  if (is_whole && graph.GetParentNode() != nullptr) return {};

  do number_pieces(parts);
  while (leave_nodes_at_unfit_cuts(parts));
  std::map<int, std::vector<Part*>> pieces;
  for (Part& part : parts) {
    if (part.is_taken()) pieces[part.piece].push_back(&part);
  }
  for (const auto& [number, members] : pieces) {
    if (members.size() == parts.size() || gains(members)) {
      division.pieces.push_back(transformed(members, [](const Part* part) { return part->node; }));
    } else {
      for (Part* part : members) part->obstacle = "its piece is too small to gain";
    }
  }
  division.report = report_on(parts, division.pieces.size());
  return division;
}

}  // namespace outpace::provider
