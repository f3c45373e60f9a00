// A rank's link to the others, and the thread that watches over it.
#ifndef REPRISE_COMM_GROUP_STATE_H_
#define REPRISE_COMM_GROUP_STATE_H_

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#include "reprise/backend/collectives.h"
#include "reprise/comm/group.h"

namespace reprise::comm {

// Work on a device that the monitor looks after. Both calls come from the monitor's thread.
class Supervised {
 public:
  virtual absl::Status GetAsyncError() = 0;
  // The group has failed. It is called again and again, and must not block.
  virtual void GiveUp() = 0;

 protected:
  ~Supervised() = default;
};

// The monitor tells the other ranks that this process is alive, listens to them, and times each
// Deadline. So a call pays for no clock, and a blocked one is still released.
class GroupState {
 public:
  static absl::StatusOr<Group> Start(std::unique_ptr<backend::Transport> transport,
                                     bool of_processes, const GroupOptions& options);
  static GroupState& Of(const Group& group) { return *group.state_; }

  GroupState(std::unique_ptr<backend::Transport> transport, bool of_processes, double timeout);
  GroupState(const GroupState&) = delete;
  GroupState& operator=(const GroupState&) = delete;
  ~GroupState();

  int rank() const { return rank_; }
  int size() const { return size_; }
  bool of_processes() const { return of_processes_; }

  absl::Status status() const { return failed_.load() ? Failure() : absl::OkStatus(); }
  // Fails the group with an error of this rank's, and returns the first cause.
  absl::Status Fail(const absl::Status& cause);

  // Fails the group if its scope lasts for the timeout. One that begins or ends within it restarts
  // the count. `what` is a literal.
  class Deadline {
   public:
    Deadline(GroupState& group, const char* what)
        : group_(group), outer_(group.awaited_.load(std::memory_order_relaxed)) {
      group_.Await(what);
    }
    Deadline(const Deadline&) = delete;
    Deadline& operator=(const Deadline&) = delete;
    ~Deadline() { group_.Await(outer_); }

   private:
    GroupState& group_;
    const char* const outer_;
  };

  // A collective on host memory. Outside a Deadline it waits for as long as all ranks are there.
  absl::Status Run(const backend::Collective& call);

  void Supervise(Supervised& work);
  void Forget(Supervised& work);

 private:
  void Await(const char* what) {
    awaited_.store(what, std::memory_order_relaxed);
    steps_.store(steps_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }
  absl::Status Failure() const;
  absl::Status Record(const absl::Status& cause, bool tell_others);

  void Monitor();
  void Listen(double elapsed);
  void TimeWait(double elapsed);

  const std::unique_ptr<backend::Transport> transport_;
  const int rank_;
  const int size_;
  const bool of_processes_;
  const double timeout_;

  std::atomic<bool> failed_{false};
  std::atomic<const char*> awaited_{nullptr};
  std::atomic<bool> in_transport_{false};
  std::atomic<uint64_t> steps_{0};

  mutable std::mutex failure_mutex_;
  absl::Status failure_;

  // The monitor's own. Times are in seconds.
  std::vector<double> silence_;  // Negative for this rank, and for those that have left.
  int departed_ = -1;
  uint64_t seen_steps_ = 0;
  double waited_ = 0;

  std::mutex monitor_mutex_;  // Taken before failure_mutex_.
  std::condition_variable wake_;
  bool stopping_ = false;
  std::set<Supervised*> supervised_;
  std::thread monitor_;
};

}  // namespace reprise::comm

#endif  // REPRISE_COMM_GROUP_STATE_H_
