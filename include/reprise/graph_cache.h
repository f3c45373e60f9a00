// The easy way to graphs: run a body by key, and let the cache capture and replay it.
#ifndef REPRISE_GRAPH_CACHE_H_
#define REPRISE_GRAPH_CACHE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "reprise/buffer.h"
#include "reprise/graph.h"
#include "reprise/status.h"
#include "reprise/stream.h"
#include "reprise/tensor.h"

namespace reprise {

// Names everything that a body reads on the host: numbers, enumerators and views, as in
// {batch, scale, input}. A view counts by allocation, never by address alone.
class GraphKey {
 public:
  template <class... Parts, class = std::enable_if_t<!(std::is_same_v<Parts, GraphKey> || ...)>>
  GraphKey(const Parts&... parts) {  // NOLINT(google-explicit-constructor)
    (Add(parts), ...);
  }

  template <class T, class = std::enable_if_t<std::is_integral_v<T> || std::is_enum_v<T>>>
  void Add(T value) {
    words_.push_back(static_cast<uint64_t>(value));
  }
  void Add(double value);
  void Add(const BufferView& view);
  void Add(const TensorView& view);

  friend bool operator==(const GraphKey& a, const GraphKey& b) { return a.words_ == b.words_; }
  template <class Hash>
  friend Hash AbslHashValue(Hash hash, const GraphKey& key) {
    return Hash::combine(std::move(hash), key.words_);
  }

 private:
  absl::InlinedVector<uint64_t, 8> words_;
};

enum class GraphMode {
  kAuto,  // Replay where possible. Otherwise stay eager and give the reason in the statistics.
  kOn,    // A body that cannot be captured is an error.
  kOff,   // Always eager.
};

struct GraphCacheOptions {
  GraphMode mode = GraphMode::kAuto;
  // The least recently used graphs are dropped to stay within both.
  size_t max_bytes = size_t{1} << 30;  // The shared arena, plus what graphs own.
  size_t max_graphs = 256;
};

struct GraphCacheStats {
  uint64_t eager_runs = 0;
  uint64_t captures = 0;
  uint64_t replays = 0;
  uint64_t evictions = 0;
  size_t graphs = 0;
  size_t bytes = 0;
  std::string eager_reason;  // Why the latest key that could not be captured stays eager.
};

// Serves one device: that of the first stream it is given. Its graphs share one arena.
// Threads: one at a time.
class GraphCache {
 public:
  explicit GraphCache(const GraphCacheOptions& options = {});
  GraphCache(GraphCache&& other) noexcept;
  GraphCache& operator=(GraphCache&& other) noexcept;
  ~GraphCache();

  // Puts the work of `body` on `stream`, exactly once. A key's first run is eager, its second is
  // captured and launched, and later ones are replays; a stale graph is captured again. So `body`
  // must have no effect on the host, and `key` must name all that it reads there.
  // Capture: the body runs inline, as part of the enclosing capture.
  absl::Status Run(StreamView stream, const GraphKey& key, Graph::Body body,
                   SourceLocation where = SourceLocation::Current());

  // Drops every graph and the arena.
  void Clear();

  GraphCacheStats stats() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace reprise

#endif  // REPRISE_GRAPH_CACHE_H_
