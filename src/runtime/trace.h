// What profilers see: the timeline in the file that REPRISE_TRACE names, and NVTX ranges.
#ifndef REPRISE_RUNTIME_TRACE_H_
#define REPRISE_RUNTIME_TRACE_H_

#include "reprise/pool.h"
#include "reprise/status.h"

#ifdef REPRISE_HAVE_NVTX
#include <nvtx3/nvToolsExt.h>
#endif

namespace reprise::internal {

class DeviceState;
class StreamState;

extern const bool kTracing;

// An error if REPRISE_TRACE names a file that cannot be written.
absl::Status TraceStatus();

void TracePool(const DeviceState& device, MemoryKind kind, const PoolStats& stats);

// Writes the spans whose device work has finished.
void FlushTrace();

// Costs a branch unless a profiler is attached.
class ProfilerRange {
 public:
  ProfilerRange(const ProfilerRange&) = delete;
  ProfilerRange& operator=(const ProfilerRange&) = delete;
#ifdef REPRISE_HAVE_NVTX
  explicit ProfilerRange(const char* name) { nvtxRangePushA(name); }
  ~ProfilerRange() { nvtxRangePop(); }
#else
  explicit ProfilerRange(const char* /*name*/) {}
#endif
};

// A span on the calling thread's track and, given a stream, one on that stream's track for the
// device work that is queued there meanwhile.
class TraceSpan {
 public:
  TraceSpan(const char* name, SourceLocation where, StreamState* stream) {
    if (kTracing) Begin(name, where, stream);
  }
  TraceSpan(const TraceSpan&) = delete;
  TraceSpan& operator=(const TraceSpan&) = delete;
  ~TraceSpan() {
    if (open_ != nullptr) End();
  }

  struct Record;

 private:
  void Begin(const char* name, SourceLocation where, StreamState* stream);
  void End();

  Record* open_ = nullptr;  // Owned.
};

}  // namespace reprise::internal

#endif  // REPRISE_RUNTIME_TRACE_H_
