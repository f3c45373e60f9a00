#include "core/state.h"

#include <atomic>

#include "core/memory.h"
#include "core/profile.h"

namespace reprise::standin {
namespace {

// The first device fault. It lasts until the process ends.
std::atomic<Error> device_fault{Error::kNone};

State* TheState() {
  static auto* state = new State;
  return state;
}

void Perform(const Work& work) {
  if (device_fault != Error::kNone) return;
  if (work.kind == Work::Kind::kHost) {
    Memory::Get().SealIfIdle();
    ThisThread().in_host_function = true;
    work.run();
    ThisThread().in_host_function = false;
    return;
  }
  Memory::Get().BeginDeviceWork();
  Error none = Error::kNone;
  device_fault.compare_exchange_strong(none, work.run());
  Memory::Get().EndDeviceWork();
}

bool TakeTurns(const Stream& a, const Stream& b) {
  return a.device == b.device && a.kind != b.kind && a.kind != Stream::Kind::kNonBlocking &&
         b.kind != Stream::Kind::kNonBlocking;
}

}  // namespace

ThreadState& ThisThread() {
  thread_local ThreadState state;
  return state;
}

Call::Call() : state_(TheState()), lock_(state_->mutex) {}

Error Call::Admit() {
  if (GetProfile().devices == 0) return Error::kNoDevice;
  if (ThisThread().in_host_function) return Error::kNotPermitted;
  return device_fault;
}

Error Call::Find(Handle handle, std::shared_ptr<Stream>* stream) {
  STANDIN_TRY(Admit());
  if (handle <= kPerThreadStream) {
    const bool legacy = handle != kPerThreadStream;
    const int device = ThisThread().device;
    Handle& made =
        state_->default_streams[{device, legacy ? std::thread::id() : std::this_thread::get_id()}];
    if (made == 0) {
      const auto kind = legacy ? Stream::Kind::kLegacy : Stream::Kind::kBlocking;
      made = Add(state_->streams, std::make_shared<Stream>(device, kind));
    }
    handle = made;
  }
  const auto found = state_->streams.find(handle);
  if (found == state_->streams.end() || found->second->destroyed) return Error::kInvalidHandle;
  *stream = found->second;
  return Error::kNone;
}

Error Call::CheckUnsafeCall() {
  const CaptureMode mode = ThisThread().capture_mode;
  Error error = Error::kNone;
  for (const auto& capture : state_->captures) {
    if (mode == CaptureMode::kRelaxed || capture->mode == CaptureMode::kRelaxed) continue;
    if (capture->thread == std::this_thread::get_id() ||
        (mode == CaptureMode::kGlobal && capture->mode == CaptureMode::kGlobal)) {
      error = Violate(*capture, Error::kCaptureUnsupported);
    }
  }
  return error;
}

std::vector<Capture*> Call::CapturesBarring(const Stream& stream) {
  std::vector<Capture*> barring;
  if (stream.kind != Stream::Kind::kLegacy) return barring;
  for (const auto& [handle, other] : state_->streams) {
    Capture* capture = other->captured.capture.get();
    if (capture != nullptr && TakeTurns(stream, *other)) barring.push_back(capture);
  }
  return barring;
}

Error Call::TakeTurn(const Stream& stream) {
  if (stream.kind == Stream::Kind::kNonBlocking) return Error::kNone;
  Error error = Error::kNone;
  for (Capture* capture : CapturesBarring(stream)) {
    error = Violate(*capture, Error::kCaptureImplicit);
  }
  STANDIN_TRY(error);
  for (const auto& [handle, other] : state_->streams) {
    if (TakeTurns(stream, *other)) stream.queue->PushWait(other->queue->Tail());
  }
  return Error::kNone;
}

Error Call::Submit(Stream& stream, Work work) {
  auto shared = std::make_shared<const Work>(std::move(work));
  CapturePoint& point = stream.captured;
  if (point.capture == nullptr) {
    STANDIN_TRY(TakeTurn(stream));
    Push(*stream.queue, std::move(shared));
    return Error::kNone;
  }
  if (point.capture->invalidated) return Error::kCaptureInvalidated;
  Graph& graph = point.capture->graph;
  graph.push_back({std::move(shared), point.frontier});
  point.frontier = {graph.size() - 1};
  ++point.steps[&stream];
  return Error::kNone;
}

std::vector<Queue::Point> Call::Tails(int device) {
  std::vector<Queue::Point> tails;
  for (const auto& [handle, stream] : state_->streams) {
    if (device < 0 || stream->device == device) tails.push_back(stream->queue->Tail());
  }
  return tails;
}

Error Call::Await(const std::vector<Queue::Point>& points, Patience patience) {
  lock_.unlock();
  for (const Queue::Point& point : points) {
    if (patience == Patience::kPoll && !point.Reached()) return Error::kNotReady;
    point.Wait();
  }
  Memory::Get().SealIfIdle();
  return device_fault;
}

void Call::Close(const std::shared_ptr<Capture>& capture) {
  for (const auto& stream : capture->streams) stream->captured = {};
  capture->streams.clear();
  state_->captures.erase(capture);
}

Error Violate(Capture& capture, Error error) {
  capture.invalidated = true;
  return error;
}

void Push(Queue& queue, std::shared_ptr<const Work> work) {
  queue.Push([work = std::move(work)] { Perform(*work); });
}

Error SubmitKernel(Handle stream, std::function<Error()> run) {
  Call call;
  std::shared_ptr<Stream> target;
  STANDIN_TRY(call.Find(stream, &target));
  if (target->device != ThisThread().device) return Error::kInvalidHandle;
  return call.Submit(*target, {Work::Kind::kKernel, {target->device, 0}, std::move(run)});
}

}  // namespace reprise::standin
