// Small image files, as libpng and libjpeg write them.
#pragma once

#include <png.h>

#include <cstdint>
#include <cstdio>
#include <string>
#include <vector>

// It needs <cstdio> first.
#include <jpeglib.h>

namespace gr::testing {

using Pixels = std::vector<uint8_t>;

// A TIFF header, and a directory with just this tag.
std::string Exif(char orientation);

struct PngForm {
  int type = PNG_COLOR_TYPE_GRAY;
  int depth = 8;
  bool interlaced = false;
  std::string exif;
};

std::string Png(int height, int width, Pixels bytes, PngForm form = {});

// 16 by 16, in `upper` above and black, or full of ink, below.
std::string Jpeg(J_COLOR_SPACE space, const Pixels& upper, const std::string& exif = "");

}  // namespace gr::testing
