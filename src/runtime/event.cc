#include "reprise/event.h"

#include <utility>

#include "runtime/access.h"
#include "runtime/capture_state.h"
#include "runtime/device_state.h"
#include "runtime/host_function.h"
#include "runtime/stream_state.h"

namespace reprise {
namespace internal {

struct EventState {
  enum class Record { kNone, kQueued, kCaptured };

  EventState(DeviceState& owner, backend::EventHandle handle, EventTiming mode)
      : device(owner), native(handle), timing(mode) {}
  EventState(const EventState&) = delete;
  EventState& operator=(const EventState&) = delete;
  ~EventState() { device.Destroy(&backend::Driver::DestroyEvent, native); }

  // Refuses `call` if the latest record was captured, since that has no time of its own.
  absl::Status CheckNotCaptured(const char* call, SourceLocation where) const {
    if (record != Record::kCaptured) return absl::OkStatus();
    const absl::Status refusal =
        Error(Code::kNotAllowedInCapture, Describe(call, where),
              ": the event was last recorded inside a capture; record it after the launch instead");
    const auto open = capture.lock();
    return open == nullptr ? refusal : open->Fail(refusal);
  }

  DeviceState& device;
  const backend::EventHandle native;
  const EventTiming timing;
  Record record = Record::kNone;
  bool on_exposed_stream = false;  // So the record may be in someone else's capture.
  std::weak_ptr<CaptureState> capture;
  CaptureState::Point point;
};

}  // namespace internal

using internal::Access;
using internal::EventState;

Event::Event(std::unique_ptr<EventState> state) : state_(std::move(state)) {}
Event::Event(Event&& other) noexcept = default;
Event& Event::operator=(Event&& other) noexcept = default;
Event::~Event() = default;

absl::StatusOr<Event> Event::Create(Device device, EventTiming timing) {
  internal::DeviceState& state = Access::State(device);
  backend::EventHandle native = nullptr;
  REPRISE_RETURN_IF_ERROR(
      state.Call(&backend::Driver::CreateEvent, timing == EventTiming::kOn, &native));
  return Event(std::make_unique<EventState>(state, native, timing));
}

Device Event::device() const { return state_->device.handle(); }

absl::Status Event::Record(StreamView stream, SourceLocation where) {
  EventState& event = *state_;
  internal::StreamState& queue = Access::State(stream);
  const auto record = [&] {
    if (&queue.device() != &event.device) {
      return Error(Code::kWrongDevice, internal::Describe("Event::Record", where),
                   ": the event is on ", event.device.name(), " and the stream on ",
                   queue.device().name());
    }
    return event.device.Call(&backend::Driver::RecordEvent, event.native, queue.native());
  };
  if (const auto capture = queue.capture()) {
    REPRISE_ASSIGN_OR_RETURN(event.point, capture->RecordEvent(queue, record));
    event.capture = capture;
    event.record = EventState::Record::kCaptured;
    return absl::OkStatus();
  }
  REPRISE_RETURN_IF_ERROR(internal::CaptureBodyScope::CheckOutside("Event::Record", where));
  REPRISE_RETURN_IF_ERROR(record());
  event.record = EventState::Record::kQueued;
  event.on_exposed_stream = queue.exposed();
  return absl::OkStatus();
}

absl::Status Event::Query(SourceLocation where) const {
  REPRISE_RETURN_IF_ERROR(state_->CheckNotCaptured("Event::Query", where));
  return state_->device.Call(&backend::Driver::QueryEvent, state_->native);
}

absl::Status Event::Synchronize(SourceLocation where) const {
  constexpr const char* kCall = "Event::Synchronize";
  REPRISE_RETURN_IF_ERROR(internal::CheckMayBlock(kCall, where));
  REPRISE_RETURN_IF_ERROR(state_->CheckNotCaptured(kCall, where));
  REPRISE_RETURN_IF_ERROR(internal::CaptureBodyScope::CheckWaitOutside(kCall, where));
  return state_->device.Call(&backend::Driver::SynchronizeEvent, state_->native);
}

absl::StatusOr<float> Event::MillisecondsSince(const Event& start, SourceLocation where) const {
  constexpr const char* kCall = "Event::MillisecondsSince";
  for (const EventState* event : {start.state_.get(), state_.get()}) {
    REPRISE_RETURN_IF_ERROR(event->CheckNotCaptured(kCall, where));
    if (event->timing != EventTiming::kOn || event->record == EventState::Record::kNone) {
      return Error(Code::kInvalidArgument, kCall,
                   ": create both events with EventTiming::kOn, and record them first");
    }
  }
  if (start.device() != device()) {
    return Error(Code::kWrongDevice, kCall, ": the events are on ", start.device().name(), " and ",
                 device().name());
  }
  float milliseconds = 0;
  REPRISE_RETURN_IF_ERROR(state_->device.Call(&backend::Driver::GetElapsedTime,
                                              start.state_->native, state_->native, &milliseconds));
  return milliseconds;
}

absl::Status StreamView::Wait(const Event& event, SourceLocation where) const {
  constexpr const char* kCall = "Stream::Wait";
  const EventState& target = Access::State(event);
  internal::DeviceState& device = state_->device();
  REPRISE_RETURN_IF_ERROR(device.Usable());
  const auto wait = [&] {
    if (!device.SharesDriverWith(target.device)) {
      return Error(Code::kWrongDevice, internal::Describe(kCall, where), ": a stream on ",
                   device.name(), " cannot wait for an event on ", target.device.name(),
                   "; synchronise the event on the host instead");
    }
    return device.Call(&backend::Driver::WaitEvent, state_->native(), target.native);
  };
  const auto ours = state_->capture();
  const auto theirs =
      target.record == EventState::Record::kCaptured ? target.capture.lock() : nullptr;
  if (ours != nullptr && ours != theirs) {
    return ours->Fail(Error(Code::kNotAllowedInCapture, internal::Describe(kCall, where),
                            ": the event was not recorded in this capture; wait for it before the "
                            "capture or the launch instead"));
  }
  if (theirs != nullptr) return theirs->WaitEvent(*state_, target.point, wait, where);
  REPRISE_RETURN_IF_ERROR(target.CheckNotCaptured(kCall, where));
  REPRISE_RETURN_IF_ERROR(internal::CaptureBodyScope::CheckWaitOutside(kCall, where));
  if (target.on_exposed_stream) state_->Expose();
  return wait();
}

}  // namespace reprise
