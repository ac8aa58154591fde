#include <cmath>
#include <cstddef>
#include <vector>

// Smooths an image, and adds up the magnitudes of its Sobel gradients. The borders of each stage stay zero.
extern "C" void edge_strength(std::size_t rows, std::size_t cols, const float *in, float *out) {
  std::vector<float> smooth(rows * cols), gx(rows * cols), gy(rows * cols);
  auto at = [cols](std::size_t r, std::size_t c) { return r * cols + c; };
  for (std::size_t r = 1; r + 1 < rows; ++r)
    for (std::size_t c = 1; c + 1 < cols; ++c)
      smooth[at(r, c)] =
          0.5f * in[at(r, c)] + 0.125f * (in[at(r - 1, c)] + in[at(r + 1, c)] + in[at(r, c - 1)] + in[at(r, c + 1)]);
  for (std::size_t r = 1; r + 1 < rows; ++r)
    for (std::size_t c = 1; c + 1 < cols; ++c) {
      float diagonal = smooth[at(r + 1, c + 1)] - smooth[at(r - 1, c - 1)];
      float other = smooth[at(r - 1, c + 1)] - smooth[at(r + 1, c - 1)];
      gx[at(r, c)] = diagonal + other + 2 * (smooth[at(r, c + 1)] - smooth[at(r, c - 1)]);
      gy[at(r, c)] = diagonal - other + 2 * (smooth[at(r + 1, c)] - smooth[at(r - 1, c)]);
    }
  for (std::size_t r = 0; r < rows; ++r)
    for (std::size_t c = 0; c < cols; ++c) out[at(r, c)] = std::fabs(gx[at(r, c)]) + std::fabs(gy[at(r, c)]);
}
