#include "comm/collective_call.h"

#include <algorithm>

#include "reprise/copy.h"
#include "reprise/enqueue.h"
#include "reprise/graph.h"
#include "reprise/ops/arithmetic.h"
#include "reprise/ops/convert.h"
#include "runtime/access.h"
#include "runtime/capture_state.h"
#include "runtime/stream_state.h"

namespace reprise::comm {
namespace {

using SharedState = std::shared_ptr<CommunicatorState>;

absl::Status CallLibrary(LibraryLink& library, StreamView stream, const CollectiveCall& call) {
  const backend::Collective& collective = call.collective;
  const auto arguments = [&] {
    return GraphKey(collective.dtype, collective.reduction, collective.from, collective.to);
  };
  const auto launch = [&](void* native) __attribute__((flatten)) {
    return library.Run(call.name, collective, native);
  };
  return Enqueue(stream, call.name, call.buffers, arguments, launch, call.where);
}

absl::Status CallOnHost(GroupState& group, StreamView stream, const CollectiveCall& call) {
  // This rank's own work may take any time. If it has stalled, the others time out.
  REPRISE_RETURN_IF_ERROR(stream.Synchronize(call.where));
  const GroupState::Deadline deadline(group, call.name);
  return group.Run(call.collective);
}

// In place in one pinned buffer, which spares the link a copy of the rank's own part.
absl::Status CallThroughPinned(GroupState& group, StreamView stream, const CollectiveCall& call) {
  using Kind = backend::Collective::Kind;
  const Kind kind = call.collective.kind;
  const size_t in = call.src().size();
  const size_t out = call.dst().size();
  const size_t src_at = kind == Kind::kAllGather ? group.rank() * in : 0;
  size_t dst_at = kind == Kind::kReduceScatter ? group.rank() * out : 0;
  if (kind == Kind::kSendReceive) dst_at = in;
  REPRISE_ASSIGN_OR_RETURN(
      const Buffer pinned,
      Buffer::AllocatePinned(stream.device(), std::max(in, dst_at + out), call.where));
  const BufferView src = pinned.Slice(src_at, in);
  const BufferView dst = pinned.Slice(dst_at, out);
  const bool is_root = kind == Kind::kBroadcast && call.collective.from == group.rank();
  if (kind != Kind::kBroadcast || is_root) {
    REPRISE_RETURN_IF_ERROR(Copy(stream, src, call.src(), call.where));
  }
  CollectiveCall staged = call;
  staged.SetMemory(dst, src);
  REPRISE_RETURN_IF_ERROR(CallOnHost(group, stream, staged));
  return is_root ? absl::OkStatus() : Copy(stream, call.dst(), dst, call.where);
}

__attribute__((noinline)) absl::Status QueueSection(const SharedState& state, StreamView stream,
                                                    const CollectiveCall& call) {
  const auto section = [state, call](StreamView on, absl::Span<const BufferView> buffers) {
    CollectiveCall now = call;
    now.SetMemory(buffers[0], buffers[1]);
    if (state->library != nullptr) return CallLibrary(*state->library, on, now);
    GroupState& group = GroupState::Of(state->group);
    const absl::Status status = on.device().Supports(Feature::kHostAddressable)
                                    ? CallOnHost(group, on, now)
                                    : CallThroughPinned(group, on, now);
    return status.ok() ? status : group.Fail(status);
  };
  return EagerSection(stream, call.name, call.buffers, section, call.where);
}

__attribute__((noinline)) void TieCaptureTo(const SharedState& state, StreamView stream) {
  if (const auto capture = internal::Access::State(stream).capture()) capture->DependOn(state);
}

absl::Status QueueDirectly(const SharedState& state, StreamView stream,
                           const CollectiveCall& call) {
  if (state->mode == CollectiveMode::kGraphNodes) {
    if (internal::Access::State(stream).capturing()) TieCaptureTo(state, stream);
    return CallLibrary(*state->library, stream, call);
  }
  return QueueSection(state, stream, call);
}

// For a dtype or an average that the link lacks.
__attribute__((noinline)) absl::Status QueueInF32(const SharedState& state, StreamView stream,
                                                  CollectiveCall call) {
  backend::Collective& collective = call.collective;
  const auto inputs = static_cast<int64_t>(collective.src_count);
  const auto outputs = static_cast<int64_t>(collective.dst_count);
  const TensorView y(call.dst(), collective.dtype, {outputs});
  const TensorView x(call.src(), collective.dtype, {inputs});
  REPRISE_ASSIGN_OR_RETURN(const Tensor wide,
                           Tensor::Allocate(stream, DType::kF32, {inputs}, call.where));
  REPRISE_RETURN_IF_ERROR(ops::Convert(stream, wide, x, call.where));
  const TensorView total =
      wide.view().Slice(0, inputs == outputs ? 0 : state->group.rank() * outputs, outputs);
  const bool averages = collective.reduction == Reduction::kAverage;
  if (averages) collective.reduction = Reduction::kSum;
  collective.dtype = DType::kF32;
  call.SetMemory(total.memory(), wide.memory());
  REPRISE_RETURN_IF_ERROR(QueueDirectly(state, stream, call));
  if (averages) {
    REPRISE_RETURN_IF_ERROR(
        ops::Divide(stream, total, total, static_cast<float>(state->group.size()), call.where));
  }
  return ops::Convert(stream, y, total, call.where);
}

}  // namespace

__attribute__((flatten)) absl::Status QueueCollective(const SharedState& state, StreamView stream,
                                                      const CollectiveCall& call) {
  const backend::Collective& collective = call.collective;
  const bool direct = state->library != nullptr
                          ? state->library->CanReduce(collective.dtype, collective.reduction)
                          : SizeOf(collective.dtype) == sizeof(float) &&
                                collective.reduction != Reduction::kAverage;
  return direct || !collective.reduces() ? QueueDirectly(state, stream, call)
                                         : QueueInF32(state, stream, call);
}

}  // namespace reprise::comm
