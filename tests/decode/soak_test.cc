// Many requests from several threads, with random cancellations, on a cache that is too small.
#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <iostream>
#include <mutex>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "decode/tiny_model.h"
#include "reprise/pool.h"

namespace reprise::test {
namespace {

constexpr int kClients = 3;
constexpr int kRounds = 5;
constexpr int kQueueBound = 24;

// Prompts share their starts, so that the prefix cache is hit, shared and evicted.
decode::Request DrawRequest(std::mt19937& random) {
  decode::Request request = Ask(Counting(1 + random() % 70, static_cast<int32_t>(random() % 4)),
                                static_cast<int64_t>(1 + random() % 80));
  request.prompt_ids.back() = static_cast<int32_t>(random() % 256);
  if (random() % 2 == 0) request = Seeded(request, random());
  if (random() % 4 == 0) request.frequency_penalty = 0.5F;
  if (random() % 4 == 0) request.repetition_penalty = 1.3F;
  if (random() % 4 == 0) {
    request.stop = {"ab", std::string(1, static_cast<char>('a' + random() % 26))};
  }
  if (random() % 4 == 0) {
    request.ignore_eos = false;
    request.end_tokens = Counting(10, static_cast<int32_t>(random() % 251));
  }
  return request;
}

class Soak {
 public:
  Soak(const TinyModel& tiny, int distinct_requests) {
    std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the same cases each run.
    decode::Engine alone = tiny.Open(Limits(1));
    for (int index = 0; index < distinct_requests; ++index) {
      requests_.push_back(DrawRequest(random));
      expected_.push_back(Complete(alone, requests_.back()));
    }
  }

  // Returns when all have ended.
  void Round(decode::Engine& engine, int count, int seed) {
    std::vector<std::atomic<int>> endings(count);
    const int target = ended() + count;
    std::vector<std::thread> clients;
    clients.reserve(kClients);
    for (int client = 0; client < kClients; ++client) {
      clients.emplace_back([&, client] {
        std::mt19937 random(seed * kClients + client);
        for (int index = client; index < count; index += kClients) {
          Send(engine, random, endings[index]);
        }
      });
    }
    for (std::thread& client : clients) client.join();
    AwaitEnded(target);
    for (const std::atomic<int>& times : endings) ASSERT_EQ(times, 1);
  }

  int cancelled() const { return cancelled_; }

 private:
  void Send(decode::Engine& engine, std::mt19937& random, std::atomic<int>& endings) {
    const size_t choice = random() % requests_.size();
    const int cancel_at = random() % 6 == 0 ? static_cast<int>(1 + random() % 8) : -1;
    const auto listener = [&, choice, cancel_at, tokens = 0](const decode::Update& update) mutable {
      EXPECT_EQ(endings, 0);
      if (++tokens == cancel_at) engine.Cancel(update.id);
      if (update.completion == nullptr) return;
      Check(*update.completion, expected_[choice]);
      ++endings;
      const std::lock_guard lock(mutex_);
      ++ended_;
      progress_.notify_all();
    };
    for (int seen = ended();; seen = ended()) {
      const absl::StatusOr<decode::RequestId> id = engine.Submit(requests_[choice], listener);
      if (id.ok()) {
        // Some recent request, which may be waiting, running, preempted or over.
        if (random() % 6 == 0) engine.Cancel(*id - static_cast<int64_t>(random() % kQueueBound));
        return;
      }
      EXPECT_ERROR(id, Code::kUnavailable, "max_requests");
      AwaitEnded(seen + 1);
    }
  }

  void Check(const decode::Completion& actual, decode::Completion expected) {
    if (actual.finish_reason == decode::FinishReason::kCancelled) {
      ++cancelled_;
      EXPECT_LT(actual.token_ids.size(), expected.token_ids.size());
      expected.token_ids.resize(actual.token_ids.size());
      expected.logprobs.resize(actual.token_ids.size());
    } else {
      EXPECT_EQ(actual.finish_reason, expected.finish_reason);
      EXPECT_EQ(actual.text, expected.text);
    }
    ExpectClose(actual, expected);
  }

  int ended() {
    const std::lock_guard lock(mutex_);
    return ended_;
  }

  void AwaitEnded(int count) {
    std::unique_lock lock(mutex_);
    progress_.wait(lock, [&] { return ended_ >= count; });
  }

  std::vector<decode::Request> requests_;
  std::vector<decode::Completion> expected_;
  std::atomic<int> cancelled_ = 0;
  std::mutex mutex_;
  std::condition_variable progress_;
  int ended_ = 0;
};

size_t HeapBytes() {
#if __GLIBC_PREREQ(2, 33)
  return mallinfo2().uordblks;
#else
  return mallinfo().uordblks;
#endif
}

void ExpectSoakHolds(const std::string& model, int requests, int64_t pages) {
  SCOPED_TRACE(model);
  const TinyModel tiny(model);
  Soak soak(tiny, std::min(requests / 4, 500));
  decode::ModelOptions limits = Limits(8);
  limits.kv_pages = pages;
  limits.prefill_chunk = 48;
  decode::EngineOptions options = {ReplayIfPossible()};
  options.max_requests = kQueueBound;
  decode::Engine engine = tiny.Open(limits, options);

  // Takes every buffer and captures every bucket, so that memory has no reason left to grow.
  for (int call = 0; call < 2; ++call) {
    ASSERT_OK(engine.Generate({Ask(Counting(48, 9), 1)}));
    for (const int rows : {5, 4, 2, 1}) ASSERT_OK(engine.Generate(std::vector(rows, Ask({1}, 3))));
  }
  const decode::EngineStats before = engine.stats();
  size_t warm_heap = 0;
  size_t warm_pool = 0;
  for (int round = 0; round < kRounds; ++round) {
    soak.Round(engine, requests / kRounds, round);
    const decode::EngineStats stats = engine.stats();
    EXPECT_EQ(stats.waiting + stats.running + stats.used_pages, 0);
    EXPECT_EQ(stats.free_pages + stats.cached_pages, limits.kv_pages);
    if (round > 0) continue;
    warm_heap = HeapBytes();
    warm_pool = TestDevice().pool().stats().reserved_bytes;
  }
  // 16 bytes kept for each of 10,000 requests would exceed this.
  EXPECT_LT(HeapBytes(), warm_heap + 100000);
  EXPECT_EQ(TestDevice().pool().stats().reserved_bytes, warm_pool);

  const decode::EngineStats stats = engine.stats();
  EXPECT_EQ(stats.ended - before.ended, requests);
  EXPECT_GT(soak.cancelled(), requests / 20);
  EXPECT_LT(soak.cancelled(), requests / 2);
  EXPECT_GT(stats.preemptions, requests / 200);
  std::cout << model << ": " << requests << " requests, " << soak.cancelled() << " cancelled, "
            << stats.preemptions << " preemptions, " << stats.cached_tokens << " tokens cached\n";
}

#ifdef __SANITIZE_THREAD__
// Kernels are hundreds of times slower here.
TEST(EngineSoak, WithTheSmallestModel) { ExpectSoakHolds("qwen2_head_alone", 300, 8); }
#else
TEST(EngineSoak, WithThePrefixCache) { ExpectSoakHolds("llama", 10000, 8); }
TEST(EngineSoak, WithAWindow) { ExpectSoakHolds("mistral", 2000, 5); }
TEST(EngineSoak, WithLongRope) { ExpectSoakHolds("llama_longrope", 1000, 8); }
TEST(EngineSoak, WithRecurrentStatesAndExperts) { ExpectSoakHolds("qwen3_5_moe", 1000, 8); }
#endif

}  // namespace
}  // namespace reprise::test
