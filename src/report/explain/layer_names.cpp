#include "report/explain/layer_names.h"

#include <algorithm>
#include <cctype>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <utility>

namespace outpace {
namespace {

constexpr std::string_view kEllipsis = "...", kUnnamed = "(Unnamed Layer* ", kDigits = "0123456789";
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
  for (const std::string_view prefix : {"copied_squeeze_after_", "squeeze_after_", "unsqueeze_node_after_",
                                        "reshape_before_", "reshape_after_"}) {
    if (!name.starts_with(prefix) || name.find(" + ") != kNowhere) continue;
    name.remove_prefix(prefix.size());
    return true;
  }
  for (const std::string_view suffix : {" copy", " copy finish", " finish"}) {
    if (!name.ends_with(suffix)) continue;
    name.remove_suffix(suffix.size());
    return true;
  }
  return false;
}

bool skip_numbered(std::string_view& text, std::string_view mark) {
  const size_t end = std::min(text.find_first_not_of(kDigits, mark.size()), text.size());
  if (!text.starts_with(mark) || end == mark.size()) return false;
  text.remove_prefix(end);
  return true;
}

// The length of what TensorRT wrote itself at the start, whose words and numbers could pass for names:
// "(Unnamed Layer* 9) [Shuffle]", "[Constant]" after a name, or extents such as "(32, 32, 3)".
size_t own_text_length(std::string_view text) {
  if (text.starts_with(kUnnamed) || text.starts_with("[Constant]"))
    return std::min(text.find(']'), text.size());
  const size_t end = text.find_first_not_of("0123456789, ", 2);
  return text.starts_with(" (") && end != kNowhere && text[end] == ')' ? end : 0;
}

bool is_separator(char letter) { return std::string_view(" +|,()[]{}").find(letter) != kNowhere; }

bool starts_name(std::string_view before) {
  return before.empty() || is_separator(before.back()) || before.ends_with(kEllipsis);
}

// Each part of a Split is a layer with a number of its own.
bool ends_name(std::string_view rest, const ModelNode& node) {
  if (!skip_numbered(rest, "_clone_") && !skip_numbered(rest, "_U") && node.op_type == "Split")
    skip_numbered(rest, "_");
  return rest.empty() || is_separator(rest[0]) || rest.starts_with(kEllipsis) || rest.starts_with("_myl");
}

// TensorRT's compiler names a kernel after its operations and not its nodes, as in
// "__myl_TranReshSum_myl0_3". What follows matches those operations to operators.
using Words = std::vector<std::string>;
using OpTypeTest = std::function<bool(std::string_view op_type)>;

struct Spelling {
  std::string_view operations;
  std::vector<std::string_view> op_types;
};

// What does not simply abbreviate an operator's name. The longest come first.
const std::vector<Spelling>& spellings() {
  static const std::vector<Spelling> table = {
      {"MeanSubMulMeanAddSqrtDivMul", {"LayerNormalization", "InstanceNormalization", "GroupNormalization"}},
      {"MaxrSubExpSumDiv", {"Softmax"}},
      {"MaxrSubExpSum", {"Softmax"}},  // whose division is in the next kernel
      {"NegExpAddDiv", {"Sigmoid"}},
      {"MulSum", {"ReduceSum", "MatMul", "Gemm"}},
      {"Corr", {"Conv"}},
      {"Fc", {"MatMul", "Gemm"}},
      {"Maxr", {"ReduceMax"}},
      {"Minr", {"ReduceMin"}},
      {"Mean", {"ReduceMean", "GlobalAveragePool"}},
      {"Sum", {"ReduceSum"}},
      {"Gtr", {"Greater"}},
      {"Lt", {"Less"}},
      {"Eql", {"Equal"}},
      {"Sele", {"Where"}},
      {"Repl", {"Expand", "Tile"}},
      {"Iota", {"Range"}},
      {"Silu", {"Sigmoid"}},
      {"Slic", {"Slice", "Split"}},
      {"Gnor", {"GroupNormalization"}},
      {"Inor", {"InstanceNormalization"}},
      {"Topk", {"TopK"}},
      {"Isna", {"IsNaN"}}};
  return table;
}

Words words_of(std::string_view text) {
  Words words;
  for (const char letter : text) {
    if (words.empty() || std::isupper(static_cast<unsigned char>(letter)) != 0) words.emplace_back();
    words.back() += letter;
  }
  return words;
}

Words operations_of(std::string_view kernel) {
  constexpr std::string_view kPrefix = "__myl_";
  if (kernel.starts_with("_gemm_mha") || kernel.starts_with("_gemv_mha")) return {"Fc", "Softmax", "Fc"};
  if (!kernel.starts_with(kPrefix)) return {};
  kernel.remove_prefix(kPrefix.size());
  return words_of(kernel.substr(0, kernel.find('_')));
}

// Some releases keep three letters of an operation, and others four.
bool abbreviates(std::string_view operation, std::string_view word) {
  constexpr size_t kFewestLetters = 3;
  return operation == word || (operation.size() >= kFewestLetters && word.starts_with(operation));
}

// Those that an abbreviation would find by chance, as Con finds Conv, Max MaxPool and Exp Expand.
bool is_false_friend(std::string_view op_type) {
  return op_type.starts_with("Conv") || op_type.starts_with("MaxPool") || op_type == "Expand";
}

// How many of the operations were taken for one node.
size_t take_spelled(std::span<const std::string> operations,
                    const std::function<bool(const OpTypeTest&)>& take) {
  for (const Spelling& spelling : spellings()) {
    const Words words = words_of(spelling.operations);
    const auto fits = [&](std::string_view type) { return std::ranges::count(spelling.op_types, type) > 0; };
    if (words.size() <= operations.size() &&
        std::ranges::equal(operations.first(words.size()), words, abbreviates) && take(fits)) {
      return words.size();
    }
  }
  return 0;
}

// Asks `take` for a node for each operation of such a kernel, and it says whether it had one. A run of
// operations that spells a larger operator is first offered as that.
void take_generated_operations(std::string_view kernel, const std::function<bool(const OpTypeTest&)>& take) {
  const Words operations = operations_of(kernel);
  for (size_t at = 0; at < operations.size();) {
    const size_t taken = take_spelled(std::span(operations).subspan(at), take);
    if (taken == 0)
      take(
          [&](std::string_view type) { return abbreviates(operations[at], type) && !is_false_friend(type); });
    at += std::max<size_t>(taken, 1);
  }
}

// Whether it is such a kernel, and only moves or converts elements.
bool only_moves(std::string_view kernel) {
  constexpr std::string_view kMoves[] = {"Transpose", "Move", "Reshape", "Cast"};
  const Words operations = operations_of(kernel);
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
      if (node.op_type == "Concat") {
        for (const std::string& input : node.inputs) concat_copies_.emplace(input + " copy", known->second);
      }
      for (const std::string& output : node.outputs) {
        add_name(output, known->second);
        add_name("node_of_" + output, known->second);
      }
    }
  }

  // Names come first, so that ranges and guesses take only the nodes that are left.
  std::vector<LayerMatch> match(const std::vector<std::string>& layers) {
    std::vector<std::string_view> names(layers.begin(), layers.end());
    for (std::string_view& name : names) {
      if (const auto copy = concat_copies_.find(name); copy != concat_copies_.end()) {
        matches_.push_back({{copy->second}, /*is_reformat=*/true});
        if (concat_copies_.count(name) > 1) concat_copies_.erase(copy);
        continue;
      }
      bool is_reformat = false;
      while (!by_name_.contains(name) && strip_reformat(name)) is_reformat = true;
      matches_.push_back({nodes_named_in(name), is_reformat});
      if (!is_reformat) claim(matches_.back().nodes);
    }
    std::map<std::string_view, size_t> computing;
    for (size_t layer = 0; layer < names.size(); ++layer) {
      if (matches_[layer].is_reformat) continue;
      computing.emplace(names[layer], layer);
      fill_range(names[layer], matches_[layer].nodes);
    }
    for (size_t layer = 0; layer < names.size(); ++layer) {
      if (matches_[layer].is_reformat) continue;
      extend_open_range(names[layer], layer);
      if (matches_[layer].nodes.empty()) guess(names[layer], layer);
    }
    for (size_t layer = 0; layer < names.size(); ++layer) {
      const auto served = computing.find(names[layer]);
      if (matches_[layer].is_reformat && served != computing.end())
        matches_[layer].nodes = matches_[served->second].nodes;
    }
    return matches_;
  }

 private:
  void add_name(const std::string& name, int node) {
    if (!name.empty()) by_name_.emplace(name, node);
    longest_name_ = std::max(longest_name_, name.size());
  }

  bool runs(int node) const { return nodes_[node].role != Role::constant; }
  bool is_free(int node) const { return runs(node) && !claimed_[node]; }

  void claim(const std::vector<int>& nodes) {
    for (const int node : nodes) claimed_[node] = true;
  }

  void take_free(int first, int end, std::vector<int>& nodes) {
    for (int node = first; node < end; ++node) {
      if (is_free(node)) nodes.push_back(node);
    }
    std::ranges::sort(nodes);
    claim(nodes);
  }

  // Names may hold separators themselves, so the longest that the model has wins. A constant may lie anywhere
  // in the model, so it counts only where nothing else is named.
  std::vector<int> nodes_named_in(std::string_view text) const {
    std::set<int> found;
    for (size_t start = 0; start < text.size(); ++start) {
      start += own_text_length(text.substr(start));
      if (!starts_name(text.substr(0, start))) continue;
      for (size_t end = std::min(text.size(), start + longest_name_); end > start; --end) {
        const auto known = by_name_.find(text.substr(start, end - start));
        if (known == by_name_.end() || !ends_name(text.substr(end), nodes_[known->second])) continue;
        found.insert(known->second);
        start = end - 1;
        break;
      }
    }
    if (std::ranges::any_of(found, [&](int node) { return runs(node); }))
      std::erase_if(found, [&](int node) { return !runs(node); });
    return {found.begin(), found.end()};
  }

  void fill_range(std::string_view name, std::vector<int>& nodes) {
    if (nodes.size() < 2 || (name.find(kEllipsis) == kNowhere && name.find(" -> ") == kNowhere)) return;
    take_free(nodes.front(), nodes.back(), nodes);
  }

  // The nodes from the start of the layer before to the end of the layer after.
  std::pair<int, int> surroundings(size_t layer) const {
    const auto is_placed = [&](const LayerMatch& match) {
      return !match.is_reformat && !match.nodes.empty() && runs(match.nodes[0]);
    };
    const auto before = std::find_if(matches_.rend() - layer, matches_.rend(), is_placed);
    const auto after = std::find_if(matches_.begin() + layer + 1, matches_.end(), is_placed);
    return {before == matches_.rend() ? 0 : before->nodes.front(),
            after == matches_.end() ? static_cast<int>(nodes_.size()) : after->nodes.back()};
  }

  // An end that is a weight or a layer of TensorRT's own says nothing, so the range reaches to its neighbour.
  void extend_open_range(std::string_view name, size_t layer) {
    const size_t dots = name.find(kEllipsis);
    if (dots == kNowhere || !name.starts_with("{ForeignNode[")) return;
    const auto is_open = [&](std::string_view end) {
      return std::ranges::none_of(nodes_named_in(end), [&](int node) { return runs(node); });
    };
    const bool open_start = is_open(name.substr(0, dots)), open_end = is_open(name.substr(dots));
    if (!open_start && !open_end) return;
    LayerMatch& match = matches_[layer];
    const auto [first, end] = surroundings(layer);
    take_free(open_start ? first : match.nodes.front(), open_end ? end : match.nodes.back(), match.nodes);
    match.is_guess = !match.nodes.empty();
  }

  // Each operation takes the first free node of its type between the layers before and after.
  void guess(std::string_view name, size_t layer) {
    const std::pair<int, int> around = surroundings(layer);
    LayerMatch& match = matches_[layer];
    take_generated_operations(name, [&](const OpTypeTest& fits) {
      for (int node = around.first; node < around.second; ++node) {
        if (!is_free(node) || !fits(nodes_[node].op_type)) continue;
        claimed_[node] = match.is_guess = true;
        match.nodes.push_back(node);
        return true;
      }
      return false;
    });
    if (const std::optional<int> softmax = std::exchange(unfinished_softmax_, std::nullopt);
        softmax && name.starts_with("__myl_Div")) {
      match.nodes.push_back(*softmax);
      match.is_guess = true;
    } else if (!match.nodes.empty() && nodes_[match.nodes.back()].op_type == "Softmax" &&
               name.find("ExpSum_") != kNowhere) {
      unfinished_softmax_ = match.nodes.back();
    }
    std::ranges::sort(match.nodes);
    const auto is_view = [&](int node) { return nodes_[node].role == Role::view; };
    match.is_reformat = only_moves(name) && std::ranges::all_of(match.nodes, is_view);
  }

  const std::vector<ModelNode>& nodes_;
  std::vector<bool> claimed_;
  std::vector<LayerMatch> matches_;
  std::optional<int> unfinished_softmax_;
  std::map<std::string, int, std::less<>> by_name_;
  std::multimap<std::string, int, std::less<>> concat_copies_;  // the layers that fill a Concat's result
  size_t longest_name_ = 0;
};

}  // namespace

std::vector<LayerMatch> match_layers(const std::vector<std::string>& layers, const onnx::Source& source,
                                     const std::vector<ModelNode>& nodes) {
  return LayerMatcher(source, nodes).match(layers);
}

}  // namespace outpace
