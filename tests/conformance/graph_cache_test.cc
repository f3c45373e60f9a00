// GraphCache and its keys.
#include <stdexcept>
#include <utility>
#include <vector>

#include "conformance/fixture.h"

namespace reprise::test {
namespace {

class GraphCaches : public DeviceTest {
 protected:
  // Runs a step of `size` bytes over new input, and checks its output.
  testing::AssertionResult Step(GraphCache& cache, size_t size) {
    const BufferView in = input_.Slice(0, size);
    const BufferView out = output_.Slice(0, size);
    CheckOk(Fill(stream_, in, ++value_));
    const absl::Status status =
        cache.Run(stream_, {size}, [&] { return CopyThroughTemporary(stream_, out, in); });
    return status.ok() ? Holds(out, Repeated(value_, size)) : IsOk(status);
  }

  void SetUp() override {
    DeviceTest::SetUp();
    input_ = Allocate(kMiB);
    output_ = Allocate(kMiB);
  }
  void TearDown() override {
    input_.Reset();
    output_.Reset();
    DeviceTest::TearDown();
  }

  Buffer input_;
  Buffer output_;
  uint8_t value_ = 0;
};

TEST_F(GraphCaches, AKeyRunsEagerlyThenIsCapturedThenReplaysAndAlwaysExactlyOnce) {
  GraphCache cache;
  const RunCounter counter;
  const auto body = [&] {
    REPRISE_RETURN_IF_ERROR(Fill(stream_, Allocate(), 1));
    return counter.Count(stream_);
  };
  for (int run = 1; run <= 5; ++run) {
    ASSERT_OK(cache.Run(stream_, {7}, body));
    ASSERT_OK(stream_.Synchronize());
    EXPECT_EQ(counter.runs(), run);
    const GraphCacheStats stats = cache.stats();
    EXPECT_EQ(stats.eager_runs, 1U);
    EXPECT_EQ(stats.captures, run > 1 ? 1U : 0U);
    EXPECT_EQ(stats.replays, run - 1U);
    EXPECT_EQ(stats.bytes, run > 1 ? kSize : 0U);
    EXPECT_EQ(stats.eager_reason, "");
  }
}

// State that advances on the device, as a position or a random counter does.
TEST_F(GraphCaches, DeviceStateAdvancesAsItDoesEagerly) {
  for (const GraphMode mode : {GraphMode::kOff, GraphMode::kAuto, GraphMode::kOn}) {
    GraphCache cache({mode});
    const Buffer ring = Zeros(256);
    const auto rotate = [&] {
      REPRISE_ASSIGN_OR_RETURN(const Buffer before, Buffer::Allocate(stream_, 256));
      REPRISE_RETURN_IF_ERROR(Copy(stream_, before, ring));
      REPRISE_RETURN_IF_ERROR(Copy(stream_, ring.Slice(0, 255), before.Slice(1, 255)));
      return Copy(stream_, ring.Slice(255, 1), before.Slice(0, 1));
    };
    for (const uint32_t seed : {1, 2, 1}) {
      Bytes expected = Pattern(seed, 256);
      ASSERT_OK(Upload(stream_, ring, expected.data()));
      for (int step = 0; step < 100; ++step) ASSERT_OK(cache.Run(stream_, {ring}, rotate));
      std::rotate(expected.begin(), expected.begin() + 100, expected.end());
      EXPECT_TRUE(Holds(ring, expected));
    }
    const GraphCacheStats stats = cache.stats();
    EXPECT_EQ(stats.replays + stats.eager_runs, 300U);
    if (mode == GraphMode::kAuto) {
      EXPECT_GT(stats.replays, 64U);  // After that it measures, and follows what it finds.
    } else {
      EXPECT_EQ(stats.replays, mode == GraphMode::kOff ? 0U : 299U);
    }
  }
}

TEST_F(GraphCaches, KeysTellValuesShapesAndAllocationsApart) {
  Buffer buffer = Allocate();
  const BufferView old_view = buffer.view();
  buffer.Reset();
  buffer = Allocate();
  ASSERT_EQ(buffer.data(), old_view.data());
  const TensorView square(buffer, DType::kF32, {4, 4});
  const std::vector<GraphKey> keys = {{},
                                      {0},
                                      {1},
                                      {1, 2},
                                      {2, 1},
                                      {0.5},
                                      {0.25F},
                                      {old_view},
                                      {buffer},
                                      {buffer.view().AsReadOnly()},
                                      {buffer.Slice(0, 8)},
                                      {buffer.Slice(8, 8)},
                                      {square},
                                      {square.Transpose(0, 1)},
                                      {square.Reshape({2, 8})},
                                      {TensorView(buffer, DType::kI32, {4, 4})}};
  for (size_t i = 0; i < keys.size(); ++i) {
    for (size_t j = 0; j < keys.size(); ++j) EXPECT_EQ(keys[i] == keys[j], i == j) << i << " " << j;
  }
  EXPECT_TRUE(GraphKey(3, DType::kF16, square) == GraphKey(size_t{3}, DType::kF16, square));
}

TEST_F(GraphCaches, AStaleGraphIsCapturedAgain) {
  GraphCache cache({GraphMode::kOn});
  for (int i = 0; i < 3; ++i) ASSERT_TRUE(Step(cache, kSize));
  output_ = Allocate(kMiB);
  for (int i = 0; i < 3; ++i) ASSERT_TRUE(Step(cache, kSize));
  EXPECT_EQ(cache.stats().captures, 2U);
  EXPECT_EQ(cache.stats().eager_runs, 1U);
}

TEST_F(GraphCaches, GraphsShareAnArenaThatGrowsToTheLargest) {
  GraphCache cache;
  const auto sweep = [&] {
    for (const size_t size : {kSize, 3 * kSize, 2 * kSize}) ASSERT_TRUE(Step(cache, size));
  };
  for (int i = 0; i < 3; ++i) sweep();
  const uint64_t captures = cache.stats().captures;
  sweep();
  EXPECT_EQ(cache.stats().captures, captures);
  EXPECT_EQ(cache.stats().graphs, 3U);
  EXPECT_EQ(cache.stats().bytes, 3 * kSize);
  EXPECT_EQ(pool_.stats().allocated_bytes, 2 * kMiB + 3 * kSize);

  GraphCache moved = std::move(cache);
  moved.Clear();
  EXPECT_EQ(moved.stats().graphs, 0U);
  EXPECT_EQ(moved.stats().bytes, 0U);
  EXPECT_EQ(pool_.stats().allocated_bytes, 2 * kMiB);
  EXPECT_TRUE(Step(moved, kSize));
}

TEST_F(GraphCaches, TheLeastRecentlyUsedGraphIsEvicted) {
  GraphCache cache({GraphMode::kAuto, kMiB, /*max_graphs=*/2});
  for (const size_t size : {300, 300, 200, 200, 300, 100, 100}) ASSERT_TRUE(Step(cache, size));
  const GraphCacheStats before = cache.stats();
  EXPECT_EQ(before.graphs, 2U);
  EXPECT_EQ(before.evictions, 1U);
  ASSERT_TRUE(Step(cache, 300));
  EXPECT_EQ(cache.stats().eager_runs, before.eager_runs);
  ASSERT_TRUE(Step(cache, 200));
  EXPECT_EQ(cache.stats().eager_runs, before.eager_runs + 1);
}

TEST_F(GraphCaches, WhatGraphsOwnCountsTowardsTheByteBudget) {
  GraphCache cache({GraphMode::kAuto, 2 * kSize});
  const auto body = [&] {
    return Fill(stream_, ValueOf(Buffer::AllocateOutput(stream_, kSize)), 1);
  };
  for (const int key : {1, 1, 2, 2, 3, 3}) ASSERT_OK(cache.Run(stream_, {key}, body));
  EXPECT_EQ(cache.stats().bytes, 2 * kSize);
  EXPECT_EQ(cache.stats().evictions, 1U);
}

TEST_F(GraphCaches, AGraphOverTheBudgetStaysEagerAndSaysWhy) {
  GraphCache cache({GraphMode::kAuto, kSize});
  for (int i = 0; i < 4; ++i) ASSERT_TRUE(Step(cache, 2 * kSize));
  EXPECT_EQ(cache.stats().eager_runs, 4U);
  EXPECT_EQ(cache.stats().bytes, 0U);
  EXPECT_THAT(cache.stats().eager_reason, testing::HasSubstr("raise max_graphs or max_bytes"));
}

TEST_F(GraphCaches, ABodyThatCannotBeCapturedStaysEagerOrIsAnError) {
  const RunCounter counter;
  int calls = 0;
  const auto body = [&] {
    ++calls;
    REPRISE_RETURN_IF_ERROR(counter.Count(stream_));
    return stream_.Synchronize();
  };
  GraphCache lenient;
  for (int i = 0; i < 4; ++i) ASSERT_OK(lenient.Run(stream_, {}, body));
  EXPECT_EQ(counter.runs(), 4);
  EXPECT_EQ(calls, 5);  // One attempt to capture.
  EXPECT_THAT(lenient.stats().eager_reason, testing::HasSubstr("Stream::Synchronize at"));

  GraphCache strict({GraphMode::kOn});
  ASSERT_OK(strict.Run(stream_, {}, body));
  EXPECT_ERROR(strict.Run(stream_, {}, body), Code::kNotAllowedInCapture, "Stream::Synchronize");
  EXPECT_ERROR(strict.Run(stream_, {}, body), Code::kNotAllowedInCapture, "Stream::Synchronize");
  EXPECT_EQ(counter.runs(), 5);
}

TEST_F(GraphCaches, ABodysOwnFailureIsReportedAndNotHeldAgainstItsKey) {
  GraphCache cache;
  const auto failing = [] { return Error(Code::kBadFile, "the body's own"); };
  const auto throwing = []() -> absl::Status { throw std::runtime_error("thrown"); };
  ASSERT_TRUE(Step(cache, kSize));
  EXPECT_ERROR(cache.Run(stream_, {kSize}, failing), Code::kBadFile, "the body's own");
  ASSERT_TRUE(Step(cache, kSize));
  EXPECT_THROW(cache.Run(stream_, {kSize}, throwing).IgnoreError(), std::runtime_error);
  for (int i = 0; i < 3; ++i) ASSERT_TRUE(Step(cache, kSize));
  EXPECT_EQ(cache.stats().graphs, 1U);
  EXPECT_EQ(cache.stats().eager_reason, "");
}

TEST_F(GraphCaches, ANestedRunIsPartOfTheEnclosingGraph) {
  GraphCache cache;
  const RunCounter counter;
  const auto inner = [&] { return counter.Count(stream_); };
  const auto outer = [&] {
    for (int i = 0; i < 3; ++i) REPRISE_RETURN_IF_ERROR(cache.Run(stream_, {1}, inner));
    return absl::OkStatus();
  };
  for (int i = 0; i < 4; ++i) ASSERT_OK(cache.Run(stream_, {2}, outer));
  ASSERT_OK(stream_.Synchronize());
  EXPECT_EQ(counter.runs(), 12);
  EXPECT_EQ(cache.stats().eager_reason, "");
}

TEST_F(GraphCaches, OneOffShapesAreNotCapturedAndMemoryLevelsOff) {
  GraphCache cache({GraphMode::kOn});
  for (size_t size = 1; size <= 1000; ++size) ASSERT_TRUE(Step(cache, 8 * size));
  EXPECT_EQ(cache.stats().captures, 0U);
  for (int step = 0; step < 2; ++step) ASSERT_TRUE(Step(cache, 100));
  const size_t reserved = pool_.stats().reserved_bytes;
  EXPECT_LE(reserved, 20 * kMiB);
  for (int step = 2; step < 1000; ++step) ASSERT_TRUE(Step(cache, 100));
  EXPECT_EQ(cache.stats().captures, 1U);
  EXPECT_EQ(cache.stats().replays, 999U);
  EXPECT_EQ(pool_.stats().reserved_bytes, reserved);
}

TEST_F(GraphCaches, MeasuringNeverFailsAKeyWhoseEagerRunNoLongerFits) {
  constexpr size_t kScratch = 8 * kMiB;
  pool_.SetLimit(pool_.stats().reserved_bytes + kScratch);
  const auto body = [&] {
    REPRISE_ASSIGN_OR_RETURN(const Buffer scratch, Buffer::Allocate(stream_, kScratch));
    return Fill(stream_, scratch.Slice(0, kSize), 1);
  };
  GraphCache cache;
  for (int run = 0; run < 100; ++run) {
    ASSERT_OK(cache.Run(stream_, {}, body));
    ASSERT_OK(stream_.Synchronize());
  }
  EXPECT_EQ(cache.stats().replays, 99U);
}

TEST_F(GraphCaches, AnEagerRunThatFailsEndsTheMeasuring) {
  GraphCache cache;
  int failures = 0;
  for (int run = 0; run < 100; ++run) {
    const auto body = [&] {
      const bool measured = run > 0 && CaptureStatusOf(stream_) == CaptureStatus::kNone;
      return measured ? Error(Code::kOutOfMemory, "full") : Fill(stream_, output_, 1);
    };
    if (!cache.Run(stream_, {}, body).ok()) ++failures;
    ASSERT_OK(stream_.Synchronize());
  }
  EXPECT_EQ(failures, 1);
}

TEST_F(GraphCaches, AFloodOfKeysIsForgottenAndPushesNoGraphOut) {
  GraphCache cache;
  for (int i = 0; i < 2; ++i) ASSERT_TRUE(Step(cache, kSize));
  const auto nothing = [] { return absl::OkStatus(); };
  for (int key = 0; key < 10000; ++key) ASSERT_OK(cache.Run(stream_, {key, key}, nothing));
  ASSERT_OK(cache.Run(stream_, {0, 0}, nothing));
  ASSERT_TRUE(Step(cache, kSize));
  EXPECT_EQ(cache.stats().captures, 1U);
  EXPECT_EQ(cache.stats().replays, 2U);
}

}  // namespace
}  // namespace reprise::test
