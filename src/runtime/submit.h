// Enqueue, with the choices that only the runtime's own calls need.
#ifndef REPRISE_RUNTIME_SUBMIT_H_
#define REPRISE_RUNTIME_SUBMIT_H_

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "reprise/buffer.h"
#include "reprise/graph_key.h"
#include "reprise/status.h"
#include "runtime/stream_state.h"

namespace reprise::internal {

// Which devices' memory a piece of eager work can use. In a capture, only the stream's own.
enum class Reach {
  kEnabledPeers,  // A kernel.
  kWholeBackend,  // A copy.
};

using Arguments = absl::FunctionRef<GraphKey()>;

// One call's description.
struct Work {
  const char* name;
  absl::Span<const BufferView> buffers;
  SourceLocation where;
  const Arguments* arguments = nullptr;  // Null if they are not known.
  Reach reach = Reach::kEnabledPeers;
};

absl::Status Submit(StreamState& stream, const Work& work,
                    absl::FunctionRef<absl::Status(void*)> launch);

// Keeps a buffer out of the pool, once freed, until `stream` has finished with it. This is not
// work, so nothing refuses it. Views that own no pooled memory are passed over.
void HoldBackFor(StreamState& stream, const BufferView& view);

}  // namespace reprise::internal

#endif  // REPRISE_RUNTIME_SUBMIT_H_
