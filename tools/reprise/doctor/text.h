// The doctor's findings as text for a terminal.
#ifndef REPRISE_TOOLS_REPRISE_DOCTOR_TEXT_H_
#define REPRISE_TOOLS_REPRISE_DOCTOR_TEXT_H_

#include <string>

#include "doctor/child.h"

namespace reprise::tool::doctor {

std::string FormatSurvey(const Json& survey);
std::string FormatSelfTest(const Json& report);
std::string FormatSymbols(const Json& listing);

}  // namespace reprise::tool::doctor

#endif  // REPRISE_TOOLS_REPRISE_DOCTOR_TEXT_H_
