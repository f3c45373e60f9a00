// What the runtime keeps for one stream. It outlives the Stream while memory refers to it.
#ifndef REPRISE_RUNTIME_STREAM_STATE_H_
#define REPRISE_RUNTIME_STREAM_STATE_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>

#include "absl/functional/function_ref.h"
#include "reprise/backend/driver.h"
#include "reprise/buffer.h"
#include "reprise/status.h"
#include "runtime/block.h"
#include "runtime/fence.h"

namespace reprise::internal {

class StreamState : public std::enable_shared_from_this<StreamState> {
 public:
  enum class Ownership { kOwned, kBorrowed };

  StreamState(DeviceState& device, backend::StreamHandle native, Ownership ownership)
      : device_(device),
        native_(native),
        ownership_(ownership),
        exposed_(ownership == Ownership::kBorrowed) {}

  DeviceState& device() const { return device_; }
  backend::StreamHandle native() const { return native_; }
  uint64_t number() const { return number_; }  // Counts the process's streams.

  // Others hold the native handle, so they may have begun a capture on it.
  bool exposed() const { return exposed_.load(std::memory_order_relaxed); }
  void Expose() { exposed_.store(true, std::memory_order_relaxed); }

  bool capturing() const { return capturing_.load(std::memory_order_acquire); }
  // Our capture, or null.
  std::shared_ptr<CaptureState> capture() const {
    if (!capturing()) return nullptr;
    const std::lock_guard lock(mutex_);
    return capture_;
  }
  // The vendor's id for the stream's capture, whoever began it, or 0.
  absl::StatusOr<uint64_t> AskCaptureId() const;

  // Refuses `call` inside any capture, and fails our own with that error. `advice` ends the
  // message.
  absl::Status CheckNotCapturing(const char* call, const char* advice, SourceLocation where) const {
    if (!capturing() && !exposed()) return absl::OkStatus();
    return RefuseIfCapturing(call, advice, where);
  }

  // `start` makes the driver's stream capture. No other thread's fence or query can come between.
  absl::Status EnterCapture(const std::shared_ptr<CaptureState>& capture,
                            absl::FunctionRef<absl::Status()> start);
  void LeaveCapture();

  // A fence after all work that has really been queued. During a capture, and after Close, that is
  // the one recorded beforehand.
  absl::StatusOr<std::shared_ptr<Fence>> MakeFence();
  // Whether all of that work is known to have finished.
  bool Idle();

  // The Stream is gone.
  void Close();
  bool closed() const { return closed_.load(std::memory_order_acquire); }

  BufferView foreign_capture_scratch() const {
    const std::lock_guard lock(mutex_);
    return foreign_capture_scratch_;
  }
  void set_foreign_capture_scratch(const BufferView& scratch) {
    const std::lock_guard lock(mutex_);
    foreign_capture_scratch_ = scratch;
  }

  Heap* heap() const { return heap_; }  // Guarded by the device pool's mutex.
  void set_heap(Heap* heap) { heap_ = heap; }

 private:
  absl::Status RefuseIfCapturing(const char* call, const char* advice, SourceLocation where) const;
  absl::Status CheckNoForeignCapture() const;
  void DestroyNative();

  DeviceState& device_;
  const backend::StreamHandle native_;
  const Ownership ownership_;
  inline static std::atomic<uint64_t> next_number{1};
  const uint64_t number_ = next_number++;
  std::atomic<bool> exposed_;
  std::atomic<bool> capturing_{false};
  std::atomic<bool> closed_{false};
  Heap* heap_ = nullptr;

  mutable std::mutex mutex_;
  BufferView foreign_capture_scratch_;
  std::shared_ptr<CaptureState> capture_;
  std::shared_ptr<Fence> last_fence_;  // Set while capturing and once closed.
};

}  // namespace reprise::internal

#endif  // REPRISE_RUNTIME_STREAM_STATE_H_
