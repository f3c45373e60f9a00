#include "runtime/trace.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "runtime/device_state.h"
#include "runtime/stream_state.h"
#include "runtime/trace_file.h"

namespace reprise::internal {
namespace {

const char* TracePath() {
  const char* path = std::getenv("REPRISE_TRACE");
  return path == nullptr ? "" : path;
}

TraceFile& TheTraceFile() {
  static auto* const file = new TraceFile(TracePath());
  return *file;
}

double TraceMicroseconds() {
  return std::chrono::duration<double, std::micro>(
             std::chrono::steady_clock::now().time_since_epoch())
      .count();
}

}  // namespace

// A timed event. A failure only costs the trace a span.
class Timestamp {
 public:
  Timestamp(DeviceState& device, backend::StreamHandle stream) : device_(device) {
    recorded_ = device.Call(&backend::Driver::CreateEvent, /*timing=*/true, &event_).ok() &&
                device.Call(&backend::Driver::RecordEvent, event_, stream).ok();
  }
  Timestamp(const Timestamp&) = delete;
  Timestamp& operator=(const Timestamp&) = delete;
  ~Timestamp() {
    if (event_ != nullptr) device_.Destroy(&backend::Driver::DestroyEvent, event_);
  }

  bool Pending() const {
    return recorded_ &&
           CodeOf(device_.Call(&backend::Driver::QueryEvent, event_)) == Code::kEventNotReady;
  }

  std::optional<double> MicrosecondsSince(const Timestamp& start) const {
    float milliseconds = 0;
    if (!recorded_ || !start.recorded_ ||
        !device_.Call(&backend::Driver::GetElapsedTime, start.event_, event_, &milliseconds).ok()) {
      return std::nullopt;
    }
    return 1000.0 * milliseconds;
  }

 private:
  DeviceState& device_;
  backend::EventHandle event_ = nullptr;
  bool recorded_ = false;
};

// One moment on both the device's clock and the host's.
struct ClockAnchor {
  ClockAnchor(DeviceState& device, backend::StreamHandle idle_stream)
      : on_device(device, idle_stream) {
    device.Call(&backend::Driver::SynchronizeStream, idle_stream).IgnoreError();
    on_host = TraceMicroseconds();
  }

  Timestamp on_device;
  double on_host = 0;
};

struct TraceSpan::Record {
  std::string name;
  SourceLocation where;
  double host_start = 0;
  StreamState* stream = nullptr;  // Valid until the span ends.
  TraceFile::Track track;
  std::shared_ptr<ClockAnchor> anchor;
  std::optional<Timestamp> start, end;
};

namespace {

// Spans that wait for their device work, and the clocks that place them.
class DeviceTimeline {
 public:
  static DeviceTimeline& Get() {
    static DeviceTimeline* const timeline = [] {
      std::atexit(&FlushTrace);
      return new DeviceTimeline;
    }();
    return *timeline;
  }

  // Null if the device cannot give one.
  std::shared_ptr<ClockAnchor> AnchorOf(DeviceState& device) {
    // Elapsed times are floats, which lose precision as they grow.
    constexpr double kMaxAge = 2e6;
    const std::lock_guard lock(mutex_);
    Clock& clock = clocks_[&device];
    if (clock.stream == nullptr &&
        !device.Call(&backend::Driver::CreateStream, 1, &clock.stream).ok()) {
      return nullptr;
    }
    if (clock.anchor == nullptr || TraceMicroseconds() - clock.anchor->on_host > kMaxAge) {
      clock.anchor = std::make_shared<ClockAnchor>(device, clock.stream);
    }
    return clock.anchor;
  }

  void Add(std::unique_ptr<TraceSpan::Record> record) {
    std::unique_lock lock(mutex_);
    waiting_.push_back(std::move(record));
    lock.unlock();
    Flush(/*patience=*/1);
  }

  // Gives up after `patience` spans that have not finished.
  void Flush(size_t patience) {
    if (getpid() != process_) return;
    const std::lock_guard lock(mutex_);
    for (auto it = waiting_.begin(); it != waiting_.end() && patience > 0;) {
      const TraceSpan::Record& record = **it;
      if (record.end->Pending()) {
        --patience;
        ++it;
        continue;
      }
      const auto offset = record.start->MicrosecondsSince(record.anchor->on_device);
      // Both from the anchor, or rounding makes neighbours overlap, and Perfetto drops those.
      const auto end = record.end->MicrosecondsSince(record.anchor->on_device);
      if (offset.has_value() && end.has_value()) {
        TheTraceFile().WriteSpan(record.track, record.name, record.where,
                                 record.anchor->on_host + *offset, *end - *offset);
      }
      it = waiting_.erase(it);
    }
  }

 private:
  struct Clock {
    backend::StreamHandle stream = nullptr;
    std::shared_ptr<ClockAnchor> anchor;
  };

  const pid_t process_ = getpid();
  std::mutex mutex_;
  std::map<const DeviceState*, Clock> clocks_;
  std::list<std::unique_ptr<TraceSpan::Record>> waiting_;
};

}  // namespace

const bool kTracing = *TracePath() != '\0';

absl::Status TraceStatus() { return kTracing ? TheTraceFile().status() : absl::OkStatus(); }

void TracePool(const DeviceState& device, MemoryKind kind, const PoolStats& stats) {
  const char* const pool = kind == MemoryKind::kPinned ? "pinned pool" : "pool";
  const double now = TraceMicroseconds();
  TheTraceFile().WriteCounter({device.name(), absl::StrCat(pool, " allocated")}, now,
                              stats.allocated_bytes);
  TheTraceFile().WriteCounter({device.name(), absl::StrCat(pool, " reserved")}, now,
                              stats.reserved_bytes);
}

void FlushTrace() {
  if (kTracing) DeviceTimeline::Get().Flush(SIZE_MAX);
}

void TraceSpan::Begin(const char* name, SourceLocation where, StreamState* stream) {
  open_ = new Record;
  open_->name = name;
  open_->where = where;
  // An event would become part of someone else's graph.
  if (stream != nullptr && (!stream->exposed() || stream->AskCaptureId().value_or(1) == 0)) {
    open_->anchor = DeviceTimeline::Get().AnchorOf(stream->device());
  }
  if (open_->anchor != nullptr) {
    open_->stream = stream;
    open_->track = {stream->device().name(), absl::StrCat("stream ", stream->number())};
    open_->start.emplace(stream->device(), stream->native());
  }
  open_->host_start = TraceMicroseconds();
}

void TraceSpan::End() {
  std::unique_ptr<Record> record(open_);
  const double duration = TraceMicroseconds() - record->host_start;
  if (record->stream != nullptr) {
    record->end.emplace(record->stream->device(), record->stream->native());
  }
  TheTraceFile().WriteSpan({"host", absl::StrCat("thread ", syscall(SYS_gettid))}, record->name,
                           record->where, record->host_start, duration);
  if (record->stream != nullptr) DeviceTimeline::Get().Add(std::move(record));
}

}  // namespace reprise::internal
