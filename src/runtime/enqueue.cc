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

absl::Status SubmitEagerly(StreamState& stream, const Work& work,
                           absl::FunctionRef<absl::Status(void*)> launch) {
  REPRISE_RETURN_IF_ERROR(CheckViews(stream.device(), work.buffers, work.reach, nullptr));
  const TraceSpan span(work.name, work.where, &stream);
  for (const BufferView& view : work.buffers) {
    if (view.tracked() && view.size() != 0) {
      Block& block = *Access::BlockOf(view);
      block.pool->AddUser(block, stream);
    }
  }
  return stream.device().WhileCurrent([&] { return launch(stream.native()); });
}

}  // namespace

absl::Status Submit(StreamState& stream, const Work& work,
                    absl::FunctionRef<absl::Status(void*)> launch) {
  DeviceState& device = stream.device();
  REPRISE_RETURN_IF_ERROR(device.Usable());
  const ProfilerRange range(work.name);
  if (const auto capture = stream.capture()) {
    REPRISE_RETURN_IF_ERROR(CaptureBodyScope::CheckOutside(work.name, work.where, capture.get()));
    absl::Status status = CheckViews(device, work.buffers, work.reach, capture.get());
    if (status.ok()) {
      REPRISE_RETURN_IF_ERROR(capture->AddWork(stream, work));
      status = device.WhileCurrent([&] { return launch(stream.native()); });
    }
    return status.ok() ? status : capture->Fail(Annotate(status, Describe(work.name, work.where)));
  }
  REPRISE_RETURN_IF_ERROR(CaptureBodyScope::CheckOutside(work.name, work.where));
  absl::Status status = SubmitEagerly(stream, work, launch);
  if (!status.ok()) status = Annotate(status, Describe(work.name, work.where));
  return status;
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
  return internal::Submit(internal::Access::State(stream), {name, buffers, where}, launch);
}

absl::Status Enqueue(StreamView stream, const char* name, absl::Span<const BufferView> buffers,
                     absl::FunctionRef<GraphKey()> arguments,
                     absl::FunctionRef<absl::Status(void*)> launch, SourceLocation where) {
  return internal::Submit(internal::Access::State(stream), {name, buffers, where, &arguments},
                          launch);
}

absl::Status Use(StreamView stream, BufferView buffer, SourceLocation where) {
  return Enqueue(
      stream, "Use", {buffer}, [](void*) { return absl::OkStatus(); }, where);
}

absl::Status ToStatus(Device device, const backend::Result& result) {
  return internal::Access::State(device).Check(result);
}

}  // namespace reprise
