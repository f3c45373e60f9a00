// Random programs over several streams, compared with a sequential model of memory.
//
// REPRISE_MODEL_OPERATIONS sets their total length and REPRISE_MODEL_SEED the first seed. A program
// waits only where its own reads and writes require it, so the rest is up to the runtime.
#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <optional>
#include <random>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "conformance/fixture.h"

namespace reprise::test {
namespace {

constexpr size_t kModelStreams = 3;

// For each stream, how many of its operations come before a point.
struct Clock {
  void Merge(const Clock& other) {
    for (size_t i = 0; i < kModelStreams; ++i) ticks[i] = std::max(ticks[i], other.ticks[i]);
  }

  std::array<uint64_t, kModelStreams> ticks = {};
};

struct Memory {
  Buffer buffer;
  BufferView view;
  Bytes expected;
  Clock written;
  Clock touched;
  bool freed = false;
};

struct Step {
  enum class Kind { kFill, kCopy, kCopyThroughTemporary, kForkedCopy };

  void ApplyToModel() const {
    uint8_t* const to = &dst->expected[dst_offset];
    if (kind == Kind::kFill) {
      std::fill_n(to, size, value);
    } else {
      std::copy_n(&src->expected[src_offset], size, to);
    }
  }

  absl::Status Run(StreamView stream, StreamView side) const {
    const BufferView to = dst->view.Slice(dst_offset, size);
    const BufferView from = src->view.Slice(src_offset, size);
    if (kind == Kind::kFill) return Fill(stream, to, value);
    if (kind == Kind::kCopy) return Copy(stream, to, from);
    if (kind == Kind::kCopyThroughTemporary) return CopyThroughTemporary(stream, to, from);
    REPRISE_RETURN_IF_ERROR(Follow(side, stream));
    REPRISE_RETURN_IF_ERROR(CopyThroughTemporary(side, to, from));
    // Beside the branch, so it must get other memory.
    REPRISE_ASSIGN_OR_RETURN(const Buffer scratch, Buffer::Allocate(stream, size));
    REPRISE_RETURN_IF_ERROR(Fill(stream, scratch, value));
    return Follow(stream, side);
  }

  Kind kind;
  std::shared_ptr<Memory> dst, src;  // The same for a fill.
  size_t dst_offset, src_offset, size;
  uint8_t value;
};

struct ModelGraph {
  bool stale() const {
    return std::any_of(steps.begin(), steps.end(), [&](const Step& step) {
      return (step.dst->freed && step.dst != adopted) || (step.src->freed && step.src != adopted);
    });
  }

  std::optional<Graph> graph;
  std::vector<Step> steps;
  std::shared_ptr<Memory> adopted;  // Freed during the capture.
};

class RandomProgram {
 public:
  // `crowd` more blocks stay live throughout, and a few of them are replaced at each free.
  RandomProgram(Device device, uint64_t seed, size_t crowd)
      : device_(device),
        random_(seed),
        arena_(ValueOf(Arena::Create(device, 8 * kKiB))),
        crowd_(crowd) {
    for (size_t i = 0; i < kModelStreams; ++i) {
      streams_.push_back(ValueOf(Stream::Create(device)));
      events_.emplace_back(ValueOf(Event::Create(device)), Clock());
    }
    for (Buffer& buffer : crowd_) buffer = NewBystander(Any(streams_));
    for (auto& slot : memories_) Reallocate(slot);
  }

  void RunOneOperation() {
    // A stall is short, since a GPU's queue has a limited depth.
    if (gate_.has_value() && ++stalled_operations_ > 40) gate_.reset();
    const size_t roll = Below(100);
    const size_t s = Below(kModelStreams);
    if (roll < 40) return RunSteps(s, {NewStep()}, nullptr);
    if (roll < 50) return Reallocate(Any(memories_));
    if (roll < 56) return Record(s);
    if (roll < 62) return Wait(s);
    if (roll < 80) return Replay(s, Any(graphs_));
    if (roll < 81) return static_cast<void>(Any(graphs_) = {});
    if (roll < 87) return Stall(s);
    // The rest may block.
    if (gate_.has_value() && Below(4) != 0) return;
    gate_.reset();
    if (roll < 94) return CaptureOrUpdate(s, Any(graphs_));
    if (roll < 99) return Verify(s, *Any(memories_));
    Below(2) == 0 ? ReplaceStream(s) : CheckOk(device_.pool().Trim());
  }

  void VerifyAll() {
    gate_.reset();
    for (const auto& memory : memories_) Verify(0, *memory);
  }

  uint64_t replays() const { return replays_; }
  uint64_t stale_launches() const { return stale_launches_; }

 private:
  size_t Below(size_t bound) { return random_() % bound; }
  template <class Container>
  typename Container::value_type& Any(Container& items) {
    return items[Below(items.size())];
  }
  StreamView Side(size_t s) const { return streams_[(s + 1) % kModelStreams]; }

  Step NewStep() {
    Step step = {static_cast<Step::Kind>(Below(4)), Any(memories_), Any(memories_), 0, 0, 0,
                 static_cast<uint8_t>(Below(256))};
    if (step.src == step.dst) step.kind = Step::Kind::kFill;
    if (step.kind == Step::Kind::kFill) step.src = step.dst;
    step.size = 1 + Below(std::min({step.dst->view.size(), step.src->view.size(), 16 * kKiB}));
    step.dst_offset = Below(step.dst->view.size() - step.size + 1);
    step.src_offset = Below(step.src->view.size() - step.size + 1);
    return step;
  }

  void OrderAfter(size_t s, const Clock& needed) {
    for (size_t other = 0; other < kModelStreams; ++other) {
      if (clocks_[s].ticks[other] >= needed.ticks[other]) continue;
      CheckOk(Follow(streams_[s], streams_[other]));
      clocks_[s].Merge(clocks_[other]);
    }
  }

  // Runs `steps` eagerly, or as `graph`.
  void RunSteps(size_t s, const std::vector<Step>& steps, const Graph* graph) {
    for (const Step& step : steps) {
      OrderAfter(s, step.src->written);
      OrderAfter(s, step.dst->touched);
    }
    ++clocks_[s].ticks[s];
    for (const Step& step : steps) {
      if (graph == nullptr) CheckOk(step.Run(streams_[s], Side(s)));
      step.ApplyToModel();
      step.src->touched.Merge(clocks_[s]);
      step.dst->touched = step.dst->written = clocks_[s];
    }
    if (graph != nullptr) CheckOk(graph->Launch(streams_[s]));
  }

  static void Free(Memory& memory) {
    memory.buffer.Reset();
    memory.freed = true;
  }

  Buffer NewBystander(StreamView stream) {
    return ValueOf(Buffer::Allocate(stream, 1 + Below(2 * kKiB)));
  }

  // Most of the model's memory has met a second stream, and so takes another way back to the pool.
  void ReplaceBystander() {
    Buffer& buffer = Any(crowd_);
    const BufferView freed = buffer;
    const PoolStats before = device_.pool().stats();
    buffer.Reset();
    EXPECT_ERROR(Use(streams_[0], freed), Code::kUseAfterFree, "outlived its buffer");
    const PoolStats after = device_.pool().stats();
    EXPECT_EQ(after.live_blocks, before.live_blocks - 1);
    EXPECT_EQ(after.allocated_bytes, before.allocated_bytes - (freed.size() + 255) / 256 * 256);
    const size_t s = Below(kModelStreams);
    buffer = NewBystander(streams_[s]);
    CheckOk(Fill(streams_[s], buffer, 0xEE));
  }

  void Reallocate(std::shared_ptr<Memory>& slot) {
    if (slot != nullptr) Free(*slot);
    for (size_t left = crowd_.empty() ? 0 : Below(4); left > 0; --left) ReplaceBystander();
    const size_t s = Below(kModelStreams);
    const size_t size = Below(32) == 0 ? kMiB + Below(kMiB) : 1 + Below(8 * kKiB);
    slot = std::make_shared<Memory>();
    slot->buffer = ValueOf(Below(4) == 0 ? Buffer::AllocateOutput(streams_[s], size)
                                         : Buffer::Allocate(streams_[s], size));
    slot->view = slot->buffer;
    slot->expected.resize(size);
    RunSteps(s, {{Step::Kind::kFill, slot, slot, 0, 0, size, static_cast<uint8_t>(Below(256))}},
             nullptr);
  }

  void Record(size_t s) {
    auto& [event, clock] = Any(events_);
    CheckOk(event.Record(streams_[s]));
    clock = clocks_[s];
  }

  void Wait(size_t s) {
    const auto& [event, clock] = Any(events_);
    CheckOk(streams_[s].Wait(event));
    clocks_[s].Merge(clock);
  }

  void Stall(size_t s) {
    if (gate_.has_value()) return;
    gate_.emplace(streams_[s]);
    stalled_operations_ = 0;
  }

  void ReplaceStream(size_t s) {
    Stream successor = ValueOf(Stream::Create(device_));
    CheckOk(Follow(successor, streams_[s]));
    streams_[s] = std::move(successor);
  }

  void CaptureOrUpdate(size_t s, ModelGraph& model) {
    model.steps.resize(1 + Below(4));
    for (Step& step : model.steps) step = NewStep();
    model.adopted = Below(4) == 0 ? model.steps[0].src : nullptr;
    const auto body = [&] {
      for (const Step& step : model.steps) REPRISE_RETURN_IF_ERROR(step.Run(streams_[s], Side(s)));
      if (model.adopted != nullptr) Free(*model.adopted);
      return absl::OkStatus();
    };
    if (model.graph.has_value() && Below(2) == 0) {
      CheckOk(model.graph->Update(streams_[s], body));
    } else {
      model.graph = ValueOf(Graph::Capture(streams_[s], body, {Below(2) == 0 ? &arena_ : nullptr}));
    }
    for (auto& slot : memories_) {
      if (slot->freed) Reallocate(slot);
    }
  }

  void Replay(size_t s, const ModelGraph& model) {
    if (!model.graph.has_value()) return;
    ASSERT_EQ(model.graph->stale(), model.stale());
    if (model.stale()) {
      EXPECT_ERROR(model.graph->Launch(streams_[s]), Code::kStaleGraph, "has been freed");
      ++stale_launches_;
    } else {
      RunSteps(s, model.steps, &*model.graph);
      ++replays_;
    }
  }

  void Verify(size_t s, const Memory& memory) {
    OrderAfter(s, memory.written);
    EXPECT_TRUE(HoldsOn(streams_[s], memory.view, memory.expected));
  }

  const Device device_;
  std::mt19937_64 random_;
  const Arena arena_;
  std::vector<Buffer> crowd_;
  std::vector<Stream> streams_;
  std::array<Clock, kModelStreams> clocks_;
  std::vector<std::pair<Event, Clock>> events_;
  std::array<std::shared_ptr<Memory>, 24> memories_;
  std::array<ModelGraph, 3> graphs_;
  std::optional<Gate> gate_;
  int stalled_operations_ = 0;
  uint64_t replays_ = 0;
  uint64_t stale_launches_ = 0;
};

uint64_t ModelSetting(const char* name, uint64_t value) {
  if (const char* text = std::getenv(name); text != nullptr && !absl::SimpleAtoi(text, &value)) {
    CheckOk(Error(Code::kInvalidArgument, name, " must be a whole number"));
  }
  return value;
}

using Model = DeviceTest;

TEST_F(Model, RandomProgramsMatchSequentialExecution) {
  constexpr uint64_t kOperationsPerProgram = 5000;
  const uint64_t operations = ModelSetting("REPRISE_MODEL_OPERATIONS", 20000);
  uint64_t seed = ModelSetting("REPRISE_MODEL_SEED", 1);
  for (uint64_t done = 0; done < operations; done += kOperationsPerProgram, ++seed) {
    // Among thousands of live blocks the pool puts off part of each free.
    RandomProgram program(device_, seed, /*crowd=*/seed % 2 == 0 ? 4500 : 0);
    for (uint64_t i = 0; i < kOperationsPerProgram && !HasFailure(); ++i) program.RunOneOperation();
    program.VerifyAll();
    ASSERT_FALSE(HasFailure()) << "REPRISE_MODEL_SEED=" << seed;
    EXPECT_GT(program.replays(), 0U);
    EXPECT_GT(program.stale_launches(), 0U);
  }
}

}  // namespace
}  // namespace reprise::test
