// Finding out whether a graph replays more slowly than its body runs, as on some devices.
#ifndef REPRISE_RUNTIME_REPLAY_TRIAL_H_
#define REPRISE_RUNTIME_REPLAY_TRIAL_H_

#include <algorithm>
#include <limits>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "reprise/event.h"
#include "reprise/stream.h"

namespace reprise::internal {

// Judges times that come in turn from replays and eager runs. Replay loses only if its fastest run
// is slower than the slowest eager one, which noise alone does once in 12,870 trials. So where
// replay is the faster, the trial is over after one eager run.
class ReplayJudge {
 public:
  enum class Verdict { kOpen, kReplay, kEager };

  bool wants_eager() const { return samples_ % 2 == 1; }

  void Add(double microseconds) {
    if (wants_eager()) {
      slowest_eager_ = std::max(slowest_eager_, microseconds);
    } else {
      fastest_replay_ = std::min(fastest_replay_, microseconds);
    }
    ++samples_;
  }

  Verdict verdict() const {
    if (samples_ < 2) return Verdict::kOpen;
    if (fastest_replay_ <= slowest_eager_ + kNegligible) return Verdict::kReplay;
    return samples_ < kSamples ? Verdict::kOpen : Verdict::kEager;
  }

  std::string Reason() const {
    return absl::StrCat("replay measured slower: at best ", fastest_replay_,
                        " us, where eager took at most ", slowest_eager_, " us");
  }

 private:
  static constexpr int kSamples = 16;
  static constexpr double kNegligible = 10;

  int samples_ = 0;
  double fastest_replay_ = std::numeric_limits<double>::infinity();
  double slowest_eager_ = 0;
};

// Times some of one key's real runs, without ever waiting for the device.
class ReplayTrial {
 public:
  using Work = absl::FunctionRef<absl::Status()>;

  // An eager run takes `eager_bytes` from the pool, where a replay has memory of its own.
  explicit ReplayTrial(size_t eager_bytes) : eager_bytes_(eager_bytes) {}

  ReplayJudge::Verdict verdict() const {
    return gave_up_ ? ReplayJudge::Verdict::kReplay : judge_.verdict();
  }
  std::string Reason() const { return judge_.Reason(); }

  // Calls exactly one of the two.
  absl::Status Run(StreamView stream, Work replay, Work eager);

 private:
  struct Stopwatch {
    Event start, end;
    std::optional<double> host_microseconds;  // Set while a time is awaited.
  };

  bool ReadyToTime(StreamView stream);
  bool HasRoomForEagerRun(Device device) const;

  size_t eager_bytes_;
  int untimed_runs_ = 0;
  bool gave_up_ = false;
  ReplayJudge judge_;
  std::optional<Stopwatch> stopwatch_;
};

}  // namespace reprise::internal

#endif  // REPRISE_RUNTIME_REPLAY_TRIAL_H_
