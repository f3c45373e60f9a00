#include "reprise/stream.h"

#include <utility>

#include "runtime/access.h"
#include "runtime/capture_state.h"
#include "runtime/device_state.h"
#include "runtime/host_function.h"
#include "runtime/stream_state.h"
#include "runtime/trace.h"

namespace reprise {

using internal::Access;
using internal::StreamState;

Device StreamView::device() const { return state_->device().handle(); }

void* StreamView::native_handle() const {
  state_->Expose();
  return state_->native();
}

absl::Status StreamView::Query(SourceLocation where) const {
  REPRISE_RETURN_IF_ERROR(
      state_->CheckNotCapturing("Stream::Query", "captured work has not run yet", where));
  return state_->device().Call(&backend::Driver::QueryStream, state_->native());
}

absl::Status StreamView::Synchronize(SourceLocation where) const {
  constexpr const char* kCall = "Stream::Synchronize";
  REPRISE_RETURN_IF_ERROR(internal::CheckMayBlock(kCall, where));
  REPRISE_RETURN_IF_ERROR(state_->CheckNotCapturing(kCall, "wait after the launch instead", where));
  REPRISE_RETURN_IF_ERROR(internal::CaptureBodyScope::CheckWaitOutside(kCall, where));
  REPRISE_RETURN_IF_ERROR(
      state_->device().Call(&backend::Driver::SynchronizeStream, state_->native()));
  state_->device().CollectRetired();
  internal::FlushTrace();
  return absl::OkStatus();
}

absl::StatusOr<CaptureInfo> StreamView::GetCaptureInfo() const {
  REPRISE_RETURN_IF_ERROR(state_->device().Usable());
  if (const auto capture = state_->capture()) {
    return CaptureInfo{capture->failed() ? CaptureStatus::kFailed : CaptureStatus::kActive,
                       capture->id()};
  }
  if (!state_->exposed()) return CaptureInfo{};
  REPRISE_ASSIGN_OR_RETURN(const uint64_t id, state_->AskCaptureId());
  return CaptureInfo{id == 0 ? CaptureStatus::kNone : CaptureStatus::kForeign, id};
}

void StreamView::SetForeignCaptureScratch(const BufferView& scratch) const {
  if (!state_->device().forked()) state_->set_foreign_capture_scratch(scratch);
}

BufferView StreamView::foreign_capture_scratch() const {
  return state_->device().forked() ? BufferView() : state_->foreign_capture_scratch();
}

Stream::Stream(std::shared_ptr<StreamState> state)
    : StreamView(state.get()), owner_(std::move(state)) {}

absl::StatusOr<Stream> Stream::Create(Device device, StreamPriority priority) {
  internal::DeviceState& state = Access::State(device);
  backend::StreamHandle native = nullptr;
  REPRISE_RETURN_IF_ERROR(
      state.Call(&backend::Driver::CreateStream, static_cast<int>(priority), &native));
  return Stream(std::make_shared<StreamState>(state, native, StreamState::Ownership::kOwned));
}

absl::StatusOr<Stream> Stream::Borrow(Device device, void* native_handle) {
  auto state = std::make_shared<StreamState>(Access::State(device), native_handle,
                                             StreamState::Ownership::kBorrowed);
  // The cheapest call by which the driver can reject the handle.
  REPRISE_RETURN_IF_ERROR(state->AskCaptureId().status());
  return Stream(std::move(state));
}

Stream& Stream::operator=(Stream&& other) noexcept {
  Stream replaced(std::move(other));
  std::swap(state_, replaced.state_);
  owner_.swap(replaced.owner_);
  return *this;
}

Stream::~Stream() {
  if (owner_ != nullptr) owner_->Close();
}

}  // namespace reprise
