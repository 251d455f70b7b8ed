#include "simplify/editor.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "simplify/simplify.h"

namespace outpace::onnx::simplify {
namespace {

constexpr int64_t kLargestComparedConstant = 4096;  // bytes
constexpr int kLongestStem = 200;  // or a name would grow with every link of a chain that is folded
constexpr int64_t kFirstIrWithUnlistedWeights = 4;

template <typename T>
void append_bytes(std::string& key, const T* data, size_t count) {
  key += fmt::format("{}:", count);
  key.append(reinterpret_cast<const char*>(data), count * sizeof(T));
}

// False for the kinds of attribute that are not compared.
template <typename T>
bool append_attribute(std::string& key, const T& value) {
  if constexpr (std::is_arithmetic_v<T>) {
    append_bytes(key, &value, 1);
  } else if constexpr (std::is_same_v<T, std::string> || std::is_same_v<T, Shape> ||
                       std::is_same_v<T, std::vector<float>>) {
    append_bytes(key, value.data(), value.size());
  } else if constexpr (std::is_same_v<T, StoredTensor>) {
    if (!dtype_of(value.type) || value.data.byte_size() > kLargestComparedConstant) return false;
    key += name_of(value.type) + outpace::to_string(value.shape) + " ";
    append_bytes(key, value.data.bytes(), value.data.byte_size());
  } else {
    return false;
  }
  return true;
}

}  // namespace

Editor::Editor(const Source& source) : source_(source), inference_(source), visited_(nodes_.end()) {
  if (const auto found = source.opsets.find(""); found != source.opsets.end()) opset_ = found->second;
  if (source.ir_version < kFirstIrWithUnlistedWeights) source_ = freeze_initializers(std::move(source_));
  std::unordered_set<std::string_view> given;
  reserve_names(source.graph);
  for (const StoredTensor& weight : source.graph.initializers) {
    slots_[weight.name].fact = Fact::of(weight);
    given.insert(weight.name);
  }
  // An input's initializer is only its default, so nothing may be derived from it.
  for (const ValueInfo& input : source_.graph.inputs) {
    slots_[input.name].fact = inference_.declared(input);
    given.insert(input.name);
  }
  const auto require_given = [&](const std::string& name) {
    if (given.contains(name)) return;
    fail(ErrorKind::invalid_model, "no input, initializer or node gives the value '{}'", name);
  };
  for (const int index : needed_nodes(source.graph)) {
    const SourceNode& node = source.graph.nodes[index];
    std::ranges::for_each(names_read_by(node), require_given);
    for (const std::string& name : node.outputs) {
      if (name.empty() || given.insert(name).second) continue;
      fail(ErrorKind::invalid_model, "the value '{}' is written more than once", name);
    }
    infer(insert(node));
  }
  for (const ValueInfo& output : source.graph.outputs) {
    require_given(output.name);
    slots_[output.name].keeps_name = true;
  }
}

void Editor::reserve_names(const SourceGraph& graph) {
  for (const ValueInfo& input : graph.inputs) slots_[input.name];
  for (const StoredTensor& weight : graph.initializers) slots_[weight.name];
  for (const SourceNode& node : graph.nodes) {
    for (const std::string& name : node.outputs) slots_[name];
    for (const SourceGraph* subgraph : subgraphs_in(node.attributes)) reserve_names(*subgraph);
  }
}

const Editor::Slot& Editor::slot(const std::string& name) const {
  static const Slot omitted;
  const auto found = slots_.find(name);
  return name.empty() || found == slots_.end() ? omitted : found->second;
}

const Fact& Editor::fact(const std::string& name) const { return slot(name).fact; }
const SourceNode* Editor::producer(const std::string& name) const { return slot(name).producer; }
const std::set<SourceNode*>& Editor::readers(const std::string& name) const { return slot(name).readers; }

const SourceNode* Editor::sole_reader(const std::string& name) const {
  const Slot& value = slot(name);
  return value.readers.size() == 1 && !value.keeps_name ? *value.readers.begin() : nullptr;
}

const SourceNode* Editor::private_producer(const SourceNode& node, size_t index) const {
  const std::string& name = input_name(node, index);
  return sole_reader(name) == &node ? producer(name) : nullptr;
}

std::string Editor::new_name(const std::string& stem) {
  while (true) {
    std::string name = fmt::format("{:.{}}_{}", stem, kLongestStem, ++name_count_);
    if (slots_.try_emplace(name).second) return name;
  }
}

std::string Editor::constant(StoredTensor tensor) {
  std::string name = new_name(tensor.name.empty() ? "constant" : tensor.name);
  slots_[name].fact = Fact::of(std::move(tensor));
  return name;
}

std::string Editor::integers(const Shape& values) {
  return constant(StoredTensor::of("", Tensor::of_integers({static_cast<int64_t>(values.size())}, values)));
}

std::vector<std::string> Editor::add_with_outputs(SourceNode node) {
  if (node.outputs.empty()) node.outputs = {node.op_type};
  for (std::string& name : node.outputs) {
    if (!name.empty()) name = new_name(name);
  }
  if (node.name.empty() && !visited_->name.empty()) node.name = visited_->name + "/" + node.op_type;
  SourceNode& added = insert(std::move(node));
  infer(added);
  return added.outputs;
}

std::string Editor::add(std::string op_type, std::vector<std::string> inputs, AttributeMap attributes) {
  return add(SourceNode{std::move(op_type), std::move(inputs), {}, std::move(attributes)});
}

SourceNode& Editor::insert(SourceNode node) {
  SourceNode& added = *nodes_.insert(visited_, std::move(node));
  const size_t direct = added.inputs.size() - std::ranges::count(added.inputs, "");
  const std::vector<std::string> names = names_read_by(added);
  for (size_t index = 0; index < names.size(); ++index) {
    slots_[names[index]].readers.insert(&added);
    slots_[names[index]].keeps_name |= index >= direct;
  }
  for (const std::string& name : added.outputs) slots_[name].producer = &added;
  return added;
}

// Says whether the results are constants, which no longer need the node.
bool Editor::infer(SourceNode& node) {
  Inference::Inputs inputs;
  for (const std::string& name : names_read_by(node)) inputs[name] = &slots_[name].fact;
  std::vector<Fact> results = inference_.results_of(node, inputs);
  bool folded = true;
  for (size_t index = 0; index < results.size(); ++index) {
    if (node.outputs[index].empty()) continue;
    folded &= results[index].stored.has_value();
    slots_[node.outputs[index]].fact = std::move(results[index]);
  }
  return folded;
}

bool Editor::is_unread(const SourceNode& node) const {
  return std::ranges::all_of(
      node.outputs, [&](const std::string& name) { return readers(name).empty() && !slot(name).keeps_name; });
}

// Also removes the producers that nothing else reads.
void Editor::remove(SourceNode& node) {
  for (std::vector<SourceNode*> pending = {&node}; !pending.empty();) {
    SourceNode* last = pending.back();
    pending.pop_back();
    if (!removed_.insert(last).second) continue;
    for (const std::string& name : last->outputs) slots_[name].producer = nullptr;
    for (const std::string& name : names_read_by(*last)) {
      Slot& read = slots_[name];
      read.readers.erase(last);
      if (read.producer != nullptr && is_unread(*read.producer)) pending.push_back(read.producer);
    }
  }
}

void Editor::redirect(const std::string& from, const std::string& to) {
  for (SourceNode* reader : std::exchange(slots_[from].readers, {})) {
    std::ranges::replace(reader->inputs, from, to);
    slots_[to].readers.insert(reader);
  }
}

bool Editor::replace(const std::string& result, const std::string& replacement) {
  const std::string name = result, value = replacement;  // the arguments may be parts of nodes that change
  Slot &old_slot = slots_[name], &new_slot = slots_[value];
  if (old_slot.producer == nullptr) return false;  // an unread result of a node that is gone
  SourceNode& old_node = *old_slot.producer;
  const bool can_rename = new_slot.producer != nullptr && !new_slot.keeps_name;
  if (old_slot.keeps_name && !can_rename) {
    if (is_op(&old_node, {"Identity"}) && old_node.inputs[0] == value) return false;
    return replace(name, add("Identity", {value}));
  }
  if (can_rename && (old_slot.keeps_name || new_slot.readers.empty())) {
    // The new producer takes over the name, so that the result reads like the original.
    std::ranges::replace(old_node.outputs, name, new_name(name));
    std::ranges::replace(new_slot.producer->outputs, value, name);
    old_slot.producer = std::exchange(new_slot.producer, nullptr);
    old_slot.fact = new_slot.fact;
    redirect(value, name);
  } else {
    redirect(name, value);
  }
  if (is_unread(old_node)) remove(old_node);
  return true;
}

// Equal for nodes that compute the same, and empty for one that must not be merged.
std::string Editor::merge_key(const SourceNode& node) const {
  if (!node.domain.empty() || is_random(node) || node.op_type == "Identity") return "";
  if (find_function(source_, node) != nullptr) return "";  // its body may draw random numbers
  std::string key = node.op_type;
  for (const std::string& name : node.outputs) key += name.empty() ? '-' : '+';
  for (const std::string& name : node.inputs) {
    const std::optional<StoredTensor>& stored = fact(name).stored;
    if (!stored || !append_attribute(key, *stored)) append_attribute(key, name);
  }
  for (const auto& [name, attribute] : node.attributes) {
    key += name;
    if (!std::visit([&](const auto& value) { return append_attribute(key, value); }, attribute)) return "";
  }
  return key;
}

bool Editor::merge_with_equal(const SourceNode& node,
                              std::unordered_map<std::string, const SourceNode*>& earlier) {
  const std::string key = merge_key(node);
  if (key.empty()) return false;
  const SourceNode*& equal = earlier[key];
  if (equal == nullptr || removed_.contains(equal)) {
    equal = &node;
    return false;
  }
  for (size_t index = 0; index < node.outputs.size() && !removed_.contains(&node); ++index) {
    if (!node.outputs[index].empty()) replace(node.outputs[index], equal->outputs[index]);
  }
  return true;
}

bool Editor::sweep(const std::function<bool(const SourceNode&)>& visit) {
  bool changed = false;
  std::unordered_map<std::string, const SourceNode*> earlier;
  for (visited_ = nodes_.begin(); visited_ != nodes_.end(); ++visited_) {
    SourceNode& node = *visited_;
    if (removed_.contains(&node)) continue;
    const auto is_stored = [&](const std::string& name) { return name.empty() || fact(name).stored; };
    const Fact& known = fact(node.outputs[0]);
    const bool is_settled = known.shape() && !known.entries && !std::ranges::all_of(node.inputs, is_stored);
    if (is_unread(node) || std::ranges::all_of(node.outputs, is_stored) || (!is_settled && infer(node))) {
      remove(node);
      changed = true;
    } else {
      changed |= merge_with_equal(node, earlier) || (!node.outputs[0].empty() && visit(node));
    }
  }
  return changed;
}

Source Editor::finish() {
  Source result = source_;
  result.ir_version = std::max(result.ir_version, kFirstIrWithUnlistedWeights);
  SourceGraph& graph =
      result.graph = {source_.graph.name, {}, {}, source_.graph.inputs, source_.graph.outputs};
  std::unordered_set<std::string> declared, node_names;
  for (const StoredTensor& weight : source_.graph.initializers) {
    if (!fact(weight.name).stored) graph.initializers.push_back(weight);  // an input's default
  }
  for (const ValueInfo& output : graph.outputs) {
    // Some runtimes want every output to come from a node.
    if (declared.insert(output.name).second && fact(output.name).stored && producer(output.name) == nullptr) {
      nodes_.push_front({"Identity", {constant(*fact(output.name).stored)}, {output.name}});
    }
  }
  for (const SourceNode& node : nodes_) {
    if (removed_.contains(&node)) continue;
    std::string& node_name = graph.nodes.emplace_back(node).name;
    while (!node_name.empty() && !node_names.insert(node_name).second) node_name = new_name(node.name);
    for (const std::string& name : names_read_by(node)) {
      if (!fact(name).stored || producer(name) != nullptr || !declared.insert(name).second) continue;
      graph.initializers.emplace_back(*fact(name).stored).name = name;
    }
    for (const std::string& name : node.outputs) {
      if (fact(name).type == ElementType::undefined || !declared.insert(name).second) continue;
      graph.value_infos.push_back(Inference::declaration(name, fact(name)));
    }
  }
  return result;
}

}  // namespace outpace::onnx::simplify
