// The CPU behind the driver interface.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <deque>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "cpu/cpu_backend.h"
#include "cpu/host_limits.h"
#include "cpu/stream.h"
#include "cpu/team.h"
#include "cpu/topology.h"
#include "reprise/backend/rounding.h"

namespace reprise::cpu {
namespace {

using backend::EventHandle;
using backend::ExecutableHandle;
using backend::GraphHandle;
using backend::Result;
using backend::StreamHandle;
using Instant = std::chrono::steady_clock::time_point;

constexpr size_t kHugePageBytes = size_t{2} << 20;
// A copy or fill is shared among the team in pieces of this size.
constexpr size_t kPieceBytes = size_t{512} << 10;

struct CpuDevice {
  explicit CpuDevice(const Placement& where) : placement(where), team(placement) {}

  const Placement placement;
  std::mutex mutex;
  std::vector<std::weak_ptr<Queue>> queues;
  Team team;
};

struct EventRecord {
  Milestone milestone;
  std::shared_ptr<Instant> time;         // Set if the event is timed; valid once reached.
  std::shared_ptr<Recording> recording;  // Set if it was recorded in a capture.
};

struct CpuEvent {
  EventRecord Latest() {
    const std::lock_guard lock(mutex);
    return latest;
  }

  bool timing = false;
  std::mutex mutex;
  EventRecord latest;
};

using CpuGraph = std::shared_ptr<const Program>;

struct CpuExecutable {
  std::mutex mutex;
  CpuGraph graph;
  Milestone last_launch;
};

Queue& QueueOf(StreamHandle stream) { return *static_cast<Queue*>(stream); }
CpuEvent& EventOf(EventHandle event) { return *static_cast<CpuEvent*>(event); }
CpuGraph& GraphOf(GraphHandle graph) { return *static_cast<CpuGraph*>(graph); }

Result Poll(const Milestone& milestone, const char* call) {
  return milestone.Reached() ? Result{} : Result{Code::kEventNotReady, 0, call, "not ready"};
}

// Calls body(offset, bytes) over all of [0, total).
template <class Body>
void ForEachPiece(Team& team, size_t total, Body body) {
  const auto pieces = static_cast<int64_t>(DivideUp(total, kPieceBytes));
  team.Run(pieces, [&](int64_t begin, int64_t end, int) {
    body(begin * kPieceBytes, std::min(end * kPieceBytes, total) - begin * kPieceBytes);
  });
}

void RunCopy(const backend::CopyRegion& region, Team& team) {
  ForEachPiece(team, region.rows * region.width, [&](size_t offset, size_t bytes) {
    for (size_t row = offset / region.width, at = offset % region.width; bytes > 0; ++row, at = 0) {
      const size_t run = std::min(bytes, region.width - at);
      std::memcpy(static_cast<char*>(region.dst) + row * region.dst_pitch + at,
                  static_cast<const char*>(region.src) + row * region.src_pitch + at, run);
      bytes -= run;
    }
  });
}

thread_local int current_cpu_device = 0;

class CpuDriver final : public backend::Driver {
 public:
  CpuDriver() {
    std::vector<Placement> placements;
    opened_ = PlaceDevices(&placements);
    for (const Placement& placement : placements) devices_.emplace_back(placement);
  }

  Result CountDevices(int* count) override {
    *count = static_cast<int>(devices_.size());
    return opened_;
  }

  Result GetProperties(int device, DeviceProperties* properties) override {
    *properties = devices_[device].placement.properties;
    return {};
  }

  Result GetCurrentDevice(int* device) override {
    *device = current_cpu_device;
    return {};
  }

  Result SetCurrentDevice(int device) override {
    current_cpu_device = device;
    return {};
  }

  Result CanAccessPeer(int /*device*/, int /*peer*/, bool* can) override {
    *can = true;
    return {};
  }

  Result EnablePeerAccess(int /*peer*/) override { return {}; }

  Result GetFreeMemory(size_t* bytes) override {
    *bytes = ReadMemoryLimits().free;
    return {};
  }

  Result SynchronizeDevice() override {
    std::vector<Milestone> ends;
    {
      const std::lock_guard lock(Current().mutex);
      for (const std::weak_ptr<Queue>& weak : Current().queues) {
        if (const std::shared_ptr<Queue> queue = weak.lock()) ends.push_back(queue->End());
      }
    }
    for (const Milestone& end : ends) end.Await();
    return {};
  }

  Result Allocate(size_t bytes, void** data) override {
    // The kernel would grant the mapping, and kill the process when it was used.
    if (bytes > Current().placement.properties.total_memory) {
      return {Code::kOutOfMemory, ENOMEM, "mmap", "more than the machine's memory"};
    }
    const auto page = static_cast<size_t>(getpagesize());
    const size_t size = RoundUp(std::max<size_t>(bytes, 1), page);
    // Huge pages cover aligned ranges only, so map extra and trim it.
    const size_t alignment = size >= kHugePageBytes ? kHugePageBytes : page;
    size_t space = size + alignment - page;
    void* const mapped = mmap(nullptr, space, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapped == MAP_FAILED) return {Code::kOutOfMemory, errno, "mmap", "out of memory"};
    void* aligned = mapped;
    char* const start = static_cast<char*>(std::align(alignment, size, aligned, space));
    if (start != mapped) munmap(mapped, start - static_cast<char*>(mapped));
    if (space > size) munmap(start + size, space - size);
    // A pool's smallest ranges are mostly unused, and a huge page would make all of one resident.
    if (size > kHugePageBytes) madvise(start, size, MADV_HUGEPAGE);
    *data = start;
    return {};
  }

  Result Free(void* data, size_t bytes) override {
    if (munmap(data, std::max<size_t>(bytes, 1)) == 0) return {};
    return {Code::kInternal, errno, "munmap", "cannot unmap the memory"};
  }

  Result AllocatePinned(size_t bytes, void** data) override { return Allocate(bytes, data); }
  Result FreePinned(void* data, size_t bytes) override { return Free(data, bytes); }

  Result CreateStream(int /*priority*/, StreamHandle* stream) override {
    CpuDevice& device = Current();
    Result result = device.team.Start();
    if (!result.ok()) return result;
    const auto queue = std::make_shared<Queue>(device.team);
    result = device.placement.StartThread("reprise-stream", [queue] { queue->Serve(); });
    if (!result.ok()) return result;
    const std::lock_guard lock(device.mutex);
    device.queues.erase(std::remove_if(device.queues.begin(), device.queues.end(),
                                       [](const auto& weak) { return weak.expired(); }),
                        device.queues.end());
    device.queues.push_back(queue);
    *stream = queue.get();
    return {};
  }

  Result DestroyStream(StreamHandle stream) override {
    QueueOf(stream).Close();
    return {};
  }

  Result QueryStream(StreamHandle stream) override {
    return Poll(QueueOf(stream).End(), "QueryStream");
  }

  Result SynchronizeStream(StreamHandle stream) override {
    QueueOf(stream).End().Await();
    return {};
  }

  Result WaitEvent(StreamHandle stream, EventHandle event) override {
    EventRecord record = EventOf(event).Latest();
    if (record.recording != nullptr && record.recording->open) {
      QueueOf(stream).Join(std::move(record.recording));
    } else {
      QueueOf(stream).WaitFor(record.milestone);
    }
    return {};
  }

  Result LaunchHostFunction(StreamHandle stream, void (*function)(void*), void* data) override {
    return Submit(stream, [function, data](Team&) { function(data); });
  }

  Result Copy(StreamHandle stream, const backend::CopyRegion& region) override {
    return Submit(stream, [region](Team& team) { RunCopy(region, team); });
  }

  Result Fill(StreamHandle stream, void* dst, uint8_t value, size_t bytes) override {
    return Submit(stream, [dst, value, bytes](Team& team) {
      ForEachPiece(team, bytes, [&](size_t offset, size_t run) {
        std::memset(static_cast<char*>(dst) + offset, value, run);
      });
    });
  }

  Result CreateEvent(bool timing, EventHandle* event) override {
    *event = new CpuEvent{timing, {}, {}};
    return {};
  }

  Result DestroyEvent(EventHandle event) override {
    delete &EventOf(event);
    return {};
  }

  Result RecordEvent(EventHandle event, StreamHandle stream) override {
    Queue& queue = QueueOf(stream);
    EventRecord record{{}, nullptr, queue.recording()};
    if (record.recording == nullptr && EventOf(event).timing) {
      record.time = std::make_shared<Instant>();
      const auto stamp = [time = record.time.get()](Team&) { *time = Instant::clock::now(); };
      record.milestone = queue.Push(Command(stamp), record.time);
    } else if (record.recording == nullptr) {
      record.milestone = queue.End();
    }
    const std::lock_guard lock(EventOf(event).mutex);
    std::swap(EventOf(event).latest, record);
    return {};
  }

  Result QueryEvent(EventHandle event) override {
    const std::lock_guard lock(EventOf(event).mutex);
    return Poll(EventOf(event).latest.milestone, "QueryEvent");
  }

  Result SynchronizeEvent(EventHandle event) override {
    EventOf(event).Latest().milestone.Await();
    return {};
  }

  Result GetElapsedTime(EventHandle start, EventHandle end, float* milliseconds) override {
    const EventRecord records[] = {EventOf(start).Latest(), EventOf(end).Latest()};
    for (const EventRecord& record : records) {
      if (record.time == nullptr) {
        return {Code::kInvalidArgument, 0, "GetElapsedTime", "an event has no timed record"};
      }
      if (const Result ready = Poll(record.milestone, "GetElapsedTime"); !ready.ok()) return ready;
    }
    *milliseconds =
        std::chrono::duration<float, std::milli>(*records[1].time - *records[0].time).count();
    return {};
  }

  Result BeginCapture(StreamHandle stream) override {
    auto recording = std::make_shared<Recording>();
    recording->id = ++captures_;
    QueueOf(stream).Join(std::move(recording));
    return {};
  }

  Result EndCapture(StreamHandle stream, GraphHandle* graph) override {
    const std::shared_ptr<Recording> recording = QueueOf(stream).recording();
    if (recording == nullptr) {
      return {Code::kInvalidArgument, 0, "EndCapture", "the stream is not capturing"};
    }
    const std::lock_guard lock(recording->mutex);
    recording->open = false;
    *graph = new CpuGraph(std::make_shared<Program>(std::exchange(recording->commands, {})));
    return {};
  }

  Result GetCaptureId(StreamHandle stream, uint64_t* id) override {
    if (stream == nullptr) {
      return {Code::kInvalidArgument, 0, "GetCaptureId", "the CPU has no default stream"};
    }
    const std::shared_ptr<Recording> recording = QueueOf(stream).recording();
    *id = recording != nullptr ? recording->id : 0;
    return {};
  }

  Result CountNodes(GraphHandle graph, size_t* count) override {
    *count = GraphOf(graph)->size();
    return {};
  }

  Result DestroyGraph(GraphHandle graph) override {
    delete &GraphOf(graph);
    return {};
  }

  Result Instantiate(GraphHandle graph, ExecutableHandle* executable) override {
    *executable = new CpuExecutable{{}, GraphOf(graph), {}};
    return {};
  }

  Result Update(ExecutableHandle executable, GraphHandle /*original*/, GraphHandle graph) override {
    auto& state = *static_cast<CpuExecutable*>(executable);
    const std::lock_guard lock(state.mutex);
    state.graph = GraphOf(graph);
    return {};
  }

  Result Launch(ExecutableHandle executable, StreamHandle stream) override {
    auto& state = *static_cast<CpuExecutable*>(executable);
    const std::lock_guard lock(state.mutex);
    const auto replay = [program = state.graph.get()](Team& team) { program->Run(team); };
    // As on a GPU, launches of one executable never overlap.
    QueueOf(stream).WaitFor(state.last_launch);
    state.last_launch = QueueOf(stream).Push(Command(replay), state.graph);
    return {};
  }

  Result DestroyExecutable(ExecutableHandle executable) override {
    delete static_cast<CpuExecutable*>(executable);
    return {};
  }

 private:
  CpuDevice& Current() { return devices_[current_cpu_device]; }

  Result opened_;
  std::deque<CpuDevice> devices_;
  std::atomic<uint64_t> captures_{0};
};

}  // namespace

backend::Driver* GetDriver() {
  static auto* const driver = new CpuDriver;
  return driver;
}

}  // namespace reprise::cpu
