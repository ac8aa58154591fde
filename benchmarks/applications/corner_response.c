#include <stdlib.h>

// The Harris response: gradients, their products, and sums of those over 3 x 3 windows.
void corner_response(int h, int w, const float *image, float *response) {
  size_t bytes = sizeof(float) * h * w;
  float *gx = malloc(bytes), *gy = malloc(bytes);
  float *xx = malloc(bytes), *yy = malloc(bytes), *xy = malloc(bytes);
  for (int y = 1; y < h - 1; y++)
    for (int x = 1; x < w - 1; x++) {
      gx[y * w + x] = image[y * w + x + 1] - image[y * w + x - 1];
      gy[y * w + x] = image[(y + 1) * w + x] - image[(y - 1) * w + x];
    }
  for (int y = 1; y < h - 1; y++)
    for (int x = 1; x < w - 1; x++) {
      int at = y * w + x;
      xx[at] = gx[at] * gx[at];
      yy[at] = gy[at] * gy[at];
      xy[at] = gx[at] * gy[at];
    }
  for (int y = 2; y < h - 2; y++)
    for (int x = 2; x < w - 2; x++) {
      float a = 0, b = 0, c = 0;
      for (int u = -1; u <= 1; u++)
        for (int v = -1; v <= 1; v++) {
          int at = (y + u) * w + x + v;
          a += xx[at];
          b += yy[at];
          c += xy[at];
        }
      response[y * w + x] = a * b - c * c - 0.04f * (a + b) * (a + b);
    }
  free(gx), free(gy), free(xx), free(yy), free(xy);
}
