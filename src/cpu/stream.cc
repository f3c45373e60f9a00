#include "cpu/stream.h"

#include <algorithm>
#include <utility>

namespace reprise::cpu {

Program::Program(const CommandList& commands) {
  steps_.reserve(commands.size());
  for (const Command& command : commands) steps_.push_back({{}, command});
  Forecast later;
  for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
    step->later = later;
    if (step->command.reads().tasks > 0) later = step->command.reads();
  }
}

void Program::Run(Team& team) const {
  for (const Step& step : steps_) {
    // A model's weights flush the steps from every cache between one replay and the next.
    const char* const next = reinterpret_cast<const char*>(&step + 1);
    for (size_t at = 0; at < sizeof(Step) && &step != &steps_.back(); at += 64) {
      __builtin_prefetch(next + at);
    }
    Team::Expect(step.later);
    step.command(team);
  }
}

bool Milestone::Reached() const { return queue == nullptr || queue->finished_ >= commands; }

void Milestone::Await() const {
  if (Reached()) return;
  std::unique_lock lock(queue->mutex_);
  while (!Reached()) {
    queue->first_awaited_ = std::min(queue->first_awaited_, commands);
    queue->progress_.wait(lock);
  }
}

void Queue::Serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    work_.wait(lock, [this] { return closed_ || !items_.empty(); });
    if (items_.empty()) return;
    Item& item = items_.front();  // Pushing to a deque moves nothing.
    lock.unlock();
    item.command(team_);
    item.owned.reset();
    lock.lock();
    items_.pop_front();
    if (++finished_ >= first_awaited_) {
      first_awaited_ = kNobodyWaits;
      progress_.notify_all();
    }
  }
}

void Queue::Close() {
  // Notifies under the lock, because the worker may destroy the queue as soon as it is released.
  const std::lock_guard lock(mutex_);
  closed_ = true;
  work_.notify_one();
}

void Queue::Submit(const Command& command) {
  if (const std::shared_ptr<Recording> capture = recording()) {
    const std::lock_guard lock(capture->mutex);
    capture->commands.push_back(command);
  } else {
    Push(command, nullptr);
  }
}

Milestone Queue::Push(const Command& command, std::shared_ptr<const void> owned) {
  std::unique_lock lock(mutex_);
  items_.push_back({command, std::move(owned)});
  Milestone end{shared_from_this(), ++pushed_};
  lock.unlock();
  work_.notify_one();
  return end;
}

void Queue::WaitFor(const Milestone& milestone) {
  if (milestone.queue.get() == this || milestone.Reached()) return;
  const auto kept = std::make_shared<Milestone>(milestone);
  Push(Command([awaited = kept.get()](Team&) { awaited->Await(); }), kept);
}

Milestone Queue::End() {
  const std::lock_guard lock(mutex_);
  return {shared_from_this(), pushed_};
}

std::shared_ptr<Recording> Queue::recording() {
  const std::lock_guard lock(mutex_);
  if (recording_ != nullptr && !recording_->open) recording_.reset();
  return recording_;
}

void Queue::Join(std::shared_ptr<Recording> recording) {
  const std::lock_guard lock(mutex_);
  recording_ = std::move(recording);
}

}  // namespace reprise::cpu
