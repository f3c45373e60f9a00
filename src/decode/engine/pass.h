// What the scheduler tells the runner: the jobs in a pass through the model, and where they live.
#ifndef REPRISE_DECODE_ENGINE_PASS_H_
#define REPRISE_DECODE_ENGINE_PASS_H_

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "decode/engine/page_pool.h"
#include "decode/engine/sequence.h"

namespace reprise::decode {

inline constexpr int64_t kMaxPassesInFlight = 3;
inline constexpr int64_t kMaxPromptsInPass = 32;
inline constexpr int32_t kNowhere = -1;
inline constexpr int64_t kSettingsWords = sizeof(ops::SamplingSettings) / sizeof(int32_t);

// What a job has on the device. A job that is waiting has the defaults.
struct Placement {
  int32_t slot = kNowhere;     // Of its recurrent state and token counts.
  int32_t row = kNowhere;      // In the decode batch, which holds its latest token.
  std::vector<int32_t> pages;  // kNowhere for those that a window has left behind.
  int64_t first_page = 0;      // The first that it still holds.
  int64_t stored = 0;          // The positions that queued passes have covered.
  int64_t published_pages = 0;
  PrefixId prefix = 0;  // That which the published pages make.
};

// A request inside the engine.
struct Job {
  Job(Sequence own_sequence, Listener own_listener)
      : sequence(std::move(own_sequence)), listener(std::move(own_listener)) {}

  RequestId id = 0;
  Sequence sequence;
  Listener listener;
  Placement place;
};
using JobRef = std::shared_ptr<Job>;

// A decode step, chunks of prompts, or both, which then share the reading of the weights.
struct Pass {
  // `count` positions of a job, from `first`.
  struct Part {
    JobRef job;
    int64_t first;
    int64_t count;
  };
  struct RowMove {
    int32_t from, to;
  };

  std::vector<RowMove> moves;  // Made in the decode batch first, to close the gaps in it.
  std::vector<Part> parts;
  // This many parts, from the first, are a row's next position: all of the decode batch in order,
  // or none of it. The others are chunks of prompts.
  int64_t steps = 0;
  // This many parts, from the first, end with a draw, in consecutive rows of the decode batch.
  int64_t sampled = 0;
  int32_t first_row = 0;
  bool scores = false;  // Its one part is of a text that is being scored.
  // It is only a step, of the rows and pages that the step before left on the device.
  bool steady = false;
};

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_ENGINE_PASS_H_
