// How the operator layer prepares for a capture, without the runtime knowing about operators.
#ifndef REPRISE_RUNTIME_CAPTURE_HOOK_H_
#define REPRISE_RUNTIME_CAPTURE_HOOK_H_

#include <memory>

#include "reprise/status.h"
#include "reprise/stream.h"

namespace reprise::internal {

// Runs before each capture begins on `stream`, and may do eager work or captures of its own there.
// An error refuses the capture. What it leaves in `attachment` stays with the capture's arena, so
// graphs that share it never run at once, and it outlives their launches.
using CaptureHook = absl::Status (*)(StreamView stream, std::shared_ptr<void>& attachment);

void SetCaptureHook(CaptureHook hook);

// The attachment of the capture that `stream` is in, or null.
void* CaptureAttachment(StreamView stream);

}  // namespace reprise::internal

#endif  // REPRISE_RUNTIME_CAPTURE_HOOK_H_
