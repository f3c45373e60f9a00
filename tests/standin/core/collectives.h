// The calls that a collective library's face forwards to. They follow NCCL's rules.
#ifndef REPRISE_TESTS_STANDIN_CORE_COLLECTIVES_H_
#define REPRISE_TESTS_STANDIN_CORE_COLLECTIVES_H_

#include <cstddef>
#include <cstdint>

#include "core/api.h"

namespace reprise::standin {

// These three have NCCL's numbers.
enum class RankError { kNone = 0, kRuntime = 1, kSystem = 2, kArgument = 4, kUsage = 5 };
enum class RankElement { kByte = 0, kI32 = 2, kF16 = 6, kF32 = 7, kBf16 = 9 };
enum class RankFold { kSum = 0, kProduct = 1, kMax = 2, kMin = 3, kAverage = 4 };

enum class CollectiveCapture { kWorks, kRefused, kRefusedOnRank1, kLost };

struct RankCall {
  enum class Kind { kAllReduce, kReduceScatter, kAllGather, kBroadcast, kSend, kReceive };

  Kind kind;
  const void* src;
  void* dst;
  size_t count;  // Of one rank's part, where there are parts.
  RankElement element;
  RankFold fold;
  int peer;  // Or the root.
  Handle stream;
};

struct Rank;

uint64_t MakeRankId();
// Takes the current device. `capture` holds unless REPRISE_STANDIN_CCL_CAPTURE is set.
RankError JoinRanks(uint64_t id, int rank, int size, CollectiveCapture capture, Rank** made);
// Blocks until the rank's queued work has ended and its graphs have been destroyed.
void LeaveRanks(Rank* rank, bool abort);
RankError GetRankError(Rank& rank);

// Sends and receives between the two calls become one piece of work, in which they all progress.
void BeginRankGroup();
RankError EndRankGroup();
RankError QueueRankCall(Rank& rank, const RankCall& call);

}  // namespace reprise::standin

#endif  // REPRISE_TESTS_STANDIN_CORE_COLLECTIVES_H_
