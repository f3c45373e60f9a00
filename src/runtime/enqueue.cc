#include "reprise/enqueue.h"

#include "runtime/access.h"
#include "runtime/capture_state.h"
#include "runtime/device_state.h"
#include "runtime/submit.h"
#include "runtime/trace.h"

namespace reprise {
namespace internal {
namespace {

absl::Status CheckOtherDevice(const DeviceState& device, const BufferView& view, Reach reach,
                              bool capturing) {
  const DeviceState& owner = *Access::DeviceOf(view);
  if (device.SharesDriverWith(owner)) {
    if (view.kind() == MemoryKind::kPinned) return absl::OkStatus();
    if (!capturing && (reach == Reach::kWholeBackend || device.CanReach(owner))) {
      return absl::OkStatus();
    }
  }
  return Error(Code::kWrongDevice, "a buffer is on ", owner.name(), " and the ",
               capturing ? "capture" : "stream", " on ", device.name());
}

absl::Status CheckViews(const DeviceState& device, absl::Span<const BufferView> views, Reach reach,
                        const CaptureState* capture) {
  for (const BufferView& view : views) {
    if (!view.valid()) return Error(Code::kInvalidArgument, "a view does not fit its memory");
    if (view.size() == 0) continue;
    if (Access::WasFreed(view)) {
      return Error(Code::kUseAfterFree, "a view of ", view.size(),
                   " bytes has outlived its buffer, or the capture that the buffer was made in");
    }
    if (Access::DeviceOf(view) != &device) {
      REPRISE_RETURN_IF_ERROR(CheckOtherDevice(device, view, reach, capture != nullptr));
    }
    const Block* block = Access::BlockOf(view);
    if (block == nullptr) continue;
    const CaptureState* maker = block->temporary_of.load(std::memory_order_acquire);
    if (maker != nullptr && maker != capture) {
      return Error(Code::kEscapedTemporary, "the buffer from ",
                   Describe("Buffer::Allocate", block->site),
                   " exists only inside its capture; use Buffer::AllocateOutput");
    }
  }
  return absl::OkStatus();
}

// Whether `view` is sound and already declared on `stream`, as nearly all are.
bool NeedsNothing(const BufferView& view, const StreamState& stream) {
  const Block* block = Access::BlockOf(view);
  if (block == nullptr) return view.size() == 0 && view.valid();
  return view.valid() && !Access::WasFreed(view) && Access::DeviceOf(view) == &stream.device() &&
         block->temporary_of.load(std::memory_order_acquire) == nullptr &&
         block->IsKnownUser(stream);
}

__attribute__((noinline)) absl::Status Declare(StreamState& stream, const Work& work) {
  REPRISE_RETURN_IF_ERROR(CheckViews(stream.device(), work.buffers, work.reach, nullptr));
  for (const BufferView& view : work.buffers) {
    if (view.size() != 0) HoldBackFor(stream, view);
  }
  return absl::OkStatus();
}

__attribute__((cold, noinline)) absl::Status NameTheCall(const absl::Status& error,
                                                         const Work& work) {
  return Annotate(error, Describe(work.name, work.where));
}

__attribute__((noinline)) absl::Status SubmitToCapture(
    StreamState& stream, const Work& work, absl::FunctionRef<absl::Status(void*)> launch) {
  const auto capture = stream.capture();
  if (capture == nullptr) return Submit(stream, work, launch);  // It has just ended.
  REPRISE_RETURN_IF_ERROR(CaptureBodyScope::CheckOutside(work.name, work.where, capture.get()));
  absl::Status status = CheckViews(stream.device(), work.buffers, work.reach, capture.get());
  if (status.ok()) {
    REPRISE_RETURN_IF_ERROR(capture->AddWork(stream, work));
    status = stream.device().WhileCurrent([&] { return launch(stream.native()); });
  }
  return status.ok() ? status : capture->Fail(NameTheCall(status, work));
}

// Inlined, since every eager call passes through it. Flattening its callers instead would take in
// the tracer and the logger too, which takes a sanitized build a quarter of an hour.
[[gnu::always_inline]] inline absl::Status CheckAndLaunch(
    StreamState& stream, const Work& work, absl::FunctionRef<absl::Status(void*)> launch) {
  REPRISE_RETURN_IF_ERROR(stream.device().Usable());
  const ProfilerRange range(work.name);
  if (stream.capturing()) return SubmitToCapture(stream, work, launch);
  REPRISE_RETURN_IF_ERROR(CaptureBodyScope::CheckOutside(work.name, work.where));
  for (const BufferView& view : work.buffers) {
    if (NeedsNothing(view, stream)) continue;
    if (const absl::Status status = Declare(stream, work); !status.ok()) {
      return NameTheCall(status, work);
    }
    break;
  }
  const TraceSpan span(work.name, work.where, &stream);
  absl::Status status = stream.device().WhileCurrent([&] { return launch(stream.native()); });
  if (!status.ok()) status = NameTheCall(status, work);
  return status;
}

}  // namespace

absl::Status Submit(StreamState& stream, const Work& work,
                    absl::FunctionRef<absl::Status(void*)> launch) {
  return CheckAndLaunch(stream, work, launch);
}

void HoldBackFor(StreamState& stream, const BufferView& view) {
  if (!view.tracked() || Access::WasFreed(view)) return;
  Block& block = *Access::BlockOf(view);
  if (block.temporary_of.load(std::memory_order_acquire) == nullptr) {
    block.pool->AddUser(block, stream);
  }
}

}  // namespace internal

absl::Status Enqueue(StreamView stream, const char* name, absl::Span<const BufferView> buffers,
                     absl::FunctionRef<absl::Status(void*)> launch, SourceLocation where) {
  return internal::CheckAndLaunch(internal::Access::State(stream), {name, buffers, where}, launch);
}

absl::Status Enqueue(StreamView stream, const char* name, absl::Span<const BufferView> buffers,
                     absl::FunctionRef<GraphKey()> arguments,
                     absl::FunctionRef<absl::Status(void*)> launch, SourceLocation where) {
  return internal::CheckAndLaunch(internal::Access::State(stream),
                                  {name, buffers, where, &arguments}, launch);
}

absl::Status Use(StreamView stream, BufferView buffer, SourceLocation where) {
  return Enqueue(
      stream, "Use", {buffer}, [](void*) { return absl::OkStatus(); }, where);
}

absl::Status ToStatus(Device device, const backend::Result& result) {
  return internal::Access::State(device).Check(result);
}

}  // namespace reprise
