#include "core/grid.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "core/fiber.h"
#include "core/profile.h"

namespace reprise::standin {

__thread Position current_position;

namespace {

constexpr int kMaskBits = 32;

bool InMask(unsigned mask, int thread) { return (mask >> (thread & (kMaskBits - 1)) & 1) != 0; }

// The thread whose value `thread` gets from a shuffle: itself, if the source is out of range.
int ShuffleSource(WarpOp op, int thread, int operand, int width) {
  const int first = thread & -width;
  const int last = first + width - 1;
  switch (op) {
    case WarpOp::kIndex:
      return first + (operand & (width - 1));
    case WarpOp::kUp:
      return operand >= 0 && operand <= thread - first ? thread - operand : thread;
    case WarpOp::kDown:
      return operand >= 0 && operand <= last - thread ? thread + operand : thread;
    case WarpOp::kXor:
      return (thread ^ operand) <= last ? thread ^ operand : thread;
    default:
      return thread;
  }
}

// Runs one block at a time. A thread keeps its fiber until it ends, and the next thread then reuses
// it, so a kernel that never waits never switches.
class BlockRunner {
 public:
  // False if the kernel failed; this runner's fibers are then stuck, and it must be dropped.
  bool Run(const Kernel& kernel, Index3 grid_size, Index3 block_size);

  void SyncBlock(const char* file, int line);
  uint64_t MeetLanes(WarpOp op, unsigned mask, uint64_t value, int operand, int width);
  [[noreturn]] void FailThread(const char* what);

 private:
  struct Thread {
    Index3 index;
    Fiber* fiber;  // Null once it has ended.
    int source;
    uint64_t value;
    uint64_t result;
  };
  // A warp call that some of its lanes have reached.
  struct Meeting {
    WarpOp op;
    unsigned mask;
    int first, end;  // The threads that it spans.
    int missing;
  };

  bool RunBlock();
  void RunThreads();
  Thread* Enter(int thread);
  void SwitchAway();
  void SwitchTo(Fiber* next);
  void Release(int first, int end, unsigned mask);
  void Complete(const Meeting& meeting);
  std::string ExplainDeadlock() const;
  void Report() const;

  const int lanes_ = GetProfile().lanes;
  const Kernel* kernel_ = nullptr;
  // Idle fibers move between threads, so they must not look up thread-local addresses themselves.
  Position* position_ = nullptr;
  std::vector<std::unique_ptr<Fiber>> fibers_;
  std::vector<Fiber*> idle_;
  Fiber* home_ = nullptr;
  Fiber* running_ = nullptr;

  std::vector<Thread> threads_;
  std::vector<int> ready_;  // The last one runs next.
  std::vector<Meeting> meetings_;
  // Every other block runs its threads in reverse, to expose code that leans on their order.
  bool reversed_ = false;
  int count_ = 0, started_ = 0, ended_ = 0, at_barrier_ = 0, current_ = 0;
  const char* barrier_file_ = "";
  int barrier_line_ = 0;
  std::string failure_;
};

__thread BlockRunner* current_runner __attribute__((tls_model("initial-exec")));

bool BlockRunner::Run(const Kernel& kernel, Index3 grid_size, Index3 block_size) {
  Fiber home;
  home_ = running_ = &home;
  kernel_ = &kernel;
  position_ = &current_position;
  *position_ = {{}, {}, block_size, grid_size};
  threads_.clear();
  for (unsigned z = 0; z < block_size.z; ++z) {
    for (unsigned y = 0; y < block_size.y; ++y) {
      for (unsigned x = 0; x < block_size.x; ++x) threads_.push_back({{x, y, z}, nullptr, 0, 0, 0});
    }
  }
  count_ = static_cast<int>(threads_.size());
  reversed_ = false;
  for (unsigned z = 0; z < grid_size.z; ++z) {
    for (unsigned y = 0; y < grid_size.y; ++y) {
      for (unsigned x = 0; x < grid_size.x; ++x) {
        position_->block = {x, y, z};
        if (!RunBlock()) return false;
        reversed_ = !reversed_;
      }
    }
  }
  return true;
}

bool BlockRunner::RunBlock() {
  started_ = ended_ = 0;
  SwitchAway();
  if (ended_ == count_) return true;
  if (failure_.empty()) failure_ = ExplainDeadlock();
  Report();
  return false;
}

// The body of every fiber.
void BlockRunner::RunThreads() {
  for (;;) {
    while (ready_.empty() && started_ < count_) {
      Thread* thread = Enter(reversed_ ? count_ - 1 - started_ : started_);
      ++started_;
      thread->fiber = running_;
      kernel_->run_thread();
      thread->fiber = nullptr;
      ++ended_;
    }
    idle_.push_back(running_);
    SwitchAway();
  }
}

BlockRunner::Thread* BlockRunner::Enter(int thread) {
  current_ = thread;
  position_->thread = threads_[thread].index;
  return &threads_[thread];
}

// Resumes a thread that is ready, or starts a new one, or gives the block back to RunBlock.
void BlockRunner::SwitchAway() {
  Fiber* next = home_;
  if (!ready_.empty()) {
    next = Enter(ready_.back())->fiber;
    ready_.pop_back();
  } else if (started_ < count_) {
    if (idle_.empty()) {
      fibers_.push_back(std::make_unique<Fiber>([this] { RunThreads(); }, fibers_.size()));
      idle_.push_back(fibers_.back().get());
    }
    next = idle_.back();
    idle_.pop_back();
  }
  SwitchTo(next);
}

void BlockRunner::SwitchTo(Fiber* next) { std::exchange(running_, next)->SwitchTo(next); }

// Readies the threads that waited for the current one, which carries on.
void BlockRunner::Release(int first, int end, unsigned mask) {
  for (int i = 0; i < end - first; ++i) {
    const int thread = reversed_ ? first + i : end - 1 - i;
    if (thread != current_ && InMask(mask, thread)) ready_.push_back(thread);
  }
}

void BlockRunner::SyncBlock(const char* file, int line) {
  barrier_file_ = file;
  barrier_line_ = line;
  if (++at_barrier_ < count_) return SwitchAway();
  at_barrier_ = 0;
  Release(0, count_, ~0U);
}

uint64_t BlockRunner::MeetLanes(WarpOp op, unsigned mask, uint64_t value, int operand, int width) {
  if (width < 1 || width > lanes_ || (width & (width - 1)) != 0) {
    FailThread("shuffles with a width that is not a power of two within the warp");
  }
  if (!InMask(mask, current_)) FailThread("is not in the mask of its own warp call");
  Thread& thread = threads_[current_];
  thread.value = value;
  thread.source = ShuffleSource(op, current_, operand, width);

  const int span = std::max(width, kMaskBits);
  const int first = current_ & -span;
  const int end = std::min(first + span, count_);
  auto meeting = std::find_if(meetings_.begin(), meetings_.end(), [&](const Meeting& open) {
    return open.first == first && open.end == end && open.op == op && open.mask == mask;
  });
  if (meeting == meetings_.end()) {
    int lanes = 0;
    for (int lane = first; lane < end; ++lane) lanes += InMask(mask, lane) ? 1 : 0;
    meeting = meetings_.insert(meeting, {op, mask, first, end, lanes});
  }
  if (--meeting->missing > 0) {
    SwitchAway();
  } else {
    Complete(*meeting);
    meetings_.erase(meeting);
  }
  return thread.result;
}

void BlockRunner::Complete(const Meeting& meeting) {
  const auto takes_part = [&](int lane) {
    return lane >= meeting.first && lane < meeting.end && InMask(meeting.mask, lane);
  };
  const bool voting = meeting.op == WarpOp::kBallot;
  uint64_t votes = 0;
  for (int lane = meeting.first; voting && lane < meeting.end; ++lane) {
    if (takes_part(lane)) votes |= threads_[lane].value << (lane - meeting.first);
  }
  for (int lane = meeting.first; lane < meeting.end; ++lane) {
    if (!takes_part(lane)) continue;
    Thread& thread = threads_[lane];
    const uint64_t shuffled = takes_part(thread.source) ? threads_[thread.source].value : ~0ULL;
    thread.result = voting ? votes : shuffled;
  }
  Release(meeting.first, meeting.end, meeting.mask);
}

void BlockRunner::FailThread(const char* what) {
  failure_ = "thread " + std::to_string(current_) + " " + what;
  SwitchTo(home_);
  std::abort();  // Nothing switches back.
}

std::string BlockRunner::ExplainDeadlock() const {
  if (!meetings_.empty()) {
    const Meeting& meeting = meetings_.front();
    return std::to_string(meeting.missing) + " of the lanes in threads " +
           std::to_string(meeting.first) + " to " + std::to_string(meeting.end - 1) +
           " never reach a shuffle, vote or warp barrier whose mask names them";
  }
  const auto left = std::find_if(threads_.begin(), threads_.end(),
                                 [](const Thread& thread) { return thread.fiber == nullptr; });
  return "thread " + std::to_string(left - threads_.begin()) +
         " left before the block barrier at " + barrier_file_ + ":" +
         std::to_string(barrier_line_) + ", which " + std::to_string(at_barrier_) + " of " +
         std::to_string(count_) + " threads reach";
}

void BlockRunner::Report() const {
  Dl_info module = {"", nullptr, nullptr, nullptr};
  dladdr(kernel_->address, &module);
  const size_t offset =
      static_cast<const char*>(kernel_->address) - static_cast<const char*>(module.dli_fbase);
  const Index3 block = position_->block;
  std::fprintf(stderr,
               "stand-in: kernel failed in block (%u, %u, %u): %s; for its name, run "
               "addr2line -fCe %s 0x%zx\n",
               block.x, block.y, block.z, failure_.c_str(), module.dli_fname, offset);
}

// Runners are shared by all streams, since their stacks are costly to make.
struct RunnerPool {
  std::mutex mutex;
  std::vector<std::unique_ptr<BlockRunner>> idle;
};

}  // namespace

Error RunGrid(const Kernel& kernel, Index3 grid_size, Index3 block_size) {
  static auto* pool = new RunnerPool;
  std::unique_lock lock(pool->mutex);
  if (pool->idle.empty()) pool->idle.push_back(std::make_unique<BlockRunner>());
  std::unique_ptr<BlockRunner> runner = std::move(pool->idle.back());
  pool->idle.pop_back();
  lock.unlock();
  current_runner = runner.get();
  if (!runner->Run(kernel, grid_size, block_size)) return Error::kLaunchFailure;
  lock.lock();
  pool->idle.push_back(std::move(runner));
  return Error::kNone;
}

void SyncBlock(const char* file, int line) { current_runner->SyncBlock(file, line); }

void Trap() { current_runner->FailThread("trapped"); }

uint64_t MeetLanes(WarpOp op, unsigned mask, uint64_t value, int operand, int width) {
  return current_runner->MeetLanes(op, mask, value, operand, width);
}

}  // namespace reprise::standin
