#include "runtime/replay_trial.h"

#include <chrono>
#include <utility>

namespace reprise::internal {

absl::Status ReplayTrial::Run(StreamView stream, Work replay, Work eager) {
  if (!ReadyToTime(stream)) return replay();
  // The work matters and the timing does not, so a failure to time only ends the trial.
  gave_up_ = !stopwatch_->start.Record(stream).ok();
  const auto start = std::chrono::steady_clock::now();
  REPRISE_RETURN_IF_ERROR(judge_.wants_eager() ? eager() : replay());
  stopwatch_->host_microseconds =
      std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  gave_up_ |= !stopwatch_->end.Record(stream).ok();
  return absl::OkStatus();
}

bool ReplayTrial::ReadyToTime(StreamView stream) {
  // A key that runs less often than this is not worth an extra eager run.
  constexpr int kRunsBeforeTrial = 64;
  if (untimed_runs_ < kRunsBeforeTrial) {
    ++untimed_runs_;
    return false;
  }
  if (!stopwatch_.has_value()) {
    auto start = Event::Create(stream.device(), EventTiming::kOn);
    auto end = Event::Create(stream.device(), EventTiming::kOn);
    gave_up_ = !start.ok() || !end.ok();
    if (gave_up_) return false;
    stopwatch_ = Stopwatch{*std::move(start), *std::move(end), std::nullopt};
  }
  if (stopwatch_->host_microseconds.has_value()) {
    const absl::StatusOr<float> milliseconds = stopwatch_->end.MillisecondsSince(stopwatch_->start);
    if (!milliseconds.ok()) {
      gave_up_ = CodeOf(milliseconds.status()) != Code::kEventNotReady;
      return false;
    }
    // Whichever of the host and the device is slower sets the pace.
    judge_.Add(std::max(1000.0 * *milliseconds,
                        *std::exchange(stopwatch_->host_microseconds, std::nullopt)));
  }
  return verdict() == ReplayJudge::Verdict::kOpen;
}

}  // namespace reprise::internal
