#include "cuda/tune/whole_run.h"

#include <algorithm>

#include "cuda/tune/made_up_memory.h"
#include "plan/arena.h"

namespace outpace::cuda {

WholeRun::WholeRun(Build& build, const std::vector<Tactics>& options) : build_(build), plan_(build.plan) {
  for (size_t step = 0; step < plan_.steps.size(); ++step) {
    const Room& room =
        rooms_.emplace_back(Room{most_scratch_bytes(options[step]), most_counter_bytes(options[step]),
                                 static_cast<BufferId>(plan_.buffers.size())});
    if (room.scratch_bytes == 0) continue;
    plan_.buffers.push_back({Space::arena, DType::u8, room.scratch_bytes});
    plan_.steps[step].writes.push_back(room.scratch);
  }
  Layout layout;
  layout.add(assign_arena(plan_, build.options.switches.branches).bytes);
  order_ = build.order_of(plan_);
  for (Room& room : rooms_) room.counters = layout.add(room.counter_bytes);
  for (BufferId id = 0; id < plan_.buffers.size(); ++id) {
    const Buffer& buffer = plan_.buffers[id];
    if (buffer.space != Space::arena && buffer.space != Space::constant)
      offsets_[id] = layout.add(buffer.byte_size());
  }
  memory_ = DeviceMemory(layout.bytes(), "a trial of the whole run");
  const Stream& stream = build.launcher->stream();
  stream.fill(memory_.at(0), 0, memory_.bytes());
  Noise noise;
  for (const auto& [id, offset] : offsets_) {
    if (plan_.buffers[id].space == Space::input) noise.fill(plan_, id, memory_.at(offset), stream);
  }
  stream.finish("prepare a trial of the whole run");
}

CUdeviceptr WholeRun::locate(int step, const Tactic& tactic, const Address& address) const {
  if (address.base == Address::Base::counters) return memory_.at(rooms_[step].counters);
  if (address.base == Address::Base::scratch)
    return memory_.at(plan_.buffers[rooms_[step].scratch].offset + scratch_before(tactic, address.index));
  const Buffer& buffer = plan_.buffers[address.index];
  return memory_.at(buffer.space == Space::arena ? buffer.offset : offsets_.at(address.index));
}

std::vector<WholeRun::Part> WholeRun::prepare(const std::vector<int>& steps, const Tactics& tactics) {
  const Stream& stream = build_.launcher->stream();
  const ConstantUses uses = constants_used_by(build_.plan, tactics);
  build_.constants.prepare(uses);
  Layout layout;
  const ConstantOffsets offsets = build_.constants.place(uses, layout);
  const DeviceMemory constants(layout.bytes(), "the weights in a trial of the whole run");
  build_.constants.upload(offsets, constants, stream);
  std::vector<Part> parts;
  for (size_t index = 0; index < steps.size(); ++index) {
    const Tactic& tactic = *tactics[index];
    const int step = steps[index];
    ensure(most_scratch_bytes({&tactic}) <= rooms_[step].scratch_bytes &&
               most_counter_bytes({&tactic}) <= rooms_[step].counter_bytes,
           "a tactic fits the room that was made for it");
    const auto place_of = [&](const Address& address) {
      const auto key = constant_key(build_.plan, tactic, address);
      return key ? constants.at(offsets.at(*key)) : locate(step, tactic, address);
    };
    parts.push_back({build_.launcher->commands_for(tactic, *build_.kernels, {place_of}), constants});
    // A library loads code on its first call, which must not happen while a graph is recorded.
    for (const Command& command : parts.back().commands) {
      if (!command.is_our_kernel) command.enqueue(stream.get());
    }
  }
  stream.finish("prepare a trial of the whole run");
  return parts;
}

DeviceGraph WholeRun::record(const std::vector<Part>& parts) const {
  std::vector<Commands> steps(parts.size());
  std::ranges::transform(parts, steps.begin(), &Part::commands);
  return {build_.launcher->stream(), steps, order_};
}

}  // namespace outpace::cuda
