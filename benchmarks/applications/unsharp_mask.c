#include <stdlib.h>

static const float taps[5] = {0.0625f, 0.25f, 0.375f, 0.25f, 0.0625f};

static int clamp(int v, int low, int high) { return v < low ? low : v > high ? high : v; }

static void blur_rows(int h, int w, const float *from, float *to) {
  for (int y = 0; y < h; y++)
    for (int x = 0; x < w; x++) {
      float sum = 0;
      for (int k = -2; k <= 2; k++) sum += taps[k + 2] * from[y * w + clamp(x + k, 0, w - 1)];
      to[y * w + x] = sum;
    }
}

static void blur_columns(int h, int w, const float *from, float *to) {
  for (int y = 0; y < h; y++)
    for (int x = 0; x < w; x++) {
      float sum = 0;
      for (int k = -2; k <= 2; k++) sum += taps[k + 2] * from[clamp(y + k, 0, h - 1) * w + x];
      to[y * w + x] = sum;
    }
}

// Sharpens an image by adding its difference from a blurred copy.
int unsharp_mask(int h, int w, const float *in, float *out) {
  float *across = malloc(sizeof(float) * h * w);
  if (!across) return -1;
  blur_rows(h, w, in, across);
  float *blurred = malloc(sizeof(float) * h * w);
  if (!blurred) {
    free(across);
    return -1;
  }
  blur_columns(h, w, across, blurred);
  free(across);
  for (int i = 0; i < h * w; i++) out[i] = in[i] + 1.5f * (in[i] - blurred[i]);
  free(blurred);
  return 0;
}
