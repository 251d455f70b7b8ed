#include "cuda/driver/device_graph.h"

#include "cuda/driver/log.h"

namespace outpace::cuda {
namespace {

using Nodes = std::vector<CUgraphNode>;

struct Edge {
  CUgraphNode from, to;
};

// Records what is enqueued on a stream. Each node follows the stream's current tails, and becomes the tail.
class Capture {
 public:
  explicit Capture(const Stream& stream) : stream_(stream.get()) {
    // The relaxed mode lets libraries and other threads allocate meanwhile.
    check(driver().cuStreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_RELAXED), "start recording a graph");
  }
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture() {
    CUgraph abandoned = nullptr;
    if (stream_ != nullptr && driver().cuStreamEndCapture(stream_, &abandoned) == CUDA_SUCCESS) {
      driver().cuGraphDestroy(abandoned);
    }
  }

  Nodes tails() const {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    const CUgraphNode* nodes = nullptr;
    const CUgraphEdgeData* edges = nullptr;
    size_t count = 0;
    check_or_refuse(
        driver().cuStreamGetCaptureInfo(stream_, &status, nullptr, nullptr, &nodes, &edges, &count),
        "inspect a recording");
    if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) throw Refusal("a launch cannot be recorded in a graph");
    return {nodes, nodes + count};
  }

  void set_tails(Nodes nodes) const {
    if (nodes == tails()) return;
    check_or_refuse(driver().cuStreamUpdateCaptureDependencies(stream_, nodes.data(), nullptr, nodes.size(),
                                                               CU_STREAM_SET_CAPTURE_DEPENDENCIES),
                    "branch a graph");
  }

  std::shared_ptr<CUgraph_st> finish() {
    CUgraph graph = nullptr;
    end_ = driver().cuStreamEndCapture(std::exchange(stream_, nullptr), &graph);
    check_or_refuse(end_, "record a graph");
    return own(graph, driver().cuGraphDestroy);
  }

  bool was_spoiled() const {
    if (stream_ == nullptr) return end_ == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    return Stream(stream_).capture_status() == CU_STREAM_CAPTURE_STATUS_INVALIDATED;
  }

 private:
  std::shared_lock<std::shared_mutex> recording_{recordings_mutex()};
  CUstream stream_;
  CUresult end_ = CUDA_SUCCESS;
};

Nodes tails_of(const std::vector<int>& steps, const std::vector<Nodes>& tails_by_step) {
  Nodes nodes;
  for (const int step : steps) {
    for (CUgraphNode node : tails_by_step[step]) {
      if (std::ranges::count(nodes, node) == 0) nodes.push_back(node);
    }
  }
  return nodes;
}

// Returns the edges that lead into our kernels.
std::vector<Edge> record(const Capture& capture, const Stream& stream, const std::vector<Commands>& steps,
                         const std::vector<std::vector<int>>& dependencies) {
  std::vector<Edge> edges;
  std::vector<Nodes> tails_by_step;
  for (size_t step = 0; step < steps.size(); ++step) {
    if (!dependencies.empty()) capture.set_tails(tails_of(dependencies[step], tails_by_step));
    for (const Command& command : steps[step]) {
      const Nodes before = capture.tails();
      command.enqueue(stream.get());
      if (!command.is_our_kernel) continue;
      for (CUgraphNode node : before) edges.push_back({node, capture.tails().at(0)});
    }
    tails_by_step.push_back(capture.tails());
  }
  return edges;
}

struct Recording {
  std::shared_ptr<CUgraph_st> graph;
  std::vector<Edge> edges;  // into our kernels
};

// A wait for the whole GPU, by any thread of the process, spoils a recording.
Recording record_undisturbed(const Stream& stream, const std::vector<Commands>& steps,
                             const std::vector<std::vector<int>>& dependencies) {
  constexpr int kAttempts = 5;
  for (int attempt = 1;; ++attempt) {
    Capture capture(stream);
    try {
      std::vector<Edge> edges = record(capture, stream, steps, dependencies);
      return {capture.finish(), std::move(edges)};
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error& error) {
      if (!capture.was_spoiled()) throw;
      log_line("recording spoiled: {}", error.what());
      if (attempt < kAttempts) continue;
      throw Refusal(fmt::format(
          "a CUDA graph cannot be recorded while the process keeps waiting for the whole GPU, as with "
          "torch.cuda.synchronize(), or while a capturable operator waits for its stream ({})",
          error.what()));
    }
  }
}

bool is_kernel(CUgraphNode node) {
  CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
  check(driver().cuGraphNodeGetType(node, &type), "inspect a graph");
  return type == CU_GRAPH_NODE_TYPE_KERNEL;
}

void make_programmatic(CUgraph graph, const Edge& edge) {
  CUgraphEdgeData data = {};
  check_or_refuse(driver().cuGraphRemoveDependencies(graph, &edge.from, &edge.to, &data, 1),
                  "remove an edge");
  data.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
  data.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
  check_or_refuse(driver().cuGraphAddDependencies(graph, &edge.from, &edge.to, &data, 1),
                  "add a programmatic edge");
}

Nodes nodes_of(CUgraph graph) {
  size_t count = 0;
  check(driver().cuGraphGetNodes(graph, nullptr, &count), "inspect a graph");
  Nodes nodes(count);
  if (count > 0) check(driver().cuGraphGetNodes(graph, nodes.data(), &count), "inspect a graph");
  return nodes;
}

// From the wanted schedule down to a plain chain.
std::vector<StepOrder> fallbacks_of(const StepOrder& wanted) {
  std::vector<StepOrder> schedules = {wanted};
  if (wanted.programmatic) schedules.push_back({wanted.dependencies, false});
  if (wanted.dependencies.empty()) return schedules;
  if (wanted.programmatic) schedules.push_back({{}, true});
  schedules.push_back({{}, false});
  return schedules;
}

}  // namespace

std::shared_mutex& recordings_mutex() {
  static std::shared_mutex mutex;
  return mutex;
}

DeviceGraph::DeviceGraph(const Stream& stream, const std::vector<Commands>& steps,
                         const StepOrder& schedule) {
  const auto is_recordable = [](const Commands& step) {
    return std::ranges::all_of(step, &Command::is_recordable);
  };
  if (std::ranges::all_of(steps, is_recordable)) {
    build_best(stream, steps, schedule);
    return;
  }
  const StepOrder chain{{}, schedule.programmatic};
  Commands pending;
  for (const Commands& step : steps) {
    for (const Command& command : step) {
      if (command.is_recordable) {
        pending.push_back(command);
      } else {
        build_best(stream, {std::exchange(pending, {})}, chain);
        pieces_.push_back(command.enqueue);
      }
    }
  }
  build_best(stream, {pending}, chain);
}

void DeviceGraph::build_best(const Stream& stream, const std::vector<Commands>& steps,
                             const StepOrder& schedule) {
  std::string reason;
  for (const StepOrder& attempt : fallbacks_of(schedule)) {
    try {
      build(stream, steps, attempt);
    } catch (const Refusal& refusal) {
      log_line("graph refused: {}", refusal.what());
      reason = refusal.what();
      continue;
    }
    if (attempt.programmatic != schedule.programmatic) notes_.push_back("kernels do not overlap: " + reason);
    if (attempt.dependencies != schedule.dependencies)
      notes_.push_back("branches run one after another: " + reason);
    return;
  }
  throw Refusal(reason);
}

void DeviceGraph::build(const Stream& stream, const std::vector<Commands>& steps, const StepOrder& schedule) {
  if (std::ranges::all_of(steps, &Commands::empty)) return;
  const auto [graph, edges] = record_undisturbed(stream, steps, schedule.dependencies);
  for (const Edge& edge : edges) {
    if (schedule.programmatic && is_kernel(edge.from)) make_programmatic(graph.get(), edge);
  }
  CUgraphExec executable = nullptr;
  check_or_refuse(driver().cuGraphInstantiate(&executable, graph.get(), 0), "instantiate a graph");
  const auto owned = own(executable, driver().cuGraphExecDestroy);
  check_or_refuse(driver().cuGraphUpload(executable, stream.get()), "upload a graph");
  kernel_count_ += static_cast<int>(std::ranges::count_if(nodes_of(graph.get()), is_kernel));
  pieces_.emplace_back(
      [owned](CUstream on) { check(driver().cuGraphLaunch(owned.get(), on), "launch a graph"); });
}

void DeviceGraph::launch(const Stream& stream) const {
  for (const auto& piece : pieces_) piece(stream.get());
}

std::vector<double> DeviceGraph::time(const Stream& stream, int runs, std::string_view action) const {
  const std::vector<Event> marks(runs + 1);
  for (const Event& mark : marks) {
    launch(stream);
    stream.record(mark);
  }
  stream.finish(action);
  std::vector<double> times(runs);
  for (int run = 0; run < runs; ++run) times[run] = marks[run + 1].milliseconds_since(marks[run]);
  return times;
}

}  // namespace outpace::cuda
