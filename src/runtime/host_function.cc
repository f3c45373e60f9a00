#include "runtime/host_function.h"

#include <functional>
#include <memory>
#include <utility>

#include "reprise/enqueue.h"
#include "runtime/access.h"
#include "runtime/capture_state.h"
#include "runtime/device_state.h"
#include "runtime/stream_state.h"

namespace reprise {
namespace {

thread_local bool in_host_function = false;

void RunHostFunction(void* function) noexcept {
  in_host_function = true;
  (*static_cast<std::function<void()>*>(function))();
  in_host_function = false;
}

}  // namespace

absl::Status internal::CheckMayBlock(const char* call, SourceLocation where) {
  if (!in_host_function) return absl::OkStatus();
  return Error(Code::kInvalidArgument, Describe(call, where),
               ": a host function must not call Reprise; signal another thread instead");
}

absl::Status StreamView::LaunchHostFunction(std::function<void()> function,
                                            SourceLocation where) const {
  constexpr const char* kCall = "Stream::LaunchHostFunction";
  internal::DeviceState& device = state_->device();
  const auto capture = state_->capture();
  // Nothing would keep the function alive for a graph that is not ours.
  if (capture == nullptr) REPRISE_RETURN_IF_ERROR(state_->CheckNotCapturing(kCall, "", where));
  auto kept = std::make_shared<std::function<void()>>(std::move(function));
  const auto launch = [&](void* native) {
    if (!*kept) return Error(Code::kInvalidArgument, "the function is empty");
    return device.Check(device.driver().LaunchHostFunction(native, &RunHostFunction, kept.get()));
  };
  REPRISE_RETURN_IF_ERROR(Enqueue(*this, kCall, {}, launch, where));
  if (capture != nullptr) {
    capture->KeepAlive(std::move(kept));
  } else {
    device.RetireHostFunction(std::move(kept), state_->shared_from_this());
  }
  return absl::OkStatus();
}

}  // namespace reprise
