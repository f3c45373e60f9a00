// What a plug-in call returns. Plain data, so that plug-ins need no abseil.
#ifndef REPRISE_BACKEND_RESULT_H_
#define REPRISE_BACKEND_RESULT_H_

#include "reprise/code.h"

namespace reprise::backend {

// The strings live until the process ends. A default Result is success.
struct [[nodiscard]] Result {
  bool ok() const { return code == Code::kOk; }

  Code code = Code::kOk;
  int vendor_code = 0;
  const char* call = "";    // The vendor call that failed, such as "cudaMalloc".
  const char* detail = "";  // The vendor's name for the error, or a few words.
};

}  // namespace reprise::backend

#endif  // REPRISE_BACKEND_RESULT_H_
