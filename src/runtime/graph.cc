#include "reprise/graph.h"

#include <mutex>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "runtime/access.h"
#include "runtime/capture_state.h"
#include "runtime/device_state.h"
#include "runtime/graph_state.h"

namespace reprise {
namespace {

using internal::Access;
using internal::ArenaState;
using internal::CaptureState;
using internal::GraphState;

std::shared_ptr<ArenaState> ArenaOf(const CaptureOptions& options) {
  return options.arena == nullptr ? nullptr : Access::State(*options.arena);
}

absl::StatusOr<std::unique_ptr<GraphState>> EndAndInstantiate(CaptureState& capture,
                                                              GraphState* replaced) {
  REPRISE_ASSIGN_OR_RETURN(std::unique_ptr<GraphState> graph, capture.End());
  REPRISE_RETURN_IF_ERROR(graph->Instantiate(replaced));
  return graph;
}

absl::StatusOr<std::unique_ptr<GraphState>> CaptureBody(StreamView stream, Graph::Body body,
                                                        std::shared_ptr<ArenaState> arena,
                                                        GraphState* replaced,
                                                        SourceLocation where) {
  REPRISE_ASSIGN_OR_RETURN(const std::shared_ptr<CaptureState> capture,
                           CaptureState::Begin(Access::State(stream), std::move(arena), where));
  const internal::ProfilerRange range("Graph::Capture");
  absl::Cleanup if_thrown = [&] { capture->End().IgnoreError(); };
  {
    const internal::CaptureBodyScope scope(capture.get());
    capture->Fail(body()).IgnoreError();
  }
  std::move(if_thrown).Cancel();
  return EndAndInstantiate(*capture, replaced);
}

}  // namespace

absl::StatusOr<Arena> Arena::Create(Device device, size_t bytes) {
  Arena arena(std::make_shared<ArenaState>(Access::State(device)));
  REPRISE_RETURN_IF_ERROR(arena.Reserve(bytes));
  return arena;
}

size_t Arena::capacity() const {
  const std::lock_guard lock(state_->mutex);
  return state_->memory.size();
}

absl::Status Arena::Reserve(size_t bytes, SourceLocation where) const {
  REPRISE_RETURN_IF_ERROR(state_->device.Usable());
  if (bytes <= capacity()) return absl::OkStatus();
  REPRISE_ASSIGN_OR_RETURN(
      Buffer memory,
      state_->device.pool().Allocate(nullptr, internal::BlockPool::Reuse::kIdleOnly, bytes, where));
  std::unique_lock lock(state_->mutex);
  if (memory.size() > state_->memory.size()) std::swap(memory, state_->memory);
  lock.unlock();
  // This makes the old block's graphs stale. It needs the tracking mutex even if there are none,
  // because an open capture may be about to place a temporary there.
  if (memory.view().tracked()) internal::FreeUnderGraphs(memory);
  internal::Access::Disown(memory);
  return absl::OkStatus();
}

Graph::Graph(std::unique_ptr<GraphState> state) : state_(std::move(state)) {}
Graph::Graph(Graph&& other) noexcept = default;
Graph& Graph::operator=(Graph&& other) noexcept = default;
Graph::~Graph() = default;

absl::StatusOr<Graph> Graph::Capture(StreamView stream, Body body, const CaptureOptions& options,
                                     SourceLocation where) {
  REPRISE_ASSIGN_OR_RETURN(auto state, CaptureBody(stream, body, ArenaOf(options), nullptr, where));
  return Graph(std::move(state));
}

absl::Status Graph::Update(StreamView stream, Body body, SourceLocation where) {
  REPRISE_ASSIGN_OR_RETURN(state_, CaptureBody(stream, body, state_->arena(), state_.get(), where));
  return absl::OkStatus();
}

absl::Status Graph::Launch(StreamView stream, SourceLocation where) const {
  return state_->Launch(Access::State(stream), where);
}

void Graph::Keep(Buffer buffer) { state_->Keep(std::move(buffer)); }
bool Graph::stale() const { return state_->stale(); }
GraphInfo Graph::info() const { return state_->info(); }

std::string Graph::ToDot() const { return state_->log().ToDot(); }

GraphCapture::GraphCapture(std::shared_ptr<CaptureState> state) : state_(std::move(state)) {}

absl::StatusOr<GraphCapture> GraphCapture::Begin(StreamView stream, const CaptureOptions& options,
                                                 SourceLocation where) {
  REPRISE_ASSIGN_OR_RETURN(auto state,
                           CaptureState::Begin(Access::State(stream), ArenaOf(options), where));
  return GraphCapture(std::move(state));
}

GraphCapture& GraphCapture::operator=(GraphCapture&& other) noexcept {
  GraphCapture replaced(std::move(other));
  state_.swap(replaced.state_);
  return *this;
}

GraphCapture::~GraphCapture() { Abandon(); }

absl::StatusOr<Graph> GraphCapture::End() {
  const std::shared_ptr<CaptureState> capture = std::move(state_);
  if (capture == nullptr) return Error(Code::kInvalidArgument, "the capture has already ended");
  REPRISE_ASSIGN_OR_RETURN(auto graph, EndAndInstantiate(*capture, nullptr));
  return Graph(std::move(graph));
}

void GraphCapture::Abandon() {
  if (const std::shared_ptr<CaptureState> capture = std::move(state_)) capture->End().IgnoreError();
}

}  // namespace reprise
