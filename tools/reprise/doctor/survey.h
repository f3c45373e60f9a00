// The survey of the machine, in the JSON form that docs/doctor.md describes.
#ifndef REPRISE_TOOLS_REPRISE_DOCTOR_SURVEY_H_
#define REPRISE_TOOLS_REPRISE_DOCTOR_SURVEY_H_

#include <chrono>

#include "doctor/child.h"

namespace reprise::tool::doctor {

// `limit` is for each step of each child.
Json Survey(std::chrono::seconds limit);

}  // namespace reprise::tool::doctor

#endif  // REPRISE_TOOLS_REPRISE_DOCTOR_SURVEY_H_
