#include "reprise/comm/shared_graph_cache.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/numbers.h"
#include "comm/group_state.h"
#include "runtime/log.h"

namespace reprise::comm {

class SharedGraphCache::Impl {
 public:
  Impl(Communicator ranks, const GraphCacheOptions& options)
      : ranks_(std::move(ranks)), options_(options) {}

  absl::Status Run(StreamView stream, const GraphKey& key, Graph::Body body, SourceLocation where) {
    REPRISE_ASSIGN_OR_RETURN(const CaptureInfo capture, stream.GetCaptureInfo());
    if (capture.status != CaptureStatus::kNone) return body();
    if (options_.mode == GraphMode::kOff) return RunEagerly(body);
    if (entries_.size() > options_.max_graphs + kMaxKeysWithoutGraphs) Drop(/*with_graph=*/false);
    const auto [found, is_new] = entries_.try_emplace(key);
    Entry& entry = found->second;
    entry.last_run = ++runs_;
    if (is_new || entry.stays_eager) return RunEagerly(body);
    if (!entry.graph.has_value() || entry.graph->stale()) {
      entry.graph.reset();
      absl::StatusOr<Graph> graph = CaptureOnAll(stream, body, where);
      if (!graph.ok()) return StayEager(entry, graph.status(), body);
      if (stats().graphs >= options_.max_graphs) Drop(/*with_graph=*/true);
      entry.graph = *std::move(graph);
      ++stats_.captures;
    }
    REPRISE_RETURN_IF_ERROR(ranks_.group().status());
    REPRISE_RETURN_IF_ERROR(entry.graph->Launch(stream, where));
    ++stats_.replays;
    return absl::OkStatus();
  }

  GraphCacheStats stats() const {
    GraphCacheStats stats = stats_;
    stats.bytes = arena_bytes_;
    for (const auto& [key, entry] : entries_) stats.graphs += entry.graph.has_value() ? 1 : 0;
    return stats;
  }

 private:
  struct Entry {
    std::optional<Graph> graph;
    bool stays_eager = false;
    uint64_t last_run = 0;
  };
  static constexpr size_t kMaxKeysWithoutGraphs = 4096;

  absl::Status RunEagerly(Graph::Body body) {
    ++stats_.eager_runs;
    return body();
  }

  absl::Status StayEager(Entry& entry, const absl::Status& reason, Graph::Body body) {
    if (options_.mode == GraphMode::kOn || !ranks_.group().status().ok()) return reason;
    entry.stays_eager = true;
    stats_.eager_reason = absl::StrCat(reason.message());
    internal::Log(internal::LogLevel::kWarning, "staying eager: ", stats_.eager_reason);
    return RunEagerly(body);
  }

  // Every rank gets the same outcome, and an arena of the size that the neediest asks for.
  absl::StatusOr<Graph> CaptureOnAll(StreamView stream, Graph::Body body, SourceLocation where) {
    const Group& group = ranks_.group();
    const auto agree = [&](const absl::Status& own) {
      const GroupState::Deadline deadline(GroupState::Of(group), "the other ranks' captures");
      return group.Agree(own);
    };
    const CaptureOptions options = {arena_.has_value() ? &*arena_ : nullptr};
    absl::StatusOr<Graph> graph = Graph::Capture(stream, body, options, where);
    REPRISE_RETURN_IF_ERROR(agree(graph.status()));
    REPRISE_ASSIGN_OR_RETURN(const auto needs,
                             group.Exchange(absl::StrCat(graph->info().arena_bytes)));
    size_t needed = 0;
    for (const std::string& text : needs) {
      if (size_t bytes = 0; absl::SimpleAtoi(text, &bytes)) needed = std::max(needed, bytes);
    }
    if (needed > options_.max_bytes || options_.max_graphs == 0) {
      return Error(Code::kOutOfMemory, "a graph that needs ", needed, " bytes is beyond the ",
                   options_.max_bytes, " bytes and ", options_.max_graphs,
                   " graphs of its cache; raise max_bytes or max_graphs");
    }
    if (needed <= arena_bytes_) return graph;

    // All graphs go, since growth would make different ones stale on different ranks.
    graph = absl::UnknownError("");
    for (auto& [key, entry] : entries_) entry.graph.reset();
    arena_.reset();
    arena_bytes_ = 0;
    const absl::StatusOr<Arena> larger = Arena::Create(stream.device(), needed);
    REPRISE_RETURN_IF_ERROR(agree(larger.status()));
    arena_ = *larger;
    arena_bytes_ = needed;
    graph = Graph::Capture(stream, body, {&*arena_}, where);
    REPRISE_RETURN_IF_ERROR(agree(graph.status()));
    return graph;
  }

  // The graph, or the key without one, that ran longest ago. Other entries stay where they are.
  void Drop(bool with_graph) {
    const auto age = [&](const auto& item) {
      return std::pair(item.second.graph.has_value() != with_graph, item.second.last_run);
    };
    entries_.erase(std::min_element(entries_.begin(), entries_.end(),
                                    [&](const auto& a, const auto& b) { return age(a) < age(b); }));
    if (with_graph) ++stats_.evictions;
  }

  const Communicator ranks_;
  const GraphCacheOptions options_;
  std::optional<Arena> arena_;
  size_t arena_bytes_ = 0;
  absl::flat_hash_map<GraphKey, Entry> entries_;
  uint64_t runs_ = 0;
  GraphCacheStats stats_;
};

SharedGraphCache::SharedGraphCache(const Communicator& communicator,
                                   const GraphCacheOptions& options)
    : impl_(std::make_unique<Impl>(communicator, options)) {}
SharedGraphCache::SharedGraphCache(SharedGraphCache&& other) noexcept = default;
SharedGraphCache& SharedGraphCache::operator=(SharedGraphCache&& other) noexcept = default;
SharedGraphCache::~SharedGraphCache() = default;

absl::Status SharedGraphCache::Run(StreamView stream, const GraphKey& key, Graph::Body body,
                                   SourceLocation where) {
  return impl_->Run(stream, key, body, where);
}

GraphCacheStats SharedGraphCache::stats() const { return impl_->stats(); }

}  // namespace reprise::comm
