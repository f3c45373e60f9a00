// A CPU stream: a queue of commands and the thread that runs them.
#ifndef REPRISE_CPU_STREAM_H_
#define REPRISE_CPU_STREAM_H_

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <limits>
#include <memory>
#include <mutex>
#include <new>
#include <type_traits>
#include <vector>

#include "cpu/team.h"

namespace reprise::cpu {

// A function of a Team&, held by value, so that a graph is one flat array.
class Command {
 public:
  template <class Function>
  explicit Command(const Function& function, const Forecast& reads = {})
      : run_([](const void* stored, Team& team) { (*static_cast<const Function*>(stored))(team); }),
        reads_(reads) {
    static_assert(sizeof(Function) <= sizeof(storage_));
    static_assert(alignof(Function) <= alignof(void*));
    static_assert(std::is_trivially_copy_constructible_v<Function> &&
                  std::is_trivially_destructible_v<Function>);
    new (storage_) Function(function);
  }

  void operator()(Team& team) const { run_(storage_, team); }
  const Forecast& reads() const { return reads_; }

 private:
  void (*run_)(const void* stored, Team& team);
  Forecast reads_;
  alignas(void*) unsigned char storage_[376] = {};
};

using CommandList = std::vector<Command>;

// A finished capture. It knows what each command is followed by, so threads can read ahead.
class Program {
 public:
  explicit Program(const CommandList& commands);

  size_t size() const { return steps_.size(); }
  void Run(Team& team) const;

 private:
  struct Step {
    Forecast later;
    Command command;
  };

  std::vector<Step> steps_;
};

// The commands of every stream in a capture. The order of enqueueing satisfies each wait among
// those streams, so a replay needs no events.
struct Recording {
  uint64_t id = 0;
  std::atomic<bool> open{true};
  std::mutex mutex;
  CommandList commands;
};

class Queue;

// A point in a queue's work. A default one has been reached.
struct Milestone {
  bool Reached() const;
  void Await() const;

  std::shared_ptr<Queue> queue;
  uint64_t commands = 0;
};

// What a stream handle points to. Its worker keeps it alive until it is closed and empty.
// Threads: any.
class Queue : public std::enable_shared_from_this<Queue> {
 public:
  explicit Queue(Team& team) : team_(team) {}

  // The worker's whole life.
  void Serve();
  void Close();

  // Records `command` if the stream is capturing, and otherwise queues it.
  void Submit(const Command& command);
  // Queues `command`, and keeps `owned` alive until it has run.
  Milestone Push(const Command& command, std::shared_ptr<const void> owned);
  void WaitFor(const Milestone& milestone);
  // The end of the work queued so far.
  Milestone End();

  // The open capture that the stream is in, or null.
  std::shared_ptr<Recording> recording();
  void Join(std::shared_ptr<Recording> recording);

 private:
  friend struct Milestone;
  static constexpr uint64_t kNobodyWaits = std::numeric_limits<uint64_t>::max();

  struct Item {
    Command command;
    std::shared_ptr<const void> owned;
  };

  Team& team_;
  std::mutex mutex_;
  std::condition_variable work_;
  std::condition_variable progress_;
  std::deque<Item> items_;
  uint64_t pushed_ = 0;
  std::atomic<uint64_t> finished_{0};
  uint64_t first_awaited_ = kNobodyWaits;  // Spares waiters a wake-up for each command.
  bool closed_ = false;
  std::shared_ptr<Recording> recording_;
};

// Queues or records `function`, which takes a Team&, on a native stream handle.
template <class Function>
backend::Result Submit(void* stream, const Function& function, const Forecast& reads = {}) {
  static_cast<Queue*>(stream)->Submit(Command(function, reads));
  return {};
}

}  // namespace reprise::cpu

#endif  // REPRISE_CPU_STREAM_H_
