#include "tests/data/makers/image_bytes.h"

#include <cstdlib>

namespace gr::testing {

using namespace std::string_literals;

std::string Exif(char orientation) {
  return "MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0"s + orientation + std::string(6, '\0');
}

std::string Png(int height, int width, Pixels bytes, PngForm form) {
  std::string file;
  png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, nullptr, nullptr, nullptr);
  png_infop info = png_create_info_struct(png);
  const auto append = [](png_structp self, png_bytep data, size_t size) {
    static_cast<std::string*>(png_get_io_ptr(self))->append(data, data + size);
  };
  png_set_write_fn(png, &file, append, [](png_structp) {});
  png_set_IHDR(png, info, width, height, form.depth, form.type, form.interlaced, 0, 0);
  const png_color palette[] = {{10, 20, 30}, {200, 100, 0}};
  if (form.type == PNG_COLOR_TYPE_PALETTE) png_set_PLTE(png, info, palette, 2);
  if (!form.exif.empty()) {
    png_set_eXIf_1(png, info, form.exif.size(), reinterpret_cast<png_bytep>(form.exif.data()));
  }
  std::vector<png_bytep> rows(height);
  for (int row = 0; row < height; ++row) rows[row] = &bytes[row * bytes.size() / height];
  png_set_rows(png, info, rows.data());
  png_write_png(png, info, 0, nullptr);
  png_destroy_write_struct(&png, &info);
  return file;
}

std::string Jpeg(J_COLOR_SPACE space, const Pixels& upper, const std::string& exif) {
  jpeg_compress_struct info{};
  jpeg_error_mgr errors{};
  info.err = jpeg_std_error(&errors);
  jpeg_create_compress(&info);
  unsigned char* buffer = nullptr;
  unsigned long size = 0;  // NOLINT(google-runtime-int)
  jpeg_mem_dest(&info, &buffer, &size);
  info.image_width = info.image_height = 16;
  info.input_components = static_cast<int>(upper.size());
  info.in_color_space = space;
  jpeg_set_defaults(&info);
  info.comp_info[0].h_samp_factor = info.comp_info[0].v_samp_factor = 1;
  jpeg_set_quality(&info, 100, TRUE);
  jpeg_start_compress(&info, TRUE);
  const std::string marker = "Exif\0\0"s + exif;
  jpeg_write_marker(&info, JPEG_APP0 + 1, reinterpret_cast<const JOCTET*>(marker.data()),
                    marker.size());
  for (int y = 0; y < 16; ++y) {
    Pixels row;
    for (int x = 0; x < 16; ++x) row.insert(row.end(), upper.begin(), upper.end());
    if (y >= 8) row.assign(row.size(), 0);
    JSAMPROW start = row.data();
    jpeg_write_scanlines(&info, &start, 1);
  }
  jpeg_finish_compress(&info);
  jpeg_destroy_compress(&info);
  std::string file(buffer, buffer + size);
  std::free(buffer);
  return file;
}

}  // namespace gr::testing
