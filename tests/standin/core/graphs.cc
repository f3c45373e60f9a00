#include <utility>

#include "core/api.h"
#include "core/profile.h"
#include "core/state.h"

namespace reprise::standin {
namespace {

bool AllJoined(const Capture& capture) {
  std::map<const Stream*, int>& seen = capture.streams.front()->captured.steps;
  for (const auto& stream : capture.streams) {
    if (seen[stream.get()] < stream->captured.steps[stream.get()]) return false;
  }
  return true;
}

UpdateResult Compare(const Graph& old_graph, const Graph& new_graph) {
  if (old_graph.size() != new_graph.size()) return UpdateResult::kTopologyChanged;
  for (size_t i = 0; i < old_graph.size(); ++i) {
    const Node& before = old_graph[i];
    const Node& after = new_graph[i];
    if (before.dependencies != after.dependencies) return UpdateResult::kTopologyChanged;
    if (before.work->kind != after.work->kind) return UpdateResult::kNodeTypeChanged;
    if (before.work->places != after.work->places) return UpdateResult::kParametersChanged;
  }
  return UpdateResult::kUpdated;
}

// A bad graph or executable is a bad value, unlike a bad stream or event.
Error AsBadValue(Error error) {
  return error == Error::kInvalidHandle ? Error::kInvalidValue : error;
}

}  // namespace

Error BeginCapture(Handle stream, CaptureMode mode) {
  Call call;
  std::shared_ptr<Stream> origin;
  STANDIN_TRY(call.Find(stream, &origin));
  if (!GetProfile().has_graphs) return Error::kNotSupported;
  if (mode < CaptureMode::kGlobal || mode > CaptureMode::kRelaxed) return Error::kInvalidValue;
  if (origin->kind == Stream::Kind::kLegacy) return Error::kCaptureUnsupported;
  if (origin->captured.capture != nullptr) return Error::kIllegalState;
  origin->captured.capture = std::make_shared<Capture>(
      Capture{call->next_handle++, mode, std::this_thread::get_id(), {origin}, {}});
  call->captures.insert(origin->captured.capture);
  return Error::kNone;
}

Error EndCapture(Handle stream, Handle* graph) {
  Call call;
  std::shared_ptr<Stream> origin;
  STANDIN_TRY(call.Find(stream, &origin));
  if (graph == nullptr) return Error::kInvalidValue;
  const std::shared_ptr<Capture> capture = origin->captured.capture;
  if (capture == nullptr) return Error::kIllegalState;
  if (capture->streams.front() != origin) return Violate(*capture, Error::kCaptureUnmatched);
  if (capture->mode != CaptureMode::kRelaxed && capture->thread != std::this_thread::get_id()) {
    return Violate(*capture, Error::kCaptureWrongThread);
  }
  const bool joined = AllJoined(*capture);
  call.Close(capture);
  if (capture->invalidated) return Error::kCaptureInvalidated;
  if (!joined) return Error::kCaptureUnjoined;
  *graph = call.Add(call->graphs, std::move(capture->graph));
  return Error::kNone;
}

Error GetCaptureInfo(Handle stream, CaptureInfo* info) {
  Call call;
  std::shared_ptr<Stream> target;
  STANDIN_TRY(call.Find(stream, &target));
  if (info == nullptr) return Error::kInvalidValue;
  if (!GetProfile().has_graphs) return Error::kNotSupported;
  if (!call.CapturesBarring(*target).empty()) return Error::kCaptureImplicit;
  *info = {};
  if (const Capture* capture = target->captured.capture.get()) {
    *info = {capture->invalidated ? CaptureStatus::kInvalidated : CaptureStatus::kActive,
             capture->id};
  }
  return Error::kNone;
}

bool IsCapturing(Handle stream) {
  CaptureInfo info;
  return GetCaptureInfo(stream, &info) == Error::kNone && info.status != CaptureStatus::kNone;
}

CaptureMode ExchangeCaptureMode(CaptureMode mode) {
  return std::exchange(ThisThread().capture_mode, mode);
}

Error CountNodes(Handle graph, size_t* count) {
  Call call;
  Graph* nodes = nullptr;
  STANDIN_TRY(AsBadValue(Call::Find(call->graphs, graph, &nodes)));
  if (count == nullptr) return Error::kInvalidValue;
  *count = nodes->size();
  return Error::kNone;
}

Error DestroyGraph(Handle graph) { return AsBadValue(Call::Remove(Call()->graphs, graph)); }

Error Instantiate(Handle graph, Handle* executable) {
  Call call;
  Graph* nodes = nullptr;
  STANDIN_TRY(AsBadValue(Call::Find(call->graphs, graph, &nodes)));
  if (executable == nullptr) return Error::kInvalidValue;
  *executable = call.Add(call->executables, Executable{*nodes, {}});
  return Error::kNone;
}

Error Update(Handle executable, Handle graph, UpdateResult* result) {
  if (result == nullptr) return Error::kInvalidValue;
  *result = UpdateResult::kError;
  Call call;
  Executable* target = nullptr;
  Graph* nodes = nullptr;
  STANDIN_TRY(AsBadValue(Call::Find(call->executables, executable, &target)));
  STANDIN_TRY(AsBadValue(Call::Find(call->graphs, graph, &nodes)));
  *result = Compare(target->graph, *nodes);
  if (*result != UpdateResult::kUpdated) return Error::kUpdateFailure;
  target->graph = *nodes;
  return Error::kNone;
}

Error LaunchGraph(Handle executable, Handle stream) {
  Call call;
  Executable* launched = nullptr;
  std::shared_ptr<Stream> target;
  STANDIN_TRY(AsBadValue(Call::Find(call->executables, executable, &launched)));
  STANDIN_TRY(call.Find(stream, &target));
  if (target->captured.capture != nullptr) {
    return Violate(*target->captured.capture, Error::kCaptureUnsupported);
  }
  STANDIN_TRY(call.TakeTurn(*target));
  // Launches of one executable never overlap, whatever their streams.
  target->queue->PushWait(launched->last_launch);
  for (const Node& node : launched->graph) Push(*target->queue, node.work);
  launched->last_launch = target->queue->Tail();
  return Error::kNone;
}

Error DestroyExecutable(Handle executable) {
  return AsBadValue(Call::Remove(Call()->executables, executable));
}

}  // namespace reprise::standin
