// Whole-file reading and writing. Not part of the public API.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gr {

// Throws an InputError that names the file and the cause.
std::string ReadFile(const std::string& path);

// Writes the parts to the side, syncs and renames, so that a failure leaves `path` as it was.
void ReplaceFile(const std::string& path, const std::vector<std::string_view>& parts);

// Throws the InputError that ReplaceFile would for a bad path, so that a long run can fail first.
void CheckWritable(const std::string& path);

// The file name's last ending in lower case, such as ".pbtxt", or "".
std::string Extension(const std::string& path);

}  // namespace gr
