// A GraphCache for bodies that hold collectives.
#ifndef REPRISE_COMM_SHARED_GRAPH_CACHE_H_
#define REPRISE_COMM_SHARED_GRAPH_CACHE_H_

#include <memory>

#include "reprise/comm/communicator.h"
#include "reprise/graph_cache.h"

namespace reprise::comm {

// NCCL needs all ranks to run a collective eagerly, or all from graphs that they captured together.
// A GraphCache decides by its own rank's timings and memory, and so may break that. This one
// decides only by the keys that it is given and by what the ranks have agreed: a key stays eager if
// its capture fails on any rank, and is never timed. It leaves out check_keys.
// Threads: as for the Group.
class SharedGraphCache {
 public:
  // Every rank gives the same options.
  explicit SharedGraphCache(const Communicator& communicator,
                            const GraphCacheOptions& options = {});
  SharedGraphCache(SharedGraphCache&& other) noexcept;
  SharedGraphCache& operator=(SharedGraphCache&& other) noexcept;
  ~SharedGraphCache();

  // As GraphCache::Run, and collective: the ranks repeat keys, and free buffers that graphs use, at
  // the same points. A run that captures blocks until all have. `body` must not call this cache.
  absl::Status Run(StreamView stream, const GraphKey& key, Graph::Body body,
                   SourceLocation where = SourceLocation::Current());

  GraphCacheStats stats() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace reprise::comm

#endif  // REPRISE_COMM_SHARED_GRAPH_CACHE_H_
