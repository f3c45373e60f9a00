// Names what a user has in place of a checkpoint that can be read.
#ifndef REPRISE_DECODE_CHECKPOINT_OTHER_FORMATS_H_
#define REPRISE_DECODE_CHECKPOINT_OTHER_FORMATS_H_

#include <string>

#include "absl/strings/string_view.h"

namespace reprise::decode {

// Each gives the end of a message, from "; " on, or `otherwise` if there is no telling.
const char* AdviceForFile(const std::string& path, const char* otherwise);
const char* AdviceForContent(absl::string_view start, const char* otherwise);
const char* AdviceForFolder(const std::string& folder, const char* otherwise);

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_CHECKPOINT_OTHER_FORMATS_H_
