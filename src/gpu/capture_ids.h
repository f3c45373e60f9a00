// Capture ids, for an SDK that only says whether a stream is capturing.
#ifndef REPRISE_GPU_CAPTURE_IDS_H_
#define REPRISE_GPU_CAPTURE_IDS_H_

#include <cstdint>
#include <map>
#include <mutex>

namespace reprise::gpu {

// A stream keeps its number until it is seen outside a capture. Streams that were forked in someone
// else's capture get numbers of their own, since nothing tells that they belong together.
class CaptureIds {
 public:
  static uint64_t Note(void* stream, bool capturing) {
    static auto* const ids = new CaptureIds;
    const std::lock_guard lock(ids->mutex_);
    if (!capturing) {
      ids->open_.erase(stream);
      return 0;
    }
    return ids->open_.try_emplace(stream, ++ids->latest_).first->second;
  }

 private:
  std::mutex mutex_;
  std::map<void*, uint64_t> open_;
  uint64_t latest_ = 0;
};

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_CAPTURE_IDS_H_
