// The runtime's way from public handles to the state behind them.
#ifndef REPRISE_RUNTIME_ACCESS_H_
#define REPRISE_RUNTIME_ACCESS_H_

#include <memory>

#include "reprise/buffer.h"
#include "reprise/event.h"
#include "reprise/graph.h"
#include "reprise/stream.h"
#include "runtime/block.h"

namespace reprise::internal {

struct Access {
  static DeviceState& State(Device device) { return *device.state_; }
  static StreamState& State(StreamView stream) { return *stream.state_; }
  static EventState& State(const Event& event) { return *event.state_; }
  static const std::shared_ptr<ArenaState>& State(const Arena& arena) { return arena.state_; }
  static const GraphState& State(const Graph& graph) { return *graph.state_; }
  static Device Handle(DeviceState& device) { return Device(&device); }
  static StreamView Handle(StreamState& stream) { return StreamView(&stream); }

  static DeviceState* DeviceOf(const BufferView& view) { return view.device_; }
  static Block* BlockOf(const BufferView& view) { return view.block_; }
  static uint64_t GenerationOf(const BufferView& view) { return view.generation_; }
  static bool WasFreed(const BufferView& view) {
    return view.block_ != nullptr &&
           view.block_->generation.load(std::memory_order_acquire) != view.generation_;
  }

  // Makes a view of a block that has passed to a graph valid again, for that graph's own use.
  static void Renew(BufferView& view) {
    if (view.block_ != nullptr) {
      view.generation_ = view.block_->generation.load(std::memory_order_relaxed);
    }
  }

  static Buffer Own(Block& block, size_t size, DeviceState& device, MemoryKind kind) {
    Buffer buffer;
    BufferView& view = buffer.view_;
    view.data_ = block.data;
    view.size_ = size;
    view.device_ = &device;
    view.block_ = &block;
    view.generation_ = block.generation.load(std::memory_order_relaxed);
    view.kind_ = kind;
    return buffer;
  }
};

// "Copy at main.cc:12"
inline std::string Describe(const char* call, SourceLocation where) {
  return absl::StrCat(call, " at ", where.file, ":", where.line);
}

}  // namespace reprise::internal

#endif  // REPRISE_RUNTIME_ACCESS_H_
