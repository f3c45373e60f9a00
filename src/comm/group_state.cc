#include "comm/group_state.h"

#include <algorithm>
#include <chrono>
#include <system_error>
#include <utility>

namespace reprise::comm {

absl::StatusOr<Group> GroupState::Start(std::unique_ptr<backend::Transport> transport,
                                        bool of_processes, const GroupOptions& options) {
  try {
    return Group(
        std::make_shared<GroupState>(std::move(transport), of_processes, options.timeout_seconds));
  } catch (const std::system_error& error) {
    return Error(Code::kUnavailable, "cannot start the group's thread: ", error.what());
  }
}

GroupState::GroupState(std::unique_ptr<backend::Transport> transport, bool of_processes,
                       double timeout)
    : transport_(std::move(transport)),
      rank_(transport_->rank()),
      size_(transport_->size()),
      of_processes_(of_processes),
      timeout_(timeout),
      silence_(size_) {
  silence_[rank_] = -1;
  monitor_ = std::thread([this] { Monitor(); });
}

GroupState::~GroupState() {
  {
    const std::lock_guard lock(monitor_mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  monitor_.join();
}

__attribute__((cold, noinline)) absl::Status GroupState::Failure() const {
  const std::lock_guard lock(failure_mutex_);
  return failure_;
}

__attribute__((cold, noinline)) absl::Status GroupState::Fail(const absl::Status& cause) {
  return Record(Annotate(cause, absl::StrCat("rank ", rank_)), /*tell_others=*/true);
}

absl::Status GroupState::Record(const absl::Status& cause, bool tell_others) {
  const std::lock_guard lock(failure_mutex_);
  if (!failure_.ok()) return failure_;
  failure_ = cause;
  failed_ = true;
  if (tell_others) {
    backend::RankNotice notice = {backend::RankNotice::Kind::kFailed, rank_, CodeOf(cause)};
    cause.message().copy(notice.text, sizeof(notice.text) - 1);
    transport_->Post(notice);
  }
  transport_->Interrupt();
  return failure_;
}

absl::Status GroupState::Run(const backend::Collective& call) {
  REPRISE_RETURN_IF_ERROR(status());
  Await(awaited_.load(std::memory_order_relaxed));
  in_transport_.store(true, std::memory_order_relaxed);
  const backend::Result result = transport_->Run(call);
  in_transport_.store(false, std::memory_order_relaxed);
  if (result.ok()) return absl::OkStatus();
  return Fail(Error(result.code, result.call, " failed: ", result.detail));
}

void GroupState::Supervise(Supervised& work) {
  const std::lock_guard lock(monitor_mutex_);
  supervised_.insert(&work);
}

void GroupState::Forget(Supervised& work) {
  const std::lock_guard lock(monitor_mutex_);
  supervised_.erase(&work);
}

void GroupState::Monitor() {
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;
  const Seconds tick(std::min(timeout_ / 20, 0.05));
  const double beat = std::min(timeout_ / 10, 1.0);
  double since_beat = 0;
  std::unique_lock lock(monitor_mutex_);
  for (auto last = Clock::now(); !wake_.wait_for(lock, tick, [&] { return stopping_; });) {
    // A job that was suspended as a whole has not stalled, so a long gap counts as a short one.
    const auto now = Clock::now();
    const double elapsed = std::min(Seconds(now - std::exchange(last, now)).count(), beat);
    if (!failed_) {
      if ((since_beat += elapsed) >= beat && of_processes_) {
        transport_->Post({backend::RankNotice::Kind::kAlive, rank_});
        since_beat = 0;
      }
      Listen(elapsed);
      TimeWait(elapsed);
    }
    for (Supervised* work : supervised_) {
      if (failed_) {
        work->GiveUp();
      } else if (const absl::Status error = work->GetAsyncError(); !error.ok()) {
        Fail(error).IgnoreError();
      }
    }
  }
}

void GroupState::Listen(double elapsed) {
  for (backend::RankNotice notice; transport_->Poll(&notice);) {
    if (notice.kind == backend::RankNotice::Kind::kFailed) {
      return Record(MakeStatus(notice.code, notice.text), /*tell_others=*/false).IgnoreError();
    }
    const bool left = notice.kind == backend::RankNotice::Kind::kLeft;
    if (left) departed_ = notice.rank;
    silence_[notice.rank] = left ? -1 : 0;
  }
  for (int other = 0; other < size_ && of_processes_; ++other) {
    if (silence_[other] < 0 || (silence_[other] += elapsed) < timeout_) continue;
    Record(Error(Code::kUnavailable, "rank ", other, " has not answered for ", timeout_,
                 " s; its process has died or stopped, or its host cannot be reached"),
           /*tell_others=*/true)
        .IgnoreError();
  }
}

void GroupState::TimeWait(double elapsed) {
  const uint64_t steps = steps_.load(std::memory_order_relaxed);
  const char* what = awaited_.load(std::memory_order_relaxed);
  if (what == nullptr && departed_ >= 0 && in_transport_.load(std::memory_order_relaxed)) {
    what = "a message";
  }
  waited_ = what != nullptr && steps == seen_steps_ ? waited_ + elapsed : 0;
  seen_steps_ = steps;
  if (waited_ < timeout_) return;
  // A silent rank is the likelier cause, and Listen is about to name it.
  const double longest_silence = *std::max_element(silence_.begin(), silence_.end());
  if (of_processes_ && longest_silence > timeout_ / 2 && longest_silence > waited_ - timeout_ / 4) {
    return;
  }
  const std::string cause =
      departed_ >= 0 ? absl::StrCat("rank ", departed_, " has left the group")
                     : "a rank has stalled or made other calls, or the timeout is too short";
  Fail(Error(Code::kUnavailable, "gave up on ", what, " after ", timeout_, " s; ", cause))
      .IgnoreError();
}

}  // namespace reprise::comm
