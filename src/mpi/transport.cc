// The MPI plug-in. It makes only calls that return at once, so that any wait can be given up.
#include <mpi.h>

#include <array>
#include <chrono>
#include <climits>
#include <cstddef>
#include <cstdlib>
#include <list>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <thread>

#include "reprise/backend/collectives.h"

namespace reprise::mpi {
namespace {

using backend::Collective;
using backend::RankNotice;
using backend::Result;

class MpiTransport;

// What the process's transports share. It is never destroyed, as threads may outlive main.
struct Session {
  struct Letter {
    RankNotice notice;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  std::mutex mutex;  // Held for every call, so MPI_THREAD_SERIALIZED is enough.
  bool started = false;
  // Once MPI has been finalised, or a request has been abandoned. Any further call could advance
  // that request, and so write to memory that its caller has freed.
  bool closed = false;
  std::set<MpiTransport*> transports;
  std::list<Letter> outbox;
  std::set<std::string> error_texts;
};

Session& TheSession() {
  static auto* const session = new Session;
  return *session;
}

constexpr Result kClosed = {Code::kUnavailable, 0, "MPI",
                            "it has been finalised, or a group has failed; restart the job"};

// Needs the mutex.
Result ToResult(int error, const char* call) {
  if (error == MPI_SUCCESS) return {};
  char text[MPI_MAX_ERROR_STRING] = {};
  int length = 0;
  MPI_Error_string(error, text, &length);
  return {Code::kUnavailable, error, call, TheSession().error_texts.emplace(text).first->c_str()};
}

#define REPRISE_MPI_CALL(name, ...) ToResult(name(__VA_ARGS__), #name)

MPI_Datatype MpiType(DType dtype) {
  if (dtype == DType::kF32) return MPI_FLOAT;
  return dtype == DType::kI32 ? MPI_INT32_T : MPI_UINT16_T;
}

MPI_Op MpiOperation(comm::Reduction reduction) {
  if (reduction == comm::Reduction::kSum) return MPI_SUM;
  if (reduction == comm::Reduction::kProduct) return MPI_PROD;
  return reduction == comm::Reduction::kMin ? MPI_MIN : MPI_MAX;
}

// Spins and then sleeps, since on a busy core a yield would give away a whole time slice. A long
// message moves only while MPI is polled, so for one of those it spins between sleeps too.
class Backoff {
 public:
  explicit Backoff(size_t bytes) : is_long_(bytes >= 32768) {}

  void Pause() {
    using std::chrono::microseconds;
    const Clock::time_point now = Clock::now();
    if (now - spinning_since_ < microseconds(200)) return;
    std::this_thread::sleep_for(microseconds(now - start_ < microseconds(100000) ? 10 : 500));
    if (is_long_) spinning_since_ = Clock::now();
  }

 private:
  using Clock = std::chrono::steady_clock;

  const bool is_long_;
  const Clock::time_point start_ = Clock::now();
  Clock::time_point spinning_since_ = start_;
};

// Its communicators are never freed: a new one might take over the notices still on their way.
class MpiTransport final : public backend::Transport {
 public:
  // Needs the mutex.
  Result Open() {
    for (MPI_Comm* ranks : {&data_, &notices_}) {
      const Result result = REPRISE_MPI_CALL(MPI_Comm_dup, MPI_COMM_WORLD, ranks);
      if (!result.ok()) return result;
      MPI_Comm_set_errhandler(*ranks, MPI_ERRORS_RETURN);
    }
    MPI_Comm_rank(data_, &rank_);
    MPI_Comm_size(data_, &size_);
    session_.transports.insert(this);
    return {};
  }

  ~MpiTransport() override {
    const std::lock_guard lock(session_.mutex);
    if (session_.transports.erase(this) != 0) Leave();
  }

  // Needs the mutex.
  void Leave() { SendToAll({RankNotice::Kind::kLeft, rank_}); }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  Result Run(const Collective& call) override {
    if (call.dst_count > INT_MAX || call.src_count > INT_MAX) {
      return {Code::kUnsupported, 0, "MPI", "it counts under 2^31 elements; split the tensor"};
    }
    std::array<MPI_Request, 2> requests = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    std::unique_lock lock(session_.mutex);
    if (session_.closed) return kClosed;
    Result result = Start(call, requests.data());
    Backoff backoff((call.dst_count + call.src_count) * SizeOf(call.dtype));
    while (result.ok()) {
      int done = 0;
      result = REPRISE_MPI_CALL(MPI_Testall, 2, requests.data(), &done, MPI_STATUSES_IGNORE);
      if (done != 0) break;
      lock.unlock();
      backoff.Pause();
      lock.lock();
      if (session_.closed) return kClosed;
    }
    return result;
  }

  void Post(const RankNotice& notice) override {
    const std::lock_guard lock(session_.mutex);
    SendToAll(notice);
  }

  bool Poll(RankNotice* notice) override {
    const std::lock_guard lock(session_.mutex);
    if (session_.closed) return false;
    DropDelivered();
    // A probe that finds nothing may be what fetches the message.
    int waiting = 0;
    MPI_Status status = {};
    for (int probe = 0; probe < 2 && waiting == 0; ++probe) {
      if (MPI_Iprobe(MPI_ANY_SOURCE, 0, notices_, &waiting, &status) != MPI_SUCCESS) return false;
    }
    *notice = {};
    return waiting != 0 && MPI_Recv(notice, sizeof(*notice), MPI_BYTE, status.MPI_SOURCE, 0,
                                    notices_, MPI_STATUS_IGNORE) == MPI_SUCCESS;
  }

  void Interrupt() override {
    const std::lock_guard lock(session_.mutex);
    // Gives the last notice a moment to leave.
    for (int tries = 0; !session_.closed && !session_.outbox.empty() && tries < 100; ++tries) {
      DropDelivered();
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    session_.closed = true;
  }

 private:
  Result Start(const Collective& call, MPI_Request* requests) const {
    MPI_Datatype type = MpiType(call.dtype);
    const auto dst_count = static_cast<int>(call.dst_count);
    const auto src_count = static_cast<int>(call.src_count);
    const void* own_part =
        static_cast<char*>(call.dst) + (call.kind == Collective::Kind::kAllGather ? rank_ : 0) *
                                           call.src_count * SizeOf(call.dtype);
    const void* src = call.src == own_part ? MPI_IN_PLACE : call.src;
    switch (call.kind) {
      case Collective::Kind::kAllReduce:
        return REPRISE_MPI_CALL(MPI_Iallreduce, src, call.dst, dst_count, type,
                                MpiOperation(call.reduction), data_, requests);
      case Collective::Kind::kReduceScatter:
        return REPRISE_MPI_CALL(MPI_Ireduce_scatter_block, call.src, call.dst, dst_count, type,
                                MpiOperation(call.reduction), data_, requests);
      case Collective::Kind::kAllGather:
        return REPRISE_MPI_CALL(MPI_Iallgather, src, src_count, type, call.dst, src_count, type,
                                data_, requests);
      case Collective::Kind::kBroadcast:
        return REPRISE_MPI_CALL(MPI_Ibcast, call.dst, dst_count, type, call.from, data_, requests);
      case Collective::Kind::kSendReceive:
        break;
    }
    Result result;
    if (dst_count != 0) {
      result =
          REPRISE_MPI_CALL(MPI_Irecv, call.dst, dst_count, type, call.from, 0, data_, requests);
    }
    if (src_count == 0 || !result.ok()) return result;
    return REPRISE_MPI_CALL(MPI_Isend, call.src, src_count, type, call.to, 0, data_, requests + 1);
  }

  void SendToAll(const RankNotice& notice) {
    const int bytes =
        notice.kind == RankNotice::Kind::kFailed ? sizeof(notice) : offsetof(RankNotice, text);
    for (int other = 0; other < size_ && !session_.closed; ++other) {
      if (other == rank_) continue;
      Session::Letter& letter = session_.outbox.emplace_back(Session::Letter{notice});
      MPI_Isend(&letter.notice, bytes, MPI_BYTE, other, 0, notices_, &letter.request);
    }
  }

  void DropDelivered() {
    session_.outbox.remove_if([](Session::Letter& letter) {
      int done = 0;
      return MPI_Test(&letter.request, &done, MPI_STATUS_IGNORE) != MPI_SUCCESS || done != 0;
    });
  }

  Session& session_ = TheSession();
  MPI_Comm data_ = MPI_COMM_NULL;
  MPI_Comm notices_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 1;
};

// MPI calls this as it begins to finalise, whoever asked it to.
int BeforeFinalising(MPI_Comm /*self*/, int /*key*/, void* /*value*/, void* /*state*/) {
  Session& session = TheSession();
  const std::lock_guard lock(session.mutex);
  for (MpiTransport* transport : session.transports) transport->Leave();
  session.closed = true;
  return MPI_SUCCESS;
}

// Finalising waits for every rank. A process that has failed leaves it out, and the launcher then
// ends the others.
void AtExit(int status, void* /*argument*/) {
  std::unique_lock lock(TheSession().mutex);
  const bool finalises = status == 0 && !TheSession().closed;
  TheSession().closed = !finalises;
  lock.unlock();
  if (finalises) MPI_Finalize();
}

Result StartSession() {
  int initialised = 0;
  int finalised = 0;
  int level = MPI_THREAD_SINGLE;
  MPI_Initialized(&initialised);
  MPI_Finalized(&finalised);
  if (finalised != 0) return kClosed;
  const Result result = initialised != 0 ? REPRISE_MPI_CALL(MPI_Query_thread, &level)
                                         : REPRISE_MPI_CALL(MPI_Init_thread, nullptr, nullptr,
                                                            MPI_THREAD_MULTIPLE, &level);
  if (!result.ok()) return result;
  if (initialised == 0) on_exit(AtExit, nullptr);
  if (level < (initialised != 0 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SERIALIZED)) {
    return {Code::kUnsupported, 0, "MPI_Init_thread", "initialise MPI with MPI_THREAD_MULTIPLE"};
  }
  int key = 0;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, BeforeFinalising, &key, nullptr);
  return REPRISE_MPI_CALL(MPI_Comm_set_attr, MPI_COMM_SELF, key, nullptr);
}

Result JoinWorld(backend::Transport** transport) {
  Session& session = TheSession();
  auto made = std::make_unique<MpiTransport>();
  const std::lock_guard lock(session.mutex);
  if (session.closed) return kClosed;
  Result result = session.started ? Result{} : StartSession();
  session.started = result.ok();
  if (result.ok()) result = made->Open();
  if (result.ok()) *transport = made.release();
  return result;
}

}  // namespace
}  // namespace reprise::mpi

reprise::backend::JoinWorld* RepriseGetTransport(int version) {
  return version == reprise::backend::kCollectivesVersion ? &reprise::mpi::JoinWorld : nullptr;
}
