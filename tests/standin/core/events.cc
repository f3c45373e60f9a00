#include <algorithm>

#include "core/api.h"
#include "core/state.h"

namespace reprise::standin {
namespace {

using Clock = std::chrono::steady_clock;

// The host cannot look at an event whose latest record was captured.
Error CheckNotCaptured(const Event& event) {
  Capture* capture = event.captured.capture.get();
  if (capture == nullptr) return Error::kNone;
  return capture->streams.empty() ? Error::kInvalidValue : Violate(*capture, Error::kCapturedEvent);
}

// Makes `stream` follow `point`, which draws it into that capture.
Error FollowCaptured(const std::shared_ptr<Stream>& stream, const CapturePoint& point) {
  Capture& capture = *point.capture;
  CapturePoint& own = stream->captured;
  if (capture.streams.empty()) return Error::kInvalidValue;
  if (capture.invalidated) return Error::kCaptureInvalidated;
  if (stream->kind == Stream::Kind::kLegacy) return Violate(capture, Error::kCaptureImplicit);
  if (own.capture == nullptr) {
    capture.streams.push_back(stream);
    own = {point.capture, {}, {{stream.get(), 1}}};
  } else if (own.capture != point.capture) {
    own.capture->invalidated = true;
    return Violate(capture, Error::kCaptureMerge);
  }
  own.frontier.insert(point.frontier.begin(), point.frontier.end());
  for (const auto& [other, steps] : point.steps) {
    own.steps[other] = std::max(own.steps[other], steps);
  }
  return Error::kNone;
}

}  // namespace

Error CreateEvent(bool timing, Handle* event) {
  Call call;
  STANDIN_TRY(Call::Admit());
  if (event == nullptr) return Error::kInvalidValue;
  *event = call.Add(call->events, Event{ThisThread().device, timing, {}, {}, {}});
  return Error::kNone;
}

Error DestroyEvent(Handle event) { return Call::Remove(Call()->events, event); }

Error RecordEvent(Handle event, Handle stream) {
  Call call;
  Event* record = nullptr;
  std::shared_ptr<Stream> target;
  STANDIN_TRY(Call::Find(call->events, event, &record));
  STANDIN_TRY(call.Find(stream, &target));
  if (record->device != target->device) return Error::kInvalidHandle;
  if (target->captured.capture != nullptr) {
    if (target->captured.capture->invalidated) return Error::kCaptureInvalidated;
    record->point = {};
  } else {
    STANDIN_TRY(call.TakeTurn(*target));
    if (record->timing) {
      record->time = std::make_shared<Clock::time_point>();
      target->queue->Push([time = record->time] { *time = Clock::now(); });
    }
    record->point = target->queue->Tail();
  }
  record->captured = target->captured;
  return Error::kNone;
}

Error WaitEvent(Handle stream, Handle event) {
  Call call;
  Event* awaited = nullptr;
  std::shared_ptr<Stream> waiter;
  STANDIN_TRY(Call::Find(call->events, event, &awaited));
  STANDIN_TRY(call.Find(stream, &waiter));
  Capture* capture = waiter->captured.capture.get();
  if (capture != nullptr && capture->invalidated) return Error::kCaptureInvalidated;
  if (awaited->captured.capture != nullptr) return FollowCaptured(waiter, awaited->captured);
  if (awaited->point.queue == nullptr) return Error::kNone;
  if (capture != nullptr) return Violate(*capture, Error::kCaptureIsolation);
  STANDIN_TRY(call.TakeTurn(*waiter));
  waiter->queue->PushWait(awaited->point);
  return Error::kNone;
}

Error AwaitEvent(Handle event, Patience patience) {
  Call call;
  Event* awaited = nullptr;
  STANDIN_TRY(Call::Find(call->events, event, &awaited));
  STANDIN_TRY(CheckNotCaptured(*awaited));
  STANDIN_TRY(call.CheckUnsafeCall());
  return call.Await({awaited->point}, patience);
}

Error GetElapsedTime(Handle start, Handle end, float* milliseconds) {
  Call call;
  Event* first = nullptr;
  Event* last = nullptr;
  STANDIN_TRY(Call::Find(call->events, start, &first));
  STANDIN_TRY(Call::Find(call->events, end, &last));
  if (milliseconds == nullptr) return Error::kInvalidValue;
  STANDIN_TRY(CheckNotCaptured(*first));
  STANDIN_TRY(CheckNotCaptured(*last));
  if (first->time == nullptr || last->time == nullptr || first->device != last->device) {
    return Error::kInvalidHandle;
  }
  if (!first->point.Reached() || !last->point.Reached()) return Error::kNotReady;
  *milliseconds = std::chrono::duration<float, std::milli>(*last->time - *first->time).count();
  return Error::kNone;
}

}  // namespace reprise::standin
