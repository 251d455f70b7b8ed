#include "analysis/explain/layer_names.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <set>

namespace outpace::analysis {
namespace {

constexpr std::string_view kGeneratedPrefix = "__myl_", kGeneratedSuffix = "_myl", kEllipsis = "...";
constexpr size_t kNowhere = std::string_view::npos;

// Cuts a reformat's name down to that of the layer it serves.
bool strip_reformat(std::string_view& name) {
  if (name.starts_with("Reformatting CopyNode for ")) {
    const size_t to = name.find(" to ");
    name.remove_prefix(to == kNowhere ? name.find(" for ") : to + 4);
    return true;
  }
  for (const std::string_view mark :
       {" input reformatter ", " output reformatter ", " output to be reformatted "}) {
    if (const size_t at = name.rfind(mark); at != kNowhere) {
      name = name.substr(0, at);
      return true;
    }
  }
  if (!name.ends_with(" copy")) return false;
  name = name.substr(0, name.rfind(' '));
  return true;
}

// "__myl_TranReshSum_myl0_3" gives Tran, Resh and Sum.
std::vector<std::string> generated_operations(std::string_view name) {
  if (!name.starts_with(kGeneratedPrefix)) return {};
  name.remove_prefix(kGeneratedPrefix.size());
  name = name.substr(0, name.find('_'));
  std::vector<std::string> operations;
  for (const char letter : name) {
    if (operations.empty() || std::isupper(static_cast<unsigned char>(letter)) != 0)
      operations.emplace_back();
    operations.back() += letter;
  }
  return operations;
}

// Some releases keep three letters of an operation, and others four.
bool abbreviates(const std::string& operation, std::string_view op_type) {
  constexpr std::string_view kReduce = "Reduce";
  if (op_type.starts_with(kReduce)) op_type.remove_prefix(kReduce.size());
  return op_type.starts_with(operation) || operation.starts_with(op_type);
}

bool only_moves(const std::vector<std::string>& operations) {
  constexpr std::string_view kMoves[] = {"Transpose", "Move", "Reshape", "Cast"};
  return !operations.empty() && std::ranges::all_of(operations, [&](const std::string& operation) {
    return std::ranges::any_of(kMoves, [&](std::string_view move) { return abbreviates(operation, move); });
  });
}

class LayerMatcher {
 public:
  LayerMatcher(const onnx::Source& source, const std::vector<ModelNode>& nodes)
      : nodes_(nodes), claimed_(nodes.size()) {
    for (int node = 0; node < std::ssize(nodes); ++node) add_name(nodes[node].name, node);
    for (int node = 0; node < std::ssize(nodes); ++node) {
      std::string plain = nodes[node].name;
      std::ranges::replace(plain, '.', '_');
      add_name(plain, node);
    }
    for (const onnx::SourceNode& node : source.graph.nodes) {
      const auto known = by_name_.find(onnx::display_name(node));
      if (known == by_name_.end()) continue;
      for (const std::string& output : node.outputs) {
        add_name(output, known->second);
        add_name("node_of_" + output, known->second);
      }
    }
  }

  // Names come first, so that ranges and guesses take only the nodes that are left.
  std::vector<LayerMatch> match(const std::vector<std::string>& layers) {
    std::vector<LayerMatch> matches;
    for (std::string_view name : layers) {
      LayerMatch& match = matches.emplace_back(LayerMatch{.is_reformat = strip_reformat(name)});
      match.nodes = nodes_named_in(name);
      if (!match.is_reformat) claim(match.nodes);
    }
    for (size_t i = 0; i < layers.size(); ++i) {
      if (!matches[i].is_reformat) fill_range(layers[i], matches[i].nodes);
    }
    for (size_t i = 0; i < layers.size(); ++i) {
      if (matches[i].nodes.empty()) guess(generated_operations(layers[i]), matches, i);
    }
    return matches;
  }

 private:
  void add_name(const std::string& name, int node) {
    if (!name.empty()) by_name_.emplace(name, node);
    longest_name_ = std::max(longest_name_, name.size());
  }

  void claim(const std::vector<int>& nodes) {
    for (const int node : nodes) claimed_[node] = true;
  }

  static bool is_separator(char letter) { return std::string_view(" +|,()[]{}").find(letter) != kNowhere; }

  static bool starts_name(std::string_view text, size_t at) {
    const std::string_view before = text.substr(0, at);
    if (before.ends_with("Unnamed Layer* ")) return false;  // its number could be a tensor's name
    return at == 0 || is_separator(before.back()) || before.ends_with(kEllipsis);
  }

  static bool ends_name(std::string_view rest) {
    return rest.empty() || is_separator(rest[0]) || rest.starts_with(kEllipsis) ||
           rest.starts_with(kGeneratedSuffix);
  }

  // Names may hold separators themselves, so the longest that the model has wins.
  std::vector<int> nodes_named_in(std::string_view text) const {
    std::set<int> found;
    for (size_t start = 0; start < text.size(); ++start) {
      if (!starts_name(text, start)) continue;
      for (size_t end = std::min(text.size(), start + longest_name_); end > start; --end) {
        const auto known =
            ends_name(text.substr(end)) ? by_name_.find(text.substr(start, end - start)) : by_name_.end();
        if (known == by_name_.end()) continue;
        found.insert(known->second);
        start = end - 1;
        break;
      }
    }
    return {found.begin(), found.end()};
  }

  void fill_range(const std::string& name, std::vector<int>& nodes) {
    if (nodes.size() < 2 || (name.find(kEllipsis) == kNowhere && name.find(" -> ") == kNowhere)) return;
    for (int node = nodes.front(), last = nodes.back(); node < last; ++node) {
      if (!claimed_[node]) nodes.push_back(node);
    }
    std::ranges::sort(nodes);
    claim(nodes);
  }

  // Each operation takes the first free node of its type between the layers before and after.
  void guess(const std::vector<std::string>& operations, std::vector<LayerMatch>& matches, size_t layer) {
    const auto is_placed = [](const LayerMatch& match) { return !match.is_reformat && !match.nodes.empty(); };
    const auto before = std::find_if(matches.rend() - layer, matches.rend(), is_placed);
    const auto after = std::find_if(matches.begin() + layer, matches.end(), is_placed);
    const int first = before == matches.rend() ? 0 : before->nodes.front();
    const int last = after == matches.end() ? static_cast<int>(nodes_.size()) : after->nodes.back();
    LayerMatch& match = matches[layer];
    for (const std::string& operation : operations) {
      for (int node = first; node < last; ++node) {
        if (claimed_[node] || nodes_[node].role == Role::constant ||
            !abbreviates(operation, nodes_[node].op_type))
          continue;
        claimed_[node] = match.is_guess = true;
        match.nodes.push_back(node);
        break;
      }
    }
    std::ranges::sort(match.nodes);
    const auto is_view = [&](int node) { return nodes_[node].role == Role::view; };
    match.is_reformat |= only_moves(operations) && std::ranges::all_of(match.nodes, is_view);
  }

  const std::vector<ModelNode>& nodes_;
  std::vector<bool> claimed_;
  std::map<std::string, int, std::less<>> by_name_;
  size_t longest_name_ = 0;
};

}  // namespace

std::vector<LayerMatch> match_layers(const std::vector<std::string>& layers, const onnx::Source& source,
                                     const std::vector<ModelNode>& nodes) {
  return LayerMatcher(source, nodes).match(layers);
}

}  // namespace outpace::analysis
