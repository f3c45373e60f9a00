// The calls that a capture recorded, as Reprise saw them.
#ifndef REPRISE_RUNTIME_CALL_LOG_H_
#define REPRISE_RUNTIME_CALL_LOG_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "reprise/buffer.h"
#include "reprise/graph_key.h"
#include "runtime/capture_clock.h"
#include "runtime/submit.h"

namespace reprise::internal {

class CallLog {
 public:
  // `clock` includes this call.
  void Add(const Work& work, size_t stream, const CaptureClock& clock);
  void NoteExposedStream() { has_exposed_stream_ = true; }

  size_t size() const { return calls_.size(); }

  // How `fresh`, a later recording of the same body, first differs. Empty if it does not.
  std::string FirstDifference(const CallLog& fresh) const;
  // What FirstDifference cannot vouch for. Empty if nothing.
  std::string Unchecked() const;

  std::string ToDot() const;

 private:
  struct Operand {
    enum class Kind { kEmpty, kForeign, kBuffer, kTemporary };

    Kind kind = Kind::kEmpty;
    GraphKey identity;  // Equal across recordings if it is the same memory.
    size_t size = 0;
    SourceLocation site;
  };

  struct Call {
    std::string name;
    SourceLocation where;
    size_t stream;
    CaptureClock clock;
    std::vector<Operand> operands;
    std::optional<GraphKey> arguments;
  };

  Operand Identify(const BufferView& view);
  static std::string DescribeOperand(const Operand& operand);
  std::vector<size_t> DirectPredecessors(size_t call,
                                         const std::vector<std::vector<size_t>>& by_stream) const;

  std::vector<Call> calls_;
  // A temporary's address differs between recordings, so it goes by its order of first use.
  std::map<std::pair<const Block*, uint64_t>, size_t> temporaries_;
  bool has_exposed_stream_ = false;
};

}  // namespace reprise::internal

#endif  // REPRISE_RUNTIME_CALL_LOG_H_
