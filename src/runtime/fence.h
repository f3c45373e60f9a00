// How the runtime learns that a stream's work has finished.
#ifndef REPRISE_RUNTIME_FENCE_H_
#define REPRISE_RUNTIME_FENCE_H_

#include <memory>

#include "reprise/backend/driver.h"
#include "reprise/status.h"

namespace reprise::internal {

class DeviceState;
class StreamState;

// An event from the device's cache, recorded once.
class Fence {
 public:
  static absl::StatusOr<std::shared_ptr<Fence>> Record(DeviceState& device,
                                                       backend::StreamHandle stream);

  // Without an event, the fence is already reached.
  explicit Fence(DeviceState& device, backend::EventHandle event = nullptr)
      : device_(device), event_(event) {}
  Fence(const Fence&) = delete;
  Fence& operator=(const Fence&) = delete;
  ~Fence();

  bool Reached() const;
  absl::Status Synchronize() const;
  // Holds later work on `stream`, of the same device, back until the fence is reached.
  absl::Status Hold(backend::StreamHandle stream) const;

 private:
  DeviceState& device_;
  backend::EventHandle event_;
};

// The end of the work that a stream has now. If no fence can be recorded yet, as in someone else's
// capture, a later one stands in for it.
class StreamMark {
 public:
  explicit StreamMark(std::shared_ptr<StreamState> stream);

  bool Reached();
  const std::shared_ptr<Fence>& fence() const { return fence_; }  // May be null.

 private:
  void TryToRecord();

  std::shared_ptr<StreamState> stream_;
  std::shared_ptr<Fence> fence_;
};

}  // namespace reprise::internal

#endif  // REPRISE_RUNTIME_FENCE_H_
