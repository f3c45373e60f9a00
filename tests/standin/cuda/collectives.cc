// NCCL's face.
#include "core/collectives.h"

#include <nccl.h>

#include <cstring>

#include "cuda/face.h"

namespace standin = reprise::standin;

namespace {

using Kind = standin::RankCall::Kind;

standin::Rank* RankOf(ncclComm_t comm) { return reinterpret_cast<standin::Rank*>(comm); }
ncclResult_t ResultOf(standin::RankError error) { return static_cast<ncclResult_t>(error); }

ncclResult_t QueueCall(Kind kind, const void* src, void* dst, size_t count, ncclDataType_t type,
                       ncclRedOp_t op, int peer, ncclComm_t comm, cudaStream_t stream) {
  if (comm == nullptr || type >= ncclNumTypes || op >= ncclNumOps) return ncclInvalidArgument;
  return ResultOf(standin::QueueRankCall(
      *RankOf(comm), {kind, src, dst, count, static_cast<standin::RankElement>(type),
                      static_cast<standin::RankFold>(op), peer, standin::ToHandle(stream)}));
}

}  // namespace

const char* ncclGetErrorString(ncclResult_t result) {
  constexpr const char* kTexts[] = {
      "no error",       "unhandled cuda error", "unhandled system error",
      "internal error", "invalid argument",     "invalid usage"};
  return kTexts[result];
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId) {
  const uint64_t id = standin::MakeRankId();
  std::memcpy(uniqueId->internal, &id, sizeof(id));
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank) {
  uint64_t id = 0;
  std::memcpy(&id, commId.internal, sizeof(id));
  return ResultOf(standin::JoinRanks(id, rank, nranks,
                                     standin::CollectiveCapture::STANDIN_CCL_CAPTURE,
                                     reinterpret_cast<standin::Rank**>(comm)));
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  standin::LeaveRanks(RankOf(comm), /*abort=*/false);
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  standin::LeaveRanks(RankOf(comm), /*abort=*/true);
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError) {
  *asyncError = ResultOf(standin::GetRankError(*RankOf(comm)));
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
  return QueueCall(Kind::kAllReduce, sendbuff, recvbuff, count, datatype, op, 0, comm, stream);
}

ncclResult_t ncclReduceScatter(const void* sendbuff, void* recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream) {
  return QueueCall(Kind::kReduceScatter, sendbuff, recvbuff, recvcount, datatype, op, 0, comm,
                   stream);
}

ncclResult_t ncclAllGather(const void* sendbuff, void* recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream) {
  return QueueCall(Kind::kAllGather, sendbuff, recvbuff, sendcount, datatype, ncclSum, 0, comm,
                   stream);
}

ncclResult_t ncclBroadcast(const void* sendbuff, void* recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm,
                           cudaStream_t stream) {
  return QueueCall(Kind::kBroadcast, sendbuff, recvbuff, count, datatype, ncclSum, root, comm,
                   stream);
}

ncclResult_t ncclSend(const void* sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return QueueCall(Kind::kSend, sendbuff, nullptr, count, datatype, ncclSum, peer, comm, stream);
}

ncclResult_t ncclRecv(void* recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return QueueCall(Kind::kReceive, nullptr, recvbuff, count, datatype, ncclSum, peer, comm, stream);
}

ncclResult_t ncclGroupStart() {
  standin::BeginRankGroup();
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() { return ResultOf(standin::EndRankGroup()); }
