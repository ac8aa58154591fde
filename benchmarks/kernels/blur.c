/* A separable five-tap binomial blur: along the rows, then down the columns. */
void blur(int height, int width, const float *image, float *rows, float *out) {
  for (int y = 0; y < height; y++)
    for (int x = 2; x < width - 2; x++) {
      const float *p = image + y * width + x;
      rows[y * width + x] = (p[-2] + 4 * p[-1] + 6 * p[0] + 4 * p[1] + p[2]) / 16;
    }
  for (int x = 2; x < width - 2; x++)
    for (int y = 2; y < height - 2; y++)
      out[y * width + x] = (rows[(y - 2) * width + x] + 4 * rows[(y - 1) * width + x] + 6 * rows[y * width + x] +
                            4 * rows[(y + 1) * width + x] + rows[(y + 2) * width + x]) / 16;
}
