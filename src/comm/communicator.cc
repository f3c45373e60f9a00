// The calls' arguments. set_up.cc has Communicator::Create.
#include "reprise/comm/communicator.h"

#include <cstdint>

#include "comm/collective_call.h"
#include "reprise/enqueue.h"
#include "reprise/ops/arithmetic.h"

namespace reprise::comm {
namespace {

using CollectiveKind = backend::Collective::Kind;

template <class... Parts>
__attribute__((cold, noinline)) absl::Status BadArgument(const Parts&... parts) {
  return Error(Code::kInvalidArgument, parts...);
}

// Names the call, and ends any capture with the error.
__attribute__((cold, noinline)) absl::Status Refuse(StreamView stream, const char* name,
                                                    const absl::Status& error,
                                                    SourceLocation where) {
  return Enqueue(
      stream, name, {}, [&](void*) { return error; }, where);
}

bool IsSoundSide(const TensorView& view) {
  return view.present() && view.valid() && view.memory().kind() == MemoryKind::kDevice &&
         view.contiguous();
}

__attribute__((cold, noinline)) absl::Status SideError(const char* name, const TensorView& view) {
  if (!view.present()) return BadArgument(name, " is absent");
  if (!view.valid()) return BadArgument(name, " does not fit its memory");
  if (!view.contiguous()) {
    return BadArgument(name, " is ", view.ToString(), " with gaps; Convert it to a contiguous one");
  }
  return BadArgument(name, " is pinned memory; copy it to the device");
}

absl::Status CheckSide(const char* name, const TensorView& view) {
  return IsSoundSide(view) ? absl::OkStatus() : SideError(name, view);
}

absl::Status CheckRank(const char* name, int rank, int size) {
  if (rank >= 0 && rank < size) return absl::OkStatus();
  return BadArgument(name, " is ", rank, ", but the ranks are 0 to ", size - 1);
}

absl::Status CheckPeers(const Group& group, const backend::Collective& call) {
  REPRISE_RETURN_IF_ERROR(CheckRank("the rank to receive from", call.from, group.size()));
  REPRISE_RETURN_IF_ERROR(CheckRank("the rank to send to", call.to, group.size()));
  const size_t from_self = call.from == group.rank() ? call.dst_count : 0;
  const size_t to_self = call.to == group.rank() ? call.src_count : 0;
  if (from_self == to_self) return absl::OkStatus();
  return BadArgument("rank ", group.rank(), " would send itself ", to_self,
                     " elements and receive ", from_self, "; name another rank");
}

absl::Status CheckCounts(const Group& group, const backend::Collective& call, const TensorView& y,
                         const TensorView& x) {
  if (call.kind == CollectiveKind::kSendReceive) return CheckPeers(group, call);
  if (call.kind == CollectiveKind::kBroadcast) return CheckRank("root", call.from, group.size());
  const size_t gathered = call.kind == CollectiveKind::kAllGather ? group.size() : 1;
  const size_t scattered = call.kind == CollectiveKind::kReduceScatter ? group.size() : 1;
  if (call.dst_count * scattered != call.src_count * gathered) {
    return BadArgument("y is ", y.ToString(), " and x is ", x.ToString(),
                       ", but their elements must be as ", gathered, " to ", scattered);
  }
  if (call.reduction > Reduction::kAverage) return BadArgument("the reduction is not a known one");
  if (call.reduces() && call.dtype == DType::kI8) {
    return BadArgument("i8 can be moved but not reduced; Dequantise it first");
  }
  if (call.reduction == Reduction::kAverage && !IsFloat(call.dtype)) {
    return BadArgument("an average needs floats; use kSum, or Convert to f32");
  }
  return absl::OkStatus();
}

absl::Status CheckOverlap(const Group& group, const CollectiveCall& call) {
  const auto dst = reinterpret_cast<uintptr_t>(call.dst().data());
  const auto src = reinterpret_cast<uintptr_t>(call.src().data());
  if (dst >= src + call.src().size() || src >= dst + call.dst().size()) return absl::OkStatus();
  const CollectiveKind kind = call.collective.kind;
  const size_t in_y = kind == CollectiveKind::kAllGather ? group.rank() * call.src().size() : 0;
  const size_t in_x = kind == CollectiveKind::kReduceScatter ? group.rank() * call.dst().size() : 0;
  if (kind != CollectiveKind::kSendReceive && dst + in_y == src + in_x) return absl::OkStatus();
  return BadArgument("y overlaps x without being in place; give it memory of its own");
}

absl::Status CheckCall(const CommunicatorState& state, StreamView stream,
                       const CollectiveCall& call, const TensorView& y, const TensorView& x) {
  REPRISE_RETURN_IF_ERROR(GroupState::Of(state.group).status());
  if (stream.device() != state.device) {
    return Error(Code::kWrongDevice, "the communicator is on ", state.device.name(),
                 " and the stream on ", stream.device().name());
  }
  REPRISE_RETURN_IF_ERROR(CheckSide("x", x));
  REPRISE_RETURN_IF_ERROR(CheckSide("y", y));
  if (y.dtype() != x.dtype()) {
    return BadArgument("y is ", y.ToString(), " and x is ", x.ToString(), "; give them one dtype");
  }
  const bool only_read = call.collective.kind == CollectiveKind::kBroadcast &&
                         call.collective.from == state.group.rank();
  if (call.dst().read_only() && !only_read) return BadArgument("the output is read-only");
  REPRISE_RETURN_IF_ERROR(CheckCounts(state.group, call.collective, y, x));
  return CheckOverlap(state.group, call);
}

// Small enough for registers.
struct Operation {
  CollectiveKind kind;
  Reduction reduction;
  int from, to;
};

// One body, since a library call leaves little of the caller's code in the processor's cache.
__attribute__((flatten)) absl::Status CheckAndQueue(const std::shared_ptr<CommunicatorState>& state,
                                                    StreamView stream, const char* name,
                                                    Operation operation, const TensorView& y,
                                                    const TensorView& x, SourceLocation where) {
  const auto count = [](const TensorView& view) {
    return view.memory().size() / SizeOf(view.dtype());
  };
  const CollectiveCall call = {name,
                               {operation.kind, x.dtype(), operation.reduction, operation.from,
                                operation.to, count(y), count(x), y.data(), x.data()},
                               {y.memory(), x.memory()},
                               where};
  if (const absl::Status error = CheckCall(*state, stream, call, y, x); !error.ok()) {
    return Refuse(stream, name, error, where);
  }
  return y.empty() && x.empty() ? absl::OkStatus() : QueueCollective(state, stream, call);
}

Operation Reducing(CollectiveKind kind, Reduction reduction) { return {kind, reduction, 0, 0}; }

Operation Moving(CollectiveKind kind, int from = 0, int to = 0) {
  return {kind, Reduction::kSum, from, to};
}

TensorView NoElements(DType dtype) { return {BufferView(), dtype, {0}}; }

}  // namespace

const Group& Communicator::group() const { return state_->group; }
Device Communicator::device() const { return state_->device; }
int Communicator::ranks_sharing_memory() const { return state_->ranks_sharing_memory; }
CollectiveMode Communicator::mode() const { return state_->mode; }
const std::string& Communicator::description() const { return state_->description; }

void* Communicator::native_handle() const {
  return state_->library == nullptr ? nullptr : state_->library->handle();
}

absl::Status Communicator::AllReduce(StreamView stream, const TensorView& y, const TensorView& x,
                                     Reduction reduction, SourceLocation where) const {
  return CheckAndQueue(state_, stream, "AllReduce", Reducing(CollectiveKind::kAllReduce, reduction),
                       y, x, where);
}

absl::Status Communicator::ReduceScatter(StreamView stream, const TensorView& y,
                                         const TensorView& x, Reduction reduction,
                                         SourceLocation where) const {
  return CheckAndQueue(state_, stream, "ReduceScatter",
                       Reducing(CollectiveKind::kReduceScatter, reduction), y, x, where);
}

absl::Status Communicator::AllGather(StreamView stream, const TensorView& y, const TensorView& x,
                                     SourceLocation where) const {
  return CheckAndQueue(state_, stream, "AllGather", Moving(CollectiveKind::kAllGather), y, x,
                       where);
}

absl::Status Communicator::Broadcast(StreamView stream, const TensorView& x, int root,
                                     SourceLocation where) const {
  return CheckAndQueue(state_, stream, "Broadcast", Moving(CollectiveKind::kBroadcast, root), x, x,
                       where);
}

absl::Status Communicator::Send(StreamView stream, const TensorView& x, int to,
                                SourceLocation where) const {
  return CheckAndQueue(state_, stream, "Send", Moving(CollectiveKind::kSendReceive, 0, to),
                       NoElements(x.dtype()), x, where);
}

absl::Status Communicator::Receive(StreamView stream, const TensorView& y, int from,
                                   SourceLocation where) const {
  return CheckAndQueue(state_, stream, "Receive", Moving(CollectiveKind::kSendReceive, from), y,
                       NoElements(y.dtype()), where);
}

absl::Status Communicator::SendReceive(StreamView stream, const TensorView& y, int from,
                                       const TensorView& x, int to, SourceLocation where) const {
  return CheckAndQueue(state_, stream, "SendReceive",
                       Moving(CollectiveKind::kSendReceive, from, to), y, x, where);
}

absl::Status Communicator::LinearAllReduce(StreamView stream, const TensorView& y,
                                           const TensorView& x, const ops::Weight& weight,
                                           const ops::LinearOptions& options,
                                           SourceLocation where) const {
  const TensorView& residual = options.residual;
  absl::Status error = CheckSide("y", y);
  if (options.norm.kind != ops::NormKind::kNone || options.gated ||
      options.activation != ops::Activation::kNone) {
    error = BadArgument("a norm, gate or activation needs whole rows; apply it on its own");
  } else if (residual.present() &&
             (residual.shape() != y.shape() || residual.dtype() != y.dtype())) {
    error = BadArgument("the residual is ", residual.ToString(), ", but y is ", y.ToString());
  }
  if (!error.ok()) return Refuse(stream, "LinearAllReduce", error, where);

  ops::LinearOptions own;
  if (rank() == 0) own.bias = options.bias;
  if (!residual.present()) {
    REPRISE_RETURN_IF_ERROR(ops::Linear(stream, y, x, weight, own, where));
    return AllReduce(stream, y, y, Reduction::kSum, where);
  }
  // Added last: as part of one rank's share, it would swallow the others' low bits in turn.
  REPRISE_ASSIGN_OR_RETURN(const Tensor sum, Tensor::Allocate(stream, y.dtype(), y.shape(), where));
  REPRISE_RETURN_IF_ERROR(LinearAllReduce(stream, sum, x, weight, own, where));
  return ops::Add(stream, y, sum, residual, where);
}

absl::Status Communicator::Watch(absl::FunctionRef<absl::Status()> work) const {
  GroupState& group = GroupState::Of(state_->group);
  // Staged calls time their own waits, and what comes between them may be slow.
  const GroupState::Deadline deadline(group,
                                      state_->library != nullptr ? "queued collectives" : nullptr);
  absl::Status own = work();
  REPRISE_RETURN_IF_ERROR(group.status());
  return own;
}

absl::Status Communicator::Synchronize(StreamView stream, SourceLocation where) const {
  return Watch([&] { return stream.Synchronize(where); });
}

}  // namespace reprise::comm
