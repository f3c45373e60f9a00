// The names of a vendor's collective library, whose prefix REPRISE_GPU_CCL gives: nccl or mccl.
// REPRISE_GPU_CCL_LEVEL is 1, or 2 if it has averages, or 3 if it has bf16 too.
#ifndef REPRISE_GPU_COLLECTIVE_SIGNATURES_H_
#define REPRISE_GPU_COLLECTIVE_SIGNATURES_H_

#include "reprise/backend/collectives.h"
#include "reprise/gpu_call.h"

#define REPRISE_CCL_QUOTE(text) #text
#define REPRISE_CCL_TEXT(text) REPRISE_CCL_QUOTE(text)
#define REPRISE_CCL_PASTE(prefix, name) prefix##name
#define REPRISE_CCL_JOIN(prefix, name) REPRISE_CCL_PASTE(prefix, name)
// REPRISE_CCL(AllReduce) is the vendor's ncclAllReduce.
#define REPRISE_CCL(name) REPRISE_CCL_JOIN(REPRISE_GPU_CCL, name)
#define REPRISE_CCL_CALL(name, ...)                                \
  ::reprise::gpu::CollectiveResult(REPRISE_CCL(name)(__VA_ARGS__), \
                                   REPRISE_CCL_TEXT(REPRISE_CCL(name)))

#include REPRISE_CCL_TEXT(REPRISE_GPU_CCL.h)

namespace reprise::gpu {

using NativeCommunicator = REPRISE_CCL(Comm_t);

inline backend::Result CollectiveResult(REPRISE_CCL(Result_t) status, const char* call) {
  if (status == REPRISE_CCL(Success)) return {};
  // The library leaves the runtime's error behind.
  static_cast<void>(REPRISE_GPU(GetLastError)());
  return {Code::kUnavailable, static_cast<int>(status), call, REPRISE_CCL(GetErrorString)(status)};
}

inline REPRISE_CCL(DataType_t) CollectiveType(DType dtype) {
#if REPRISE_GPU_CCL_LEVEL >= 3
  if (dtype == DType::kBf16) return REPRISE_CCL(Bfloat16);
#endif
  if (dtype == DType::kI32) return REPRISE_CCL(Int32);
  return dtype == DType::kF32 ? REPRISE_CCL(Float) : REPRISE_CCL(Half);
}

inline REPRISE_CCL(RedOp_t) CollectiveOperation(comm::Reduction reduction) {
#if REPRISE_GPU_CCL_LEVEL >= 2
  if (reduction == comm::Reduction::kAverage) return REPRISE_CCL(Avg);
#endif
  if (reduction == comm::Reduction::kSum) return REPRISE_CCL(Sum);
  if (reduction == comm::Reduction::kProduct) return REPRISE_CCL(Prod);
  return reduction == comm::Reduction::kMin ? REPRISE_CCL(Min) : REPRISE_CCL(Max);
}

// What is only moved goes as bytes, so it needs no support for its dtype.
inline backend::Result RunCollective(NativeCommunicator ranks, const backend::Collective& call,
                                     NativeStream stream) {
  using Kind = backend::Collective::Kind;
  const size_t dst_bytes = call.dst_count * SizeOf(call.dtype);
  const size_t src_bytes = call.src_count * SizeOf(call.dtype);
  constexpr auto kByte = REPRISE_CCL(Char);
  switch (call.kind) {
    case Kind::kAllReduce:
      return REPRISE_CCL_CALL(AllReduce, call.src, call.dst, call.dst_count,
                              CollectiveType(call.dtype), CollectiveOperation(call.reduction),
                              ranks, stream);
    case Kind::kReduceScatter:
      return REPRISE_CCL_CALL(ReduceScatter, call.src, call.dst, call.dst_count,
                              CollectiveType(call.dtype), CollectiveOperation(call.reduction),
                              ranks, stream);
    case Kind::kAllGather:
      return REPRISE_CCL_CALL(AllGather, call.src, call.dst, src_bytes, kByte, ranks, stream);
    case Kind::kBroadcast:
      return REPRISE_CCL_CALL(Broadcast, call.src, call.dst, dst_bytes, kByte, call.from, ranks,
                              stream);
    case Kind::kSendReceive:
      break;
  }
  REPRISE_GPU_TRY(REPRISE_CCL_CALL(GroupStart, ));
  backend::Result result;
  if (src_bytes != 0) {
    result = REPRISE_CCL_CALL(Send, call.src, src_bytes, kByte, call.to, ranks, stream);
  }
  if (dst_bytes != 0 && result.ok()) {
    result = REPRISE_CCL_CALL(Recv, call.dst, dst_bytes, kByte, call.from, ranks, stream);
  }
  const backend::Result ended = REPRISE_CCL_CALL(GroupEnd, );
  return result.ok() ? ended : result;
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_COLLECTIVE_SIGNATURES_H_
