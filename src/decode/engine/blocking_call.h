// Runs some sequences to their ends, for a caller that waits.
#ifndef REPRISE_DECODE_ENGINE_BLOCKING_CALL_H_
#define REPRISE_DECODE_ENGINE_BLOCKING_CALL_H_

#include <vector>

#include "decode/engine/decode_loop.h"
#include "decode/engine/sequence.h"
#include "reprise/decode/engine.h"

namespace reprise::decode {

// A sequence that could not be made gets a completion with its error. See Engine::Generate.
absl::StatusOr<Generation> RunToEnd(DecodeLoop& loop,
                                    std::vector<absl::StatusOr<Sequence>> sequences,
                                    const Engine::TextCallback& on_text);

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_ENGINE_BLOCKING_CALL_H_
