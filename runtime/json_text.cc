#include "graphrun/runtime/json_text.h"

#include <nlohmann/json.hpp>

namespace gr {

std::string JsonString(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace gr
