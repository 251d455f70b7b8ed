#include "report/reports.h"

namespace outpace {

std::string html_page(const std::string& json) {
  constexpr std::string_view kPage =
#include "report_page.inc"
      ;
  constexpr std::string_view kPlaceholder = "REPORT_JSON";
  const size_t place = kPage.find(kPlaceholder);
  std::string page(kPage.substr(0, place));
  // Only a '<' can end a script element, and JSON has one only within a string.
  for (const char& letter : json)
    page += letter == '<' ? std::string_view("\\u003c") : std::string_view(&letter, 1);
  return page.append(kPage.substr(place + kPlaceholder.size()));
}

}  // namespace outpace
