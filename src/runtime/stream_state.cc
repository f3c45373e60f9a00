#include "runtime/stream_state.h"

#include <utility>

#include "runtime/access.h"
#include "runtime/capture_state.h"
#include "runtime/device_state.h"

namespace reprise::internal {

absl::StatusOr<uint64_t> StreamState::AskCaptureId() const {
  uint64_t id = 0;
  REPRISE_RETURN_IF_ERROR(device_.Call(&backend::Driver::GetCaptureId, native_, &id));
  return id;
}

absl::Status StreamState::RefuseIfCapturing(const char* call, const char* advice,
                                            SourceLocation where) const {
  REPRISE_RETURN_IF_ERROR(device_.Usable());
  if (const auto ours = capture()) {
    return ours->Fail(Error(Code::kNotAllowedInCapture, Describe(call, where),
                            " is not allowed during a capture; ", advice));
  }
  const absl::Status status = CheckNoForeignCapture();
  return status.ok() ? status : Annotate(status, Describe(call, where));
}

absl::Status StreamState::CheckNoForeignCapture() const {
  if (!exposed()) return absl::OkStatus();
  REPRISE_ASSIGN_OR_RETURN(const uint64_t id, AskCaptureId());
  if (id == 0) return absl::OkStatus();
  return Error(
      Code::kNotAllowedInCapture,
      "the stream is in a capture that was begun outside Reprise; do this before or after");
}

absl::Status StreamState::EnterCapture(const std::shared_ptr<CaptureState>& capture,
                                       absl::FunctionRef<absl::Status()> start) {
  const std::lock_guard lock(mutex_);
  if (capture_ != nullptr) {
    return Error(Code::kNotAllowedInCapture, "the stream is already in another capture");
  }
  REPRISE_RETURN_IF_ERROR(CheckNoForeignCapture());
  REPRISE_ASSIGN_OR_RETURN(std::shared_ptr<Fence> fence, Fence::Record(device_, native_));
  REPRISE_RETURN_IF_ERROR(start());
  last_fence_ = std::move(fence);
  capture_ = capture;
  capturing_.store(true, std::memory_order_release);
  return absl::OkStatus();
}

void StreamState::LeaveCapture() {
  const std::lock_guard lock(mutex_);
  capturing_.store(false, std::memory_order_release);
  capture_ = nullptr;
  if (closed()) {
    DestroyNative();
  } else {
    last_fence_ = nullptr;
  }
}

absl::StatusOr<std::shared_ptr<Fence>> StreamState::MakeFence() {
  const std::lock_guard lock(mutex_);
  if (last_fence_ != nullptr) return last_fence_;
  REPRISE_RETURN_IF_ERROR(CheckNoForeignCapture());
  return Fence::Record(device_, native_);
}

bool StreamState::Idle() {
  const std::lock_guard lock(mutex_);
  if (last_fence_ != nullptr) return last_fence_->Reached();
  return CheckNoForeignCapture().ok() && device_.Call(&backend::Driver::QueryStream, native_).ok();
}

void StreamState::Close() {
  if (device_.forked()) return;
  if (const auto ours = capture()) {
    ours->Fail(Error(Code::kCaptureInvalidated, "a stream was destroyed during its capture"))
        .IgnoreError();
  }
  const std::lock_guard lock(mutex_);
  closed_.store(true, std::memory_order_release);
  if (capture_ != nullptr) return;  // LeaveCapture destroys it.
  // In someone else's capture no real work can be waited for; Stream::Borrow's rules cover that.
  if (CheckNoForeignCapture().ok()) {
    last_fence_ = Fence::Record(device_, native_).value_or(nullptr);
    if (last_fence_ == nullptr) {
      device_.Call(&backend::Driver::SynchronizeStream, native_).IgnoreError();
    }
  }
  if (last_fence_ == nullptr) last_fence_ = std::make_shared<Fence>(device_);
  DestroyNative();
}

void StreamState::DestroyNative() {
  if (ownership_ == Ownership::kOwned) device_.Destroy(&backend::Driver::DestroyStream, native_);
}

}  // namespace reprise::internal
