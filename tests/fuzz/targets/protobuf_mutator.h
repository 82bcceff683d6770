// Changes a protobuf message field by field. Changes to its bytes would rarely leave a message.
#pragma once

#include "tests/fuzz/targets/target.h"

namespace gr::fuzz {

// Whether it starts as our binary files do, with their version, and so is no text.
inline bool IsBinary(std::string_view bytes) { return bytes.starts_with('\x08'); }

// `type` is the message's full name. Now and then, the result is in text form if `text_too`.
std::string MutateProtobuf(const std::string& type, std::string bytes, Mutation& how,
                           bool text_too = true);

}  // namespace gr::fuzz
