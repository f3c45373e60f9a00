#include "core/collectives.h"

#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <string_view>
#include <tuple>

#include "core/state.h"
#include "standin/float16.h"

namespace reprise::standin {

// A rank's input to a call, which it leaves for the others to read.
struct Parcel {
  RankCall call;
  bool replayed;
  std::vector<char> bytes;
};

struct Clique {
  std::mutex mutex;
  std::condition_variable posted;
  std::set<int> devices;
  // By sender, receiver and whether it is a send.
  std::map<std::tuple<int, int, bool>, std::deque<Parcel>> parcels;
};

struct Member {
  std::shared_ptr<Clique> clique;
  int rank;
  int size;
  CollectiveCapture capture;
  bool aborted = false;
  RankError error = RankError::kNone;
};

struct Rank {
  std::shared_ptr<Member> member;  // Queued and captured work shares it.
};

namespace {

size_t ElementBytes(RankElement element) {
  if (element == RankElement::kByte) return 1;
  return element == RankElement::kF16 || element == RankElement::kBf16 ? 2 : 4;
}

double LoadElement(RankElement element, const char* at) {
  uint32_t bits = 0;
  std::memcpy(&bits, at, ElementBytes(element));
  if (element == RankElement::kF16) return HalfToFloat(bits);
  if (element == RankElement::kBf16) return Bfloat16ToFloat(bits);
  if (element == RankElement::kF32) return BitCast<float>(bits);
  return static_cast<int32_t>(bits);
}

void StoreElement(RankElement element, double value, char* at) {
  auto bits = BitCast<uint32_t>(static_cast<float>(value));
  if (element == RankElement::kF16) bits = FloatToHalf(static_cast<float>(value));
  if (element == RankElement::kBf16) bits = FloatToBfloat16(static_cast<float>(value));
  if (element == RankElement::kI32) bits = static_cast<uint32_t>(static_cast<int64_t>(value));
  std::memcpy(at, &bits, ElementBytes(element));
}

// Takes in rank `from`'s input. Like a ring, it rounds after every rank.
void TakeIn(const Member& member, const RankCall& call, int from, const std::vector<char>& input) {
  using Kind = RankCall::Kind;
  const size_t size = ElementBytes(call.element);
  const size_t bytes = call.count * size;
  char* const dst = static_cast<char*>(call.dst);
  if (call.kind == Kind::kBroadcast && from != call.peer) return;
  if (call.kind != Kind::kAllReduce && call.kind != Kind::kReduceScatter) {
    std::memcpy(dst + (call.kind == Kind::kAllGather ? from * bytes : 0), input.data(), bytes);
    return;
  }
  const char* part = &input[call.kind == Kind::kReduceScatter ? member.rank * bytes : 0];
  for (size_t at = 0; at < bytes; at += size) {
    double value = LoadElement(call.element, part + at);
    if (call.fold == RankFold::kAverage) value /= member.size;
    if (const double total = LoadElement(call.element, dst + at); from > 0) {
      const double folds[] = {total + value, total * value, std::max(total, value),
                              std::min(total, value), total + value};
      value = folds[static_cast<int>(call.fold)];
    }
    StoreElement(call.element, value, dst + at);
  }
}

// The work of a stream. It ends only when the other ranks have come, or on an abort.
void RunRankCalls(Member& member, const std::vector<RankCall>& calls, bool replayed) {
  using Kind = RankCall::Kind;
  Clique& clique = *member.clique;
  std::unique_lock lock(clique.mutex);
  const auto concerns = [](const RankCall& call, int other, Kind alone) {
    return call.kind < Kind::kSend || (call.kind == alone && call.peer == other);
  };
  for (const RankCall& call : calls) {
    const auto* src = static_cast<const char*>(call.src);
    const size_t parts = call.kind == Kind::kReduceScatter ? member.size : 1;
    for (int to = 0; to < member.size && !member.aborted; ++to) {
      if (!concerns(call, to, Kind::kSend)) continue;
      clique.parcels[{member.rank, to, call.kind == Kind::kSend}].push_back(
          {call, replayed, {src, src + parts * call.count * ElementBytes(call.element)}});
    }
  }
  clique.posted.notify_all();
  for (const RankCall& call : calls) {
    for (int from = 0; from < member.size; ++from) {
      if (!concerns(call, from, Kind::kReceive)) continue;
      std::deque<Parcel>& inbox = clique.parcels[{from, member.rank, call.kind == Kind::kReceive}];
      clique.posted.wait(lock, [&] { return member.aborted || !inbox.empty(); });
      if (member.aborted) return;
      const RankCall& other = inbox.front().call;
      if (inbox.front().replayed != replayed || other.count != call.count ||
          other.element != call.element || other.fold != call.fold ||
          (call.kind != Kind::kReceive && (other.kind != call.kind || other.peer != call.peer))) {
        member.error = RankError::kUsage;
        return clique.posted.wait(lock, [&] { return member.aborted; });
      }
      TakeIn(member, call, from, inbox.front().bytes);
      inbox.pop_front();
    }
  }
}

struct RankGroup {
  int depth = 0;
  std::shared_ptr<Member> member;
  std::vector<RankCall> calls;
};
thread_local RankGroup rank_group;

CollectiveCapture ChosenCapture(CollectiveCapture capture) {
  const char* text = std::getenv("REPRISE_STANDIN_CCL_CAPTURE");
  if (text == nullptr || *text == '\0') return capture;
  int index = 0;
  for (const std::string_view name : {"works", "refused", "refused_on_rank_1", "lost"}) {
    if (name == text) return static_cast<CollectiveCapture>(index);
    ++index;
  }
  std::fprintf(stderr, "stand-in: REPRISE_STANDIN_CCL_CAPTURE cannot be \"%s\"\n", text);
  std::_Exit(2);
}

}  // namespace

uint64_t MakeRankId() {
  static std::atomic<uint32_t> made{0};
  return static_cast<uint64_t>(getpid()) << 32 | ++made;
}

RankError JoinRanks(uint64_t id, int rank, int size, CollectiveCapture capture, Rank** made) {
  if (made == nullptr || rank < 0 || rank >= size) return RankError::kArgument;
  if (id >> 32 != static_cast<uint64_t>(getpid())) return RankError::kSystem;
  static auto* const mutex = new std::mutex;
  static auto* const cliques = new std::map<uint64_t, std::shared_ptr<Clique>>;
  const std::lock_guard lock(*mutex);
  const auto clique = cliques->emplace(id, std::make_shared<Clique>()).first->second;
  if (!clique->devices.insert(ThisThread().device).second) return RankError::kUsage;
  *made = new Rank{std::make_shared<Member>(Member{clique, rank, size, ChosenCapture(capture)})};
  return RankError::kNone;
}

void LeaveRanks(Rank* rank, bool abort) {
  const std::unique_ptr<Rank> owned(rank);
  Clique& clique = *rank->member->clique;
  {
    const std::lock_guard lock(clique.mutex);
    rank->member->aborted = abort;
  }
  clique.posted.notify_all();
  while (rank->member.use_count() > 1) std::this_thread::sleep_for(std::chrono::milliseconds(2));
}

RankError GetRankError(Rank& rank) {
  const std::lock_guard lock(rank.member->clique->mutex);
  return rank.member->error;
}

void BeginRankGroup() { ++rank_group.depth; }

RankError EndRankGroup() {
  if (rank_group.depth == 0) return RankError::kUsage;
  if (--rank_group.depth > 0 || rank_group.calls.empty()) return RankError::kNone;
  const RankGroup group = std::exchange(rank_group, {});
  const Handle stream = group.calls[0].stream;
  const bool replayed = IsCapturing(stream);
  const CollectiveCapture capture = replayed ? group.member->capture : CollectiveCapture::kWorks;
  if (capture == CollectiveCapture::kLost) return RankError::kNone;
  if (capture == CollectiveCapture::kRefused ||
      (capture == CollectiveCapture::kRefusedOnRank1 && group.member->rank == 1)) {
    // As a library that knows nothing of captures would, it waits for the stream.
    static_cast<void>(AwaitStream(stream, Patience::kBlock));
    return RankError::kRuntime;
  }
  const Error error = SubmitKernel(stream, [group, replayed] {
    RunRankCalls(*group.member, group.calls, replayed);
    return Error::kNone;
  });
  return error == Error::kNone ? RankError::kNone : RankError::kRuntime;
}

RankError QueueRankCall(Rank& rank, const RankCall& call) {
  if (call.peer < 0 || call.peer >= rank.member->size) return RankError::kArgument;
  BeginRankGroup();
  rank_group.member = rank.member;
  rank_group.calls.push_back(call);
  return EndRankGroup();
}

}  // namespace reprise::standin
