// The sizes of published models, for timing with random weights.
#ifndef REPRISE_TOOLS_REPRISE_SHAPES_H_
#define REPRISE_TOOLS_REPRISE_SHAPES_H_

#include <map>
#include <string>

#include "reprise/decode/config.h"

namespace reprise::tool {

std::map<std::string, decode::ModelConfig> PublishedShapes();

}  // namespace reprise::tool

#endif  // REPRISE_TOOLS_REPRISE_SHAPES_H_
