/* Scale and shift each channel of a batch of images, with one counter for all elements. */
#include <stddef.h>

void channel_affine(size_t batch, size_t channels, size_t height, size_t width, const float *scale,
                    const float *shift, float *x) {
  size_t total = batch * channels * height * width;
  for (size_t i = 0; i < total; i++) {
    size_t c = i / (height * width) % channels;
    x[i] = x[i] * scale[c] + shift[c];
  }
}
