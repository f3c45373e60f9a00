// The engine's thread: takes in jobs, keeps the device's queue full, and tells the listeners.
#ifndef REPRISE_DECODE_ENGINE_DECODE_LOOP_H_
#define REPRISE_DECODE_ENGINE_DECODE_LOOP_H_

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "decode/engine/rank_runner.h"
#include "decode/engine/scheduler.h"

namespace reprise::decode {

// What runs in each pass depends on when jobs come and are cancelled, and never on how long a pass
// takes. Threads: any.
class DecodeLoop {
 public:
  DecodeLoop(const Model& model, const EngineOptions& options, RankRunner& runner);
  DecodeLoop(const DecodeLoop&) = delete;
  DecodeLoop& operator=(const DecodeLoop&) = delete;

  // Cancels every job, and blocks until the thread has ended. It must precede destruction.
  void Stop();
  // The same from a listener, which cannot wait for its own thread. `owner` keeps the loop alive,
  // and the thread drops it last of all.
  void StopLater(std::shared_ptr<void> owner);

  // Takes the jobs together, and gives them consecutive ids from the one returned. Refuses them if
  // `limit` jobs have not ended.
  absl::StatusOr<RequestId> Add(std::vector<JobRef> jobs, int64_t limit);
  void Cancel(RequestId id);
  EngineStats stats() const;
  bool IsOwnThread() const { return std::this_thread::get_id() == thread_.get_id(); }

 private:
  // An Update that has yet to be delivered.
  struct Notice {
    JobRef job;
    std::optional<ops::SampledToken> draw;
    std::string text;
    bool ends;
  };

  void Run();
  // Blocks while there is nothing to do. False once the loop must stop.
  bool TakeMail();
  absl::Status Advance();
  void Accept(const JobRef& job, ops::SampledToken draw);
  void Abort(const JobRef& job, FinishReason reason, const absl::Status& error = absl::OkStatus());
  void Notify(const JobRef& job, std::optional<ops::SampledToken> draw, std::string text);
  void Deliver();
  // Returns what the listener threw, as an error.
  static absl::Status Tell(const Notice& notice);

  // The loop's thread alone uses these.
  const size_t depth_;  // Of passes in flight.
  Scheduler scheduler_;
  RankRunner& runner_;
  std::map<RequestId, JobRef> jobs_;  // Those that have not ended.
  std::deque<Pass> in_flight_;
  std::vector<Notice> notices_;
  int64_t generated_tokens_ = 0;
  int64_t ended_ = 0;
  std::shared_ptr<void> owner_;  // Set by StopLater.

  mutable std::mutex mutex_;
  std::condition_variable mail_;
  std::vector<JobRef> arrivals_;
  std::vector<RequestId> cancellations_;
  int64_t added_ = 0;
  bool stopping_ = false;
  EngineStats stats_;

  std::thread thread_;
};

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_ENGINE_DECODE_LOOP_H_
