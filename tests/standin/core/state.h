// The objects behind the handles, and the rules that several calls share.
#ifndef REPRISE_TESTS_STANDIN_CORE_STATE_H_
#define REPRISE_TESTS_STANDIN_CORE_STATE_H_

#include <array>
#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "core/api.h"
#include "core/queue.h"

namespace reprise::standin {

// What a stream runs, or a capture records.
struct Work {
  enum class Kind { kKernel, kCopy, kFill, kHost };

  Kind kind;
  std::array<int, 2> places;   // The devices or memory that a graph update may not change.
  std::function<Error()> run;  // An error is a device fault.
};

struct Node {
  std::shared_ptr<const Work> work;
  std::set<size_t> dependencies;
};
using Graph = std::vector<Node>;  // A node follows its dependencies.

struct Executable {
  Graph graph;
  Queue::Point last_launch;
};

struct Stream;

struct Capture {
  Handle id;
  CaptureMode mode;
  std::thread::id thread;
  std::vector<std::shared_ptr<Stream>> streams;  // The origin comes first. Empty once it has ended.
  Graph graph;
  bool invalidated = false;
};

// Where a stream or event stands in a capture.
struct CapturePoint {
  std::shared_ptr<Capture> capture;    // Null outside one.
  std::set<size_t> frontier;           // What the next node depends on.
  std::map<const Stream*, int> steps;  // How much of each stream's part comes before this point.
};

struct Stream {
  enum class Kind { kLegacy, kBlocking, kNonBlocking };

  Stream(int on_device, Kind of_kind) : device(on_device), kind(of_kind) {}

  int device;
  Kind kind;
  std::shared_ptr<Queue> queue = std::make_shared<Queue>();
  CapturePoint captured;
  bool destroyed = false;  // It stays listed until its work is done.
};

struct Event {
  int device = 0;
  bool timing = false;
  // The latest record: in a queue, in a capture, or in neither.
  Queue::Point point;
  std::shared_ptr<std::chrono::steady_clock::time_point> time;
  CapturePoint captured;
};

struct State {
  std::mutex mutex;
  Handle next_handle = 0x1000;
  std::map<Handle, std::shared_ptr<Stream>> streams;
  std::map<std::pair<int, std::thread::id>, Handle> default_streams;  // Legacy has no thread.
  std::map<Handle, Event> events;
  std::map<Handle, Graph> graphs;
  std::map<Handle, Executable> executables;
  std::set<std::shared_ptr<Capture>> captures;
  std::set<std::pair<int, int>> peers;
};

struct ThreadState {
  int device = 0;
  CaptureMode capture_mode = CaptureMode::kGlobal;
  bool in_host_function = false;
};
ThreadState& ThisThread();

// The state, locked for one call. The state itself is never destroyed, since streams may still be
// running when the process exits.
class Call {
 public:
  Call();
  State* operator->() const { return state_; }

  // What stops any call: no device, a caller that is a host function, or an earlier device fault.
  static Error Admit();
  // Admits the call and finds its object.
  Error Find(Handle handle, std::shared_ptr<Stream>* stream);
  template <class T>
  static Error Find(std::map<Handle, T>& table, Handle handle, T** object) {
    STANDIN_TRY(Admit());
    const auto found = table.find(handle);
    if (found == table.end()) return Error::kInvalidHandle;
    *object = &found->second;
    return Error::kNone;
  }

  template <class T>
  Handle Add(std::map<Handle, T>& table, T object) {
    table.emplace(state_->next_handle, std::move(object));
    return state_->next_handle++;
  }

  template <class T>
  static Error Remove(std::map<Handle, T>& table, Handle handle) {
    T* object = nullptr;
    STANDIN_TRY(Find(table, handle, &object));
    table.erase(handle);
    return Error::kNone;
  }

  // For calls that the capture modes govern. A refusal invalidates the captures that caused it.
  Error CheckUnsafeCall();
  // The captures that bar the use of `stream`, if it is a legacy stream.
  std::vector<Capture*> CapturesBarring(const Stream& stream);
  // Makes `stream`, which is not capturing, take its turn with the legacy stream.
  Error TakeTurn(const Stream& stream);
  // Queues `work`, or adds it to the stream's capture.
  Error Submit(Stream& stream, Work work);
  // The end of all work on `device`, or on every device if it is negative.
  std::vector<Queue::Point> Tails(int device);
  // Unlocks the state for the rest of the call. Gives a device fault, or kNotReady.
  Error Await(const std::vector<Queue::Point>& points, Patience patience);
  // Frees the capture's streams.
  void Close(const std::shared_ptr<Capture>& capture);

 private:
  State* state_;
  std::unique_lock<std::mutex> lock_;
};

// Invalidates `capture` and returns `error`.
Error Violate(Capture& capture, Error error);
// Queues `work`, which is dropped if a device fault comes first.
void Push(Queue& queue, std::shared_ptr<const Work> work);
// Submits a kernel, which needs a stream of the current device.
Error SubmitKernel(Handle stream, std::function<Error()> run);

}  // namespace reprise::standin

#endif  // REPRISE_TESTS_STANDIN_CORE_STATE_H_
