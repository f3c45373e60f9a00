// NVIDIA, CoreX and QY give their libraries the same names. The loader binds the first of a name
// for good, so a process loads at most one of the three.
#ifndef REPRISE_RUNTIME_RIVAL_BACKENDS_H_
#define REPRISE_RUNTIME_RIVAL_BACKENDS_H_

#include <string>

#include "reprise/status.h"

namespace reprise::internal {

// Threads: one at a time.
class RivalBackends {
 public:
  // Whether `backend`'s driver may be loaded. If a rival is installed too, a child process first
  // finds out whether it has a device, and only then does it take the place.
  absl::Status Admit(const std::string& backend);

 private:
  std::string admitted_;
};

}  // namespace reprise::internal

#endif  // REPRISE_RUNTIME_RIVAL_BACKENDS_H_
