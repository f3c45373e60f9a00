#include "runtime/replay_trial.h"

#include <chrono>
#include <utility>

#include "runtime/access.h"
#include "runtime/device_state.h"

namespace reprise::internal {

absl::Status ReplayTrial::Run(StreamView stream, Work replay, Work eager) {
  if (!ReadyToTime(stream)) return replay();
  // The work matters and the timing does not, so a failure to time only ends the trial.
  gave_up_ = !stopwatch_->start.Record(stream).ok();
  const auto start = std::chrono::steady_clock::now();
  if (absl::Status status = judge_.wants_eager() ? eager() : replay(); !status.ok()) {
    gave_up_ = true;  // Or every later run would be the eager one, and fail the same way.
    return status;
  }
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
    gave_up_ = !start.ok() || !end.ok() || !HasRoomForEagerRun(stream.device());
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

bool ReplayTrial::HasRoomForEagerRun(Device device) const {
  if (eager_bytes_ == 0) return true;
  // Allows for rounding, and counts on no cached block being of the right size.
  const size_t needed = 2 * eager_bytes_ + (size_t{4} << 20);
  return needed <= Access::State(device).pool().BytesBelowLimit() &&
         needed <= device.FreeMemory().value_or(0);
}

}  // namespace reprise::internal
